"""A supervisor that counts the steps of SQLite's machine, and on leaving prints the most that each statement took."""

import atexit
import json
import os
import re
import runpy
import sqlite3
import sys
from collections import Counter

from roost.home.launch import try_lock
from roost.home.layout import Home

most = Counter()


class Counting(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.statement, self.steps = "", 0

    def execute(self, statement, *values):
        self.statement, self.steps = re.sub(r"\s+", " ", statement).strip(), 0
        # A home this small is checked whole at start-up, and a large one is not.
        self.set_progress_handler(None if statement.startswith("PRAGMA quick_check") else self.count, 1)
        return super().execute(statement, *values)

    def count(self):
        self.steps += 1
        most[self.statement] = max(most[self.statement], self.steps)


connect = sqlite3.connect
# Only the log: an erasure rewrites one part of the search index, and a part holds more events than these homes have.
sqlite3.connect = lambda path, **options: connect(
    path, **options, factory=sqlite3.Connection if path == home.search_index else Counting
)
atexit.register(lambda: print(json.dumps(most)))
(home := Home.of(os.environ)).prepare()
sys.argv[1:] = home.path, str(try_lock(home))
runpy.run_module("roost.api", run_name="__main__")
