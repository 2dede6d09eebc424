"""Sends a state report from inside an agent's terminal straight to its worker, so that it needs no supervisor."""

import socket
from collections.abc import Mapping
from typing import Any, cast

import msgspec

from roost.core.errors import Code, RoostError


def report_to_worker(socket_path: str, report: Mapping[str, Any]) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answers:
            connection.settimeout(5)
            connection.connect(socket_path)
            connection.sendall(msgspec.json.encode({"report": report}))
            connection.shutdown(socket.SHUT_WR)
            answer = msgspec.json.decode(answers.read())
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise RoostError("unavailable", f"could not report to this terminal's worker: {error}") from None
    if problem := answer.get("error"):
        raise RoostError(cast(Code, problem["code"]), problem["message"])
