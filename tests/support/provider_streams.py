"""Several providers behind one scripted model, and pieces of their streams."""

from roost.testing import RawStream


class Servers:
    """Runs one agent for each case, side by side. An agent's model is named after it, which selects its script."""

    def __init__(self, roost):
        self.roost = roost
        self.scripts = {}
        rows = dict.fromkeys(("deepseek", "gemini", "openrouter", "mistral"), "")  # these keep their built-in quirks
        rows["responses"] = 'api = "openai-responses"'
        rows["picky"] = 'quirks = ["no_stream_options", "max_completion_tokens"]'
        place = f'base_url = "{roost.model.url}/v1"\napi_key_env = "OPENAI_API_KEY"'
        roost.configure("".join(f"[providers.{name}]\n{place}\n{row}\n" for name, row in rows.items()))
        roost.model.script = self._next_step
        for name in "ab":
            (roost.work / name).write_text(f"inside {name}")

    def run(self, cases, **spec):
        """`cases` maps NAME, or PROVIDER:NAME, to the answers to its requests in turn. After those comes "Done."."""
        started = {}
        for case, steps in cases.items():
            provider, _, name = case.rpartition(":")
            self.scripts[name] = list(steps)
            started[name] = self.roost.spawn(name=name, model=f"{provider or 'openai'}:{name}", **spec)
        return {name: self.roost.wait(receipt.id) for name, receipt in started.items()}

    def finish(self, cases, **spec):
        receipts = self.run(cases, **spec)
        assert {name: one.error for name, one in receipts.items() if one.status != "ok"} == {}
        assert not self.roost.events("model.retried")
        return receipts

    def again(self, name):
        receipt = self.roost.wait(self.roost.fleet.send(name, "again").id)
        assert receipt.status == "ok", receipt

    def requests(self, name):
        return [request for request in self.roost.model.requests if request.body["model"] == name]

    def replayed(self, name):
        """The model's own replies, as the latest request gave them back."""
        return [message for message in self.requests(name)[-1].body["messages"] if message["role"] == "assistant"]

    def _next_step(self, request):
        steps = self.scripts[request.body["model"]]
        return steps.pop(0) if steps else "Done."


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def chat(*chunks, finish="stop"):
    return RawStream([*chunks, chunk(finish), b"data: [DONE]\n\n"])


def piece(arguments=None, name=None, **fields):
    """A chunk with a piece of one tool call."""
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return chunk(tool_calls=[{**fields, "function": function}])


def read(arguments=None, **fields):
    return piece(arguments, "read_file", **fields)


def message(*blocks, stop="end_turn"):
    """An Anthropic stream. A block is whole, or a list of its start and its deltas."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        start, *deltas = block if isinstance(block, list) else [block]
        events += [{"type": "content_block_start", "index": index, "content_block": start}, {"type": "ping"}]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 9}}
    return RawStream([*events, ending, {"type": "message_stop"}])


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name="read_file", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def response(*items, repeated=True):
    """A Responses stream. Some servers do not repeat the items in its last event."""
    last = {"type": "response.completed", "response": {"status": "completed", "output": items if repeated else []}}
    return RawStream([*({"type": "response.output_item.done", "item": item} for item in items), last])
