"""The showcase's built-in agents: what each is asked, and the script that stands in for its model."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from roost.cli.demo import shop
from roost.testing import HttpError, ModelRequest, Reply, ToolCall, call

ScriptStep = Reply | HttpError | Callable[[str], Reply]  # a function is given the last tool's result

_QUICK_S, _SLOW_S = 0.03, 0.22  # for each word
_SCRIPTED = "\n\n*This reply is scripted.*"


class DemoAgent(NamedTuple):
    """One agent of the showcase, with its task and the model's replies to it."""

    name: str
    group: str
    task: str
    steps: Sequence[ScriptStep]
    spec: dict[str, Any]
    every: str | None = None  # the interval at which its task is scheduled again; such agents reply slowly


def _do(text: str, *calls: ToolCall) -> Reply:
    return Reply(text, calls)


def _slowly(text: str, *calls: ToolCall) -> Reply:
    return Reply(text if calls else text + _SCRIPTED, calls, pace=_SLOW_S)


def _end(text: str) -> Reply:
    return Reply(text + _SCRIPTED)


def _read(path: str) -> ToolCall:
    return call("read_file", path=path)


def _write(path: str, content: str) -> ToolCall:
    return call("write_file", path=path, content=content)


def _edit(path: str, old: str, new: str) -> ToolCall:
    return call("edit_file", path=path, old_text=old, new_text=new)


def _run(command: str) -> ToolCall:
    return call("exec", command=command)


def _quoting(lead: str) -> ScriptStep:
    """Return a step that quotes the last tool result, and so is true whatever the person decided."""
    return lambda result: Reply(f"{lead}\n\n{_quoted(result)}{_SCRIPTED}", pace=_QUICK_S)


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text[:400].strip().splitlines())


_IN_A_WORKTREE = {"worktree": True, "check": shop.CHECK, "check_retries": 0}
_SMALL = {"model": "scripted:small"}
_REVIEW_CART, _REVIEW_SEARCH = "Review shop/cart.py for abuse.", "Review shop/search.py for abuse."

AGENTS = (
    DemoAgent("discount-codes", "storefront", "Add discount codes to the cart, with tests.", [
        _do("I'll see how the cart adds up first.", _read("shop/cart.py"), call("grep", pattern="total")),
        _do(
            "Codes get a module of their own, and the cart applies one.",
            _write("shop/discounts.py", shop.DISCOUNTS),
            _edit("shop/cart.py", "field\n\n\n", "field\n\nfrom shop.discounts import discount\n\n\n"),
            _edit("shop/cart.py", "list)\n", "list)\n    code: str | None = None\n"),
            _edit("shop/cart.py", "def total(", "def subtotal("),
            _edit("shop/cart.py", "in self.lines)\n", f"in self.lines)\n{shop.CART_TOTAL}"),
            _write("tests/test_discounts.py", shop.DISCOUNTS_TEST),
        ),
        _do("Now the tests.", _run(shop.CHECK)),
        _end(shop.DISCOUNTS_REPORT),
    ], {**_IN_A_WORKTREE, "budget_usd": 5}),
    DemoAgent("fix-pagination", "storefront", "The last few products never show up in the catalogue. Find out why.", [
        _do("That sounds like paging.", call("grep", pattern="per_page"), _read("shop/pages.py")),
        _do(
            "The division rounds down, which drops a partly filled page.",
            _edit("shop/pages.py", "def page_count", "import math\n\n\ndef page_count"),
            _edit("shop/pages.py", "len(items) // per_page", "max(1, math.ceil(len(items) / per_page))"),
            _write("tests/test_pages.py", shop.PAGES_TEST),
        ),
        _end("`page_count` rounded down, so 21 products at 10 a page made **2** pages. It makes 3 now, with a test."),
    ], _IN_A_WORKTREE),
    DemoAgent("tax-rounding", "storefront", "Round tax to the nearest cent, with halves going up.", [
        _do("", _read("shop/tax.py")),
        _do(
            "It truncates. I'll round instead.",
            _edit("shop/tax.py", "int(", "round("),
            _write("tests/test_tax.py", shop.TAX_TEST),
        ),
        _end("Tax is now rounded to the nearest cent."),  # its check will say otherwise
    ], _IN_A_WORKTREE),
    DemoAgent("free-shipping", "storefront", "Plan a free-shipping banner for the cart page.", [
        _do("", _read("shop/cart.py")),
        _do(
            "One thing changes the design, and the code does not settle it.",
            call("ask_user", question="Should the $40 for free shipping be counted before or after a discount code?"),
        ),
        _quoting("I'll plan the banner around this:"),
    ], {}),
    DemoAgent("security-review", "storefront", "Review the shop's code for ways to abuse it. Split up the work.", [
        _do(
            "Two modules take input from customers, so each gets a reviewer.",
            call("spawn", task=_REVIEW_CART, child="review-cart", model="scripted:small"),
            call("spawn", task=_REVIEW_SEARCH, child="review-search", model="scripted:small"),
        ),
        Reply("Both reviewers are at work."),
    ], {}),
    DemoAgent("prune-carts", "platform", "Clear out carts that have been abandoned for over 90 days.", [
        _do("There is a script for this.", _read("scripts/prune_carts.py")),
        _do("It cannot be undone, so it needs your approval.", _run("python scripts/prune_carts.py --older-than 90d")),
        _quoting("Here is what came of the command:"),
    ], _SMALL),
    DemoAgent("raise-pool-size", "platform", "Checkout runs out of database connections at peak. Fix that.", [
        _do(
            "Four workers share ten connections. The setting lies outside my directory.",
            _edit(
                "../deploy/production.toml",
                '[database]\npool_size = 10\npool_timeout = "30s"',
                '[database]\npool_size = 40\npool_timeout = "5s"\npool_recycle = "30m"',
            ),
        ),
        _quoting("Here is what came of the edit:"),
    ], {}),
    DemoAgent("backfill-orders", "platform", "Backfill the currency of the next 4,000 old orders.", [
        *(
            _slowly(
                f"Batch {batch} of 8 is next. I am keeping to 500 rows at a time, so that no lock is held for long "
                "and checkout stays responsive while this runs.",
                _run(f"python scripts/backfill.py {batch}"),
            )
            for batch in range(1, 9)
        ),
        _slowly("All **8 batches** went through: 4,000 more orders have a currency."),
    ], {**_SMALL, "budget_usd": 10}, every="90s"),
    DemoAgent("flaky-tests", "platform", "Look for tests that fail only now and then.", [
        _slowly("I'll list the tests, and then look for the usual causes one by one.", call("glob", pattern="tests/*")),
        _slowly(
            "Clocks, random numbers and sleeps are behind most flaky tests, so those come first.",
            call("grep", pattern="time|random|sleep", path="tests"),
        ),
        _slowly("Next is state that tests share, such as a cart that outlives its test.", _read("tests/test_cart.py")),
        _slowly("Each test builds its own cart. I'll run the suite to see how it does in practice.", _run(shop.CHECK)),
        _slowly("Nothing flaky this round:\n\n- no clocks, sleeps or random numbers\n- no state shared between tests"),
    ], _SMALL, every="35s"),
    DemoAgent("translate-catalog", "support", "Translate the product names into German.", [
        _do("I'll start from the list of products.", _read("shop/stock.csv")),
        HttpError(400, "the demo's script refuses this call, to show what a failure looks like"),
    ], _SMALL),
)  # fmt: skip

PREFERENCES = "Remember: keep digests to one screen, and put refunds first."
DIGEST = "Write this week's support digest."
QUEUED = ("Then check that no order was missed.", "And say how long the rest will take.")

_SCRIPTS: dict[str, Sequence[ScriptStep]] = {
    **{agent.task: agent.steps for agent in AGENTS},
    PREFERENCES: [Reply("Noted: one screen, refunds first.")],
    DIGEST: [_do("", _read("shop/stock.csv")), _end(shop.DIGEST)],
    QUEUED[0]: [_slowly("None was missed: every batch reported 500 orders.")],
    QUEUED[1]: [_slowly("Each 4,000 orders take a little over a minute.")],
    _REVIEW_CART: [_do("", _read("shop/cart.py")), _end("`Cart.add` takes a **negative quantity**.")],
    _REVIEW_SEARCH: [
        _slowly("I'll read the module, and then follow the query from where it comes in.", _read("shop/search.py")),
        _slowly(
            "The query goes straight into a regular expression. Before I report that, I want to know whether "
            "anything escapes it or limits its length on the way there, and whether other modules do the same.",
            call("grep", pattern=r"\bre\.", path="shop"),
        ),
        _slowly("`search` runs the customer's query as a **regular expression**, so `(.*)*x` can tie up a worker."),
    ],
}


def script(request: ModelRequest) -> Reply | HttpError:
    if request.system.startswith("You consolidate"):
        return Reply(json.dumps(shop.DIGEST_NOTES if PREFERENCES in request.prompt else shop.OTHER_NOTES))
    steps = _SCRIPTS.get(request.prompt) or _fallback_steps(request.prompt)
    step = steps[min(request.step, len(steps) - 1)]
    return step(request.results[-1]) if callable(step) else step


def _fallback_steps(prompt: str) -> Sequence[ScriptStep]:
    """Return the steps for a prompt that has no script of its own."""
    if prompt.startswith("[Your child"):
        return [Reply("One review is in.") if "[Still at work" in prompt else _end(shop.SECURITY_REPORT)]
    answer = Reply(shop.FALLBACK_REPLY.format(_quoted(prompt)), pace=_QUICK_S)
    return [_do("I'll have a look around first.", call("list_dir")), answer]
