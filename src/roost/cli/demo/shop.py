"""The small project that the showcase's agents work on, and the code and reports that they write."""

from pathlib import Path

CHECK = "python -m unittest"

DEPLOYMENT = """\
[web]
workers = 4
timeout = "30s"

[database]
pool_size = 10
pool_timeout = "30s"
"""

FILES = {
    ".gitignore": "__pycache__/\n",
    "README.md": f"# Shop\n\nA tiny tea shop, made up for `roost demo --web`.\n\nRun the tests with `{CHECK}`.\n",
    "shop/__init__.py": "",
    "shop/cart.py": '''\
from dataclasses import dataclass, field


@dataclass
class Cart:
    """Prices are in cents."""

    lines: list[tuple[str, int, int]] = field(default_factory=list)

    def add(self, product, price, quantity=1):
        self.lines.append((product, price, quantity))

    def total(self):
        return sum(price * quantity for _, price, quantity in self.lines)
''',
    "shop/search.py": """\
import re


def search(products, query):
    return [name for name in products if re.search(query, name, re.IGNORECASE)]
""",
    "shop/pages.py": """\
def page_count(items, per_page):
    return len(items) // per_page


def page(items, number, per_page):
    return items[number * per_page : (number + 1) * per_page]
""",
    "shop/tax.py": "def tax(cents, percent):\n    return int(cents * percent / 100)\n",
    "shop/stock.csv": "Assam,84\nSencha,61\nEarl Grey,37\nOolong,12\nRooibos,55\nMatcha,4\n",
    "tests/__init__.py": "",
    "tests/test_cart.py": """\
import unittest

from shop.cart import Cart


class CartTest(unittest.TestCase):
    def test_total(self):
        cart = Cart()
        cart.add("Assam", 450, 2)
        self.assertEqual(cart.total(), 900)
""",
    "scripts/backfill.py": '''\
"""Only pretends: there is no database."""
import sys
import time

time.sleep(2)
print(f"batch {sys.argv[1]}: 500 orders given a currency")
''',
    "scripts/prune_carts.py": '"""Only pretends: there is no database."""\nprint("deleted 1,284 abandoned carts")\n',
    "agents/stock.py": """\
import csv

import roost


class StockReport(roost.Agent):
    def handle(self, message):
        rows = []
        for name, left in csv.reader((self.dir / "shop/stock.csv").read_text().splitlines()):
            self.progress(f"counting {name}")
            message.cancelled.wait(2 if "slowly" in message.text else 0)
            rows.append(f"| {name} | {left} | {'**reorder**' if int(left) < 20 else 'fine'} |")
        self.spent(0.01)
        table = "\\n".join(["| Tea | Tins left | Stock |", "|---|--:|---|", *rows])
        return f"{table}\\n\\nThis scripted Python class gives the same report whatever you ask."
""",
}


def write(directory: Path) -> None:
    for name, content in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content, "utf-8")


DISCOUNTS = '''\
from typing import NamedTuple


class Code(NamedTuple):
    percent: int
    minimum: int = 0  # in cents


CODES = {"WELCOME10": Code(10), "TEATIME25": Code(25, minimum=4000)}


def discount(code, subtotal):
    """In cents. An unknown code takes nothing off."""
    found = CODES.get((code or "").strip().upper())
    if not found or subtotal < found.minimum:
        return 0
    return subtotal * found.percent // 100
'''

CART_TOTAL = """
    def total(self):
        return self.subtotal() - discount(self.code, self.subtotal())
"""

DISCOUNTS_TEST = """\
import unittest

from shop.cart import Cart


class DiscountTest(unittest.TestCase):
    def total(self, code, price):
        return Cart([("Assam", price, 1)], code).total()

    def test_case_and_spaces_do_not_matter(self):
        self.assertEqual(self.total(" welcome10 ", 1000), 900)

    def test_minimum(self):
        self.assertEqual(self.total("TEATIME25", 3999), 3999)
        self.assertEqual(self.total("TEATIME25", 4000), 3000)
"""

PAGES_TEST = """\
import unittest

from shop.pages import page_count


class PagesTest(unittest.TestCase):
    def test_a_partly_filled_page_counts(self):
        self.assertEqual(page_count(range(21), 10), 3)
"""

TAX_TEST = """\
import unittest

from shop.tax import tax


class TaxTest(unittest.TestCase):
    def test_halves_go_up(self):
        self.assertEqual(tax(250, 5), 13)
"""

DISCOUNTS_REPORT = """\
## Discount codes are in

A cart takes one code, and `total()` applies it:

```python
cart = Cart(code="welcome10")
cart.add("Assam", 450, quantity=2)
cart.total()  # 810
```

| Code | Takes off | Minimum order |
|---|--:|--:|
| `WELCOME10` | 10% | none |
| `TEATIME25` | 25% | $40.00 |

### Before you merge

- Codes ignore case and stray spaces.
- An unknown code takes **nothing** off, and raises no error.
- The sum before the discount is now `subtotal()`."""

SECURITY_REPORT = """\
## Two things to fix

| Severity | Where | Problem |
|---|---|---|
| **High** | `shop/cart.py` | A negative quantity lowers the total |
| Medium | `shop/search.py` | The query is run as a regular expression |

The second takes one line:

```diff
-    return [name for name in products if re.search(query, name, re.IGNORECASE)]
+    return [name for name in products if query.casefold() in name.casefold()]
```"""

DIGEST = """\
# Support digest

**41 tickets** this week, down from 56.

| Topic | Tickets | Change |
|---|--:|--:|
| Refunds | 6 | -4 |
| Products missing from the catalogue | 14 | +9 |
| Checkout timing out | 12 | +3 |
| Everything else | 9 | -23 |

## What to do

1. Merge the paging fix, which explains the missing products: `roost merge fix-pagination`
2. Approve the larger connection pool.
3. Reorder what is running out:
   - Matcha, with 4 tins left
   - Oolong, with 12

> Most refunds were for tins dented in the post."""

FALLBACK_REPLY = """\
You wrote:

{}

**This reply is scripted**: the demo has no model, so I can't act on that. The queue, the tools, the approvals and the \
merges are real. To put a model behind them, export a key and run this in a repository of yours:

```sh
roost spawn "make the failing test pass" && roost web
```"""

DIGEST_NOTES = {
    "history": "Agreed on the form of the weekly support digest.",
    "remember": ["Digests fit on one screen.", "Refunds come first in a digest."],
}
OTHER_NOTES = {"history": "Went through some rounds of scripted work."}
