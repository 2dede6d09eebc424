"""Loaded by schemathesis. It sees every request last, after any mutation, and keeps it harmless and finite."""

import itertools
import json
import os
from zlib import crc32

import schemathesis

PLAN = json.loads(os.environ["FUZZ_PLAN"])
NUMBERS = itertools.count()
NEEDED = {PLAN["token"], *PLAN["real"].values()}  # schemathesis learns these from replies, and would delete them


@schemathesis.hook
def before_call(context, case, kwargs):
    operation = case.operation.definition.raw["operationId"]
    if isinstance(case.body, dict):
        case.body = {name: value for name, value in case.body.items() if name not in PLAN["withheld"]}
        if case.body.get("name") == "reviewer":  # the example, which is free only once
            case.body["name"] += str(next(NUMBERS))
        if operation == "act_for_a_caller" and isinstance(case.body.get("target"), str):
            case.body["target"] = PLAN["real"]["mcp"]
        if operation == "retry" and case.body.get("targets") == []:
            case.body = {"targets": [PLAN["real"]["retry"]]}
        if operation in ("merge_all", "open_pulls") and case.body.get("names") == []:
            case.body = {"names": [PLAN["real"]["check"]]}
        if operation in ("wait", "merge_all"):
            case.body["timeout"] = 0
    elif isinstance(case.body, bytes | str):  # it may be sent as it is, so it must not be able to name a field
        case.body = case.body.replace(*((b'"', b"") if isinstance(case.body, bytes) else ('"', "")))
    if operation == "events":
        case.query = {**(case.query or {}), "follow": "false"}
    if operation == "get_message" and "wait" in (case.query or {}):
        case.path_parameters["id"] = PLAN["ended"]
        return
    # Most requests are about something that exists, or they would all end at the same 404.
    real = PLAN["real"].get(operation) or PLAN["real"].get(case.operation.path.split("/")[:3][-1])
    for name, value in (case.path_parameters or {}).items():
        if real and (crc32(ascii(value).encode()) % 4 or str(value).lower() in NEEDED):
            case.path_parameters[name] = real
