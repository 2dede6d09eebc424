"""Classifies failed model calls: work waits out a failure of the service, and ends at a failure of the request.

The built-in agent gives a response's status and body. A coding CLI gives only the words that it printed.
"""

import re
from typing import Literal, NamedTuple

import msgspec

from roost.core.state import Reason

# Failures of the service.
Cause = Literal[
    "outage", "overload", "network", "broken_reply", "rate_limit", "usage_limit", "credit", "login", "unreachable"
]
# Those, and failures of the request. `too_large` is a request that no wait would let through a limit.
Kind = Literal[Cause, "too_large", "overflow", "output_limit", "unknown_model", "image", "reasoning", "fatal"]


class WaitPolicy(NamedTuple):
    """How work waits for one cause."""

    reason: Reason  # any but `external_wait` needs a person
    words: str  # completes "waiting on"


WAITS: dict[Cause, WaitPolicy] = {
    "outage": WaitPolicy("external_wait", "an outage"),
    "overload": WaitPolicy("external_wait", "an overload"),
    "network": WaitPolicy("external_wait", "the network"),
    "broken_reply": WaitPolicy("external_wait", "replies that break off"),
    "rate_limit": WaitPolicy("external_wait", "a rate limit"),
    "usage_limit": WaitPolicy("external_wait", "a usage limit"),
    "credit": WaitPolicy("authentication", "more credit or a higher spending limit"),
    "login": WaitPolicy("authentication", "a login or a working key"),
    "unreachable": WaitPolicy("tool_error", "a first answer"),
}


class Outage(msgspec.Struct, frozen=True):
    """A failure of a model's service, as one call or turn met it."""

    cause: Cause
    until: float | None = None  # when the service said that it would end, in seconds since the epoch


class ModelDown(NamedTuple):
    """What is known of a model that has failed, and has answered no new call since."""

    outage: Outage  # as of its last failure
    error: str
    next_try: float  # for an agent that has another model to go on with
    has_a_probe: bool


class _Rule(NamedTuple):
    """Matches one of `statuses`, or `words`. With `only_with`, the words count only under those statuses."""

    kind: Kind
    statuses: tuple[int, ...] = ()
    words: str | None = None
    only_with: tuple[int | None, ...] = ()
    printed: bool = False  # a CLI's wording, which says nothing about a response that has a status


def _printed(kind: Kind, words: str) -> _Rule:
    return _Rule(kind, words=words, printed=True)


_NEVER_CONNECTED = r"connection (refused|failed)|unable to connect|ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(NET|HOST)UNREACH"
_BEFORE_STATUS = r"""^|API Error:?|(Internal|Last) error:|status(.code)?["']?:?|\bHTTP|\brejected|\bcode\\*":"""
_STATUS = re.compile(rf"(?:{_BEFORE_STATUS}) ?\(?(?P<status>[45]\d\d)\b(?![,.-]\d)", re.IGNORECASE)
_QUOTED_NAME = re.compile(r"""(?<![\w:])(?<!: )(['`])[\w.\[\]-]+\1""")  # but not the value of a field

# The first that matches decides.
_RULES = (
    _printed("output_limit", r"reason: max_output_tokens|exceeded the \d+ output token|response (was )?truncated"),
    _printed("fatal", r"reason: content_filter|safeguards flagged|violate our usage policy|response was blocked"),
    _printed("rate_limit", r"not your usage limit"),
    _printed(
        "credit",
        r"quota exceeded\. check your plan|to use codex with your"
        r"|(out of (usage )?credits|spend(ing)? (limit|cap))(?!.*\bresets\b)",
    ),
    _Rule(
        "credit",
        (402,),
        r"insufficient_quota|spend_limit|credit balance|usage limits|billing_error|insufficient (credit|balance)",
    ),
    _Rule(
        "too_large",
        words=r"request too large for.{0,200}\bper (min|day)|\blimit: 0\b|required for long context",
    ),
    _Rule("usage_limit", words=r"(hit|reached) your.{0,30} limit|usage.limit|(hour|weekly|session) limit reached"),
    _printed("usage_limit", r"out of (extra )?usage|exhausted your (daily quota|capacity)"),
    # Before overflow, because some throttling errors speak of too many tokens.
    _Rule("rate_limit", (429,), r"rate_limit"),
    _Rule("rate_limit", words=r"rate.limit|too many requests", only_with=(None,)),
    _Rule("login", (401,), r"authentication_(error|failed)|invalid_api_key|api.key.(is )?(not valid|invalid)"),
    _Rule("login", words=r"(valid|incorrect) api key"),
    _printed("rate_limit", r"request a quota increase|RESOURCE_EXHAUSTED"),
    _printed(
        "login",
        r"please run /login|not logged in|(log|sign) in again|unauthori[sz]ed|oauth token (has )?(expired|revoked)"
        r"|(in(valid|correct)|missing) (x-)?api.key|api.key (is )?missing",
    ),
    # A 403 may as well be about the request: moderation, a region, a firewall.
    _Rule(
        "login",
        words=r"\b(key|token|credentials?)\b.{0,40}(invalid|expired|revoked|disabled|leaked|suspended)"
        r"|(invalid|incorrect|expired|missing).{0,20}(key|token|credential)|(not |un)authenticated",
        only_with=(403,),
    ),
    _Rule(
        "overflow",
        (413,),
        r"context_length_exceeded|exceed_context_size|exceeds the context window|prompt is too long|input is too long"
        r"|input token count.{0,40}exceeds|maximum context length|request_too_large"
        r"|maximum model length|maximum prompt length|exceed context limit|exceeds the available context size"
        r"|context.(length|window|size).(has been )?exceed|(greater|longer) than the (model.s )?context length"
        r"|context length of only|>= n_ctx|reached context length|configured context size|prompt too long"
        r"|prompt exceeds max|reduce the length of the messages|exceeded model token limit|range of input length"
        r"|prompt token count.{0,20}exceeds|maximum allowed input length|tokens \+.{0,20}must be <=",
    ),
    _Rule("broken_reply", words=r"tool_use_failed"),  # the model wrote a call that the server could not read
    _Rule(
        "unknown_model",
        (404,),
        r"model_not_found|model.{0,120}(not found|does not exist)|not a valid model",
        only_with=(400,),
    ),
    _Rule("overload", (503, 529), r"overloaded", only_with=(None, 500)),
    _Rule("outage", (408, 409, *range(500, 600))),
    _Rule(
        "fatal", tuple(range(100, 500)), r"invalid_request_error|invalid_prompt|_policy|(permission|not_found)_error"
    ),
    _Rule("network", words=r"connection (error|refused|reset)|ECONN|ENOTFOUND|ETIMEDOUT|timed out"),
    _printed("network", rf"{_NEVER_CONNECTED}|error sending request|fetch failed|socket hang up"),
    _printed("broken_reply", r"mid-response|stream disconnected before completion"),
    _printed("overload", r"model is at capacity|experiencing high (demand|load)"),
    _printed("outage", r"server.error"),
    _printed("credit", r"exceeded your current quota"),
)


def classify(said: str, status: int | None = None) -> Kind | None:
    """The kind of a failure, from its words and its HTTP status, which the words may hold. None if they do not tell."""
    printed = status is None
    status = status or status_in(said)
    if status in (400, 422):  # such as a tool that is called get_rate_limit
        said = _QUOTED_NAME.sub("", said)
    for rule in _RULES:
        words_count = rule.words and (not rule.only_with or status in rule.only_with) and (printed or not rule.printed)
        if status in rule.statuses or (words_count and re.search(rule.words or "", said, re.IGNORECASE)):
            return rule.kind
    return None


def status_in(said: str) -> int | None:
    """The HTTP status of an error that a CLI quotes."""
    return int(found["status"]) if (found := _STATUS.search(said)) else None


def is_free(said: str) -> bool:
    """Whether a CLI's words show that its call was refused with an HTTP error, or never connected."""
    if status_in(said) or re.search(rf"{_NEVER_CONNECTED}|invalid_request_error", said, re.IGNORECASE):
        return True
    return classify(said) not in (None, "network", "broken_reply", "output_limit", "fatal")


def cause_of(kind: Kind | None) -> Cause | None:
    """The kind as a cause of waiting, or None if it is a failure of the request."""
    return next((cause for cause in WAITS if cause == kind), None)
