"""A turn against a server that silently reads only a part of a long request."""

import json
import random

import pytest

from provider_streams import chunk
from roost.testing import RawStream

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "and", "then", "sleeps"]


def prose(words):
    return " ".join(random.Random(words).choices(WORDS, k=words))


def test_the_reply_is_discarded_and_paid_for_and_later_requests_fit(roost):
    def reads_at_most_8192(request):
        sizes.append(len(json.dumps(request.body)) // 4)
        usage = {"prompt_tokens": min(sizes[-1], 8192), "completion_tokens": 0}
        said = "From a part." if sizes[-1] > 8192 else "From all."
        return RawStream([chunk(content=said), chunk("stop"), {"choices": [], "usage": usage}])

    sizes = []
    roost.model.script = reads_at_most_8192
    roost.configure('[prices."openai:scripted"]\ninput = 1\noutput = 1\n')
    receipt = roost.run(text=prose(20_000))
    assert (receipt.status, receipt.reply, len(sizes)) == ("ok", "From all.", 2)
    assert receipt.cost_usd == pytest.approx((8192 + sizes[1]) / 1e6)
    assert "read only 8,192 tokens" in receipt.warnings[0] and "does not fit" in receipt.warnings[1]

    roost.fleet.restart()
    assert roost.wait(roost.fleet.send("a", prose(5000)).id).reply == "From all."
    assert max(sizes[1:]) <= 8192
