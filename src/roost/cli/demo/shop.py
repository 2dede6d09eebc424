"""The small project that the showcase's agents work on."""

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
