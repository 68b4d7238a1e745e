"""The model's summary, through any OpenAI-compatible endpoint."""

from turnfold.policy.registry import STEPS, RegisteredStep
from turnfold.summarizers import summarize

STEPS["summarize"] = RegisteredStep(summarize.summarize, "compress", 1, {"instructions": str}, built_in=True)
