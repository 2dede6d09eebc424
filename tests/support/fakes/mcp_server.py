"""An MCP server over stdio, by hand, which starts much faster than the SDK's. Its arguments switch on quirks."""

import base64
import json
import os
import sys
from pathlib import Path

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels"
QUIRKS = sys.argv[1:]
PLAIN = ["echo", "pid", "image", "long", "fail", "hang", "die"]
ODD = {
    "required": True,
    "$schema": "http://json-schema.org/draft-07/schema#",
    "anyOf": [{"properties": {"$filter": {"type": "string"}}}, {"properties": {"ids": {"type": "array"}}}],
}
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}} for name in PLAIN),
    {"name": "env", "description": f"Set up for {os.environ.get('SETTING')}.", "inputSchema": {"type": "object"}},
    {"name": "odd.name", "inputSchema": ODD},
    {"name": "odd_name", "inputSchema": {}},
    {"name": "x" * 100, "inputSchema": {"type": "object"}},
]


def text(words, **more):
    return {"content": [{"type": "text", "text": str(words)}], **more}


def call(name, arguments):
    match name:
        case "echo" if "answer" in arguments:
            return arguments["answer"]
        case "pid":
            return text(os.getpid())
        case "env":
            return text(f"{os.environ.get(arguments['name'])} in {os.getcwd()}")
        case "image":
            return {"content": [{"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}]}
        case "long":
            return text("start " + "x" * 200_000 + " end")
        case "fail":
            return text("no such row", isError=True)
        case "hang":
            Path("hanging").write_text(str(os.getpid()))
            return None
        case "die":
            sys.exit("out of luck")
    return text(f"{name} {json.dumps(arguments)}")


def answer(method, params):
    match method:
        case "initialize" if "modern" not in QUIRKS:
            info = {"name": "fake", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
        case "server/discover" if "modern" in QUIRKS:
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "tools/list":
            start = int(params.get("cursor", 0))
            if "PAGES" in os.environ:  # a file with a list of tools on each line
                pages = Path(os.environ["PAGES"]).read_text().splitlines()
                return {"tools": json.loads(pages[start])} | (
                    {"nextCursor": str(start + 1)} if pages[start + 1 :] else {}
                )
            if "endless" in QUIRKS:
                return {"tools": [], "nextCursor": "0"}
            return {"tools": TOOLS[start : start + 4]} | ({"nextCursor": str(start + 4)} if TOOLS[start + 4 :] else {})
        case "tools/call":
            return call(params["name"], params.get("arguments", {}))
    raise LookupError(method)


if "fragile" in QUIRKS and not Path("mended").exists():
    sys.exit(f"cannot log in with {os.environ.get('SETTING')}")
print("a banner that is not JSON", flush=True)
print("noise " * 50_000, file=sys.stderr, flush=True)  # more than a pipe holds
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "notifications/cancelled":
        Path("cancelled").touch()
    if "id" not in request or "mute" in QUIRKS:
        continue
    try:
        reply = {"result": answer(request["method"], request.get("params") or {})}
    except LookupError:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if reply.get("result") and "modern" in QUIRKS:
        reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    if reply != {"result": None}:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
