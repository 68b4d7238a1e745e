"""Errors in the providers' own words, as their users quote them in public bug reports and code."""

from tests.support.model import Reply


def _gemini(message, status="INVALID_ARGUMENT"):
    return Reply(status=400, body=[{"error": {"code": 400, "message": message, "status": status}}])


OUTPUT_LIMIT = Reply.error(
    400,
    "Could not finish the message because max_tokens or model output limit was reached. "
    "Please try again with higher max_tokens.",
    type="invalid_request_error",
)
MUST_THINK = (
    Reply.error(400, "Reasoning is mandatory for this endpoint and cannot be disabled.", code=400),
    _gemini("Budget 0 is invalid. This model only works in thinking mode."),
)
SETUP = {
    "Gemini, wrong key": _gemini("API key not valid. Please pass a valid API key."),
    "Gemini, wrong key, in short": _gemini("Please pass a valid API key"),
    "Gemini, expired key": _gemini("API key expired. Please renew the API key."),
    "Anthropic, spend cap": Reply.error(
        400,
        "You have reached your specified API usage limits. "
        "You will regain access on 2026-02-01 at 00:00 UTC.",
        type="invalid_request_error",
    ),
    "LiteLLM, spend cap": Reply.error(
        400, "Budget has been exceeded! Current cost: 76.16, Max budget: 10.0", type="auth_error", code=400
    ),
}
