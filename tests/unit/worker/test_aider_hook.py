"""How a model call of Aider ended, as its chat history shows."""

import json

import pytest

from roost.worker.terminal.aider_hook import ending, usage
from roost.worker.terminal.hooks import Hook
from roost.worker.terminal.turn_signals import TurnSignals

TOKENS = "> Tokens: 2.4k sent, 9 received.  \n"
BEFORE = f"> Main model: openai/gpt-4o with diff edit format  \n\n#### first  \n\nOld.\n\n{TOKENS}\n#### second  \n"


def signals_after(text):
    Hook(**ending(BEFORE + text)).mark(signals := TurnSignals(), set())
    return signals


def test_an_earlier_reply_does_not_end_a_new_message():
    assert ending(BEFORE) is None


def test_a_reply_keeps_its_quotations_and_loses_the_notes_of_a_retry():
    retry = "> litellm.RateLimitError: slow\ndown  \n> Retrying in 0.2 seconds...  \n"
    signals = signals_after(f"{retry}\nIt says:\n\n> a quotation\n\nSo.\n\n{TOKENS}> Applied edit to a.py  \n")
    assert (signals.finished, signals.failure, signals.reply) == (True, None, "It says:\n\n> a quotation\n\nSo.")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("> litellm.AuthenticationError: OpenAIException - no  \n", "login"),
        ("> litellm.RateLimitError: OpenAIException - no  \n", "rate_limit"),
        ("> litellm.ServiceUnavailableError: OpenAIException - no  \n", "overload"),
        ("> litellm.InternalServerError: InternalServerError: OpenAIException - Connection error.  \n", "network"),
        (f"\nA first try.\n\n{TOKENS}> litellm.BadRequestError: OpenAIException - no  \n", "fatal"),
        ("\nHalf\n\n> Model openai/gpt-4o has hit a token limit!  \n", "output_limit"),
    ],
)
def test_a_failed_call_is_sorted_by_what_aider_noted(text, kind):
    signals = signals_after(text)
    assert (signals.finished, signals.failure.kind) == (False, kind)


def test_an_interrupted_reply_is_not_finished():
    signals = signals_after("\nSlowly\n\n> ^C again to exit  \n")
    assert (signals.finished, signals.interrupted) == (False, True)


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_usage_covers_every_answered_call_of_this_message_and_no_other(answered):
    def call(tokens):
        sent = {"event": "message_send", "properties": {"prompt_tokens": tokens, "completion_tokens": 9}}
        return f"{json.dumps({'event': 'message_send_starting'})}\n{json.dumps(sent)}\n"

    inputs = [200, 300][:answered]
    found = usage(BEFORE + f"\nNew.\n\n{TOKENS}" * answered, "".join(map(call, [100, *inputs])))
    assert list(found["usage"].values()) == [(tokens, 9, 0, 0) for tokens in inputs]
    assert found["models"] == dict.fromkeys(found["usage"], "gpt-4o")
