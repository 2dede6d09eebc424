"""Which failures of a model call make work wait."""

import json

import pytest

from roost.core.failures import cause_of
from roost.providers.failure import from_response

TOO_LARGE = "Request too large for gpt-5 in organization org-1 on tokens per min (TPM): Limit 30000, Requested 45000."


@pytest.mark.parametrize(
    ("status", "said", "kind", "waits"),
    [
        (500, "Internal server error", "outage", True),
        (502, "<html>Bad gateway</html>", "outage", True),
        (408, "Request timeout", "outage", True),
        (529, "Overloaded", "overload", True),
        (503, "The model is busy", "overload", True),
        (429, "Rate limit reached for gpt-5 on tokens per min. Please try again in 2s.", "rate_limit", True),
        (429, "Too many tokens, please wait before trying again.", "rate_limit", True),
        (429, "The usage limit has been reached", "usage_limit", True),
        (400, "Your credit balance is too low to access the API.", "credit", True),
        (402, "Insufficient Balance", "credit", True),
        (401, "Who are you?", "login", True),
        (403, "The API key has expired", "login", True),
        (429, TOO_LARGE, "too_large", False),
        (429, "Quota exceeded for metric: requests, limit: 0", "too_large", False),
        (400, "prompt is too long: 500 tokens > 400 maximum", "overflow", False),
        (404, "The model `nope` does not exist", "unknown_model", False),
        (403, "Your input was flagged by moderation", "fatal", False),
        (400, "Invalid schema for function 'get_rate_limit': 'object' is required", "fatal", False),
        (400, "The tool `usage_limits` is not defined", "fatal", False),
        (400, "messages: the connection timed out, said the tool", "fatal", False),
    ],
)
def test_whose_a_failure_is(status, said, kind, waits):
    failure = from_response(status, {}, json.dumps({"error": {"message": said}}).encode())
    assert (failure.kind, cause_of(failure.kind) is not None) == (kind, waits)
