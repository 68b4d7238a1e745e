"""The model's summary, through any OpenAI-compatible endpoint."""
