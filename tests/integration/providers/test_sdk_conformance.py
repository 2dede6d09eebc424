"""The scripted model and Roost's adapters could agree on a mistake, so the official SDKs judge each of them."""

import copy
import json
from collections.abc import Iterable
from functools import cache, reduce
from operator import getitem
from types import UnionType
from typing import Literal, NamedTuple, Required, Union, get_args, get_origin

import anthropic
import httpx2
import openai
import pydantic
import pytest
from anthropic.types import ErrorResponse, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types import ErrorObject
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses import ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

from harness import APIS
from model_calls import ask, prompt_for
from roost.core.events import Call
from roost.core.images import Image
from roost.providers.wire import AssistantEntry, ToolAnswer, ToolResultsEntry, UserEntry
from roost.testing import Cut, HttpError, Reply, ToolCall, call

QUESTION = [{"role": "user", "content": "go"}]
TEXT = "Two  files,\nto read: é 🐔"
CALLS = [call("read_file", path="é.txt"), call("list_dir")]


class Heard(NamedTuple):
    """What an SDK's accumulator made of a stream."""

    text: str
    thinking: object
    calls: list
    stop: str
    usage: tuple  # all input, cached input, output


def connect(sdk, url, model):
    return sdk(base_url=url, api_key=model.key, max_retries=0, http_client=httpx2.Client(trust_env=False))


def hear_chat(model):
    options = {"model": "m", "messages": QUESTION, "stream_options": {"include_usage": True}}
    with connect(openai.OpenAI, f"{model.url}/v1", model) as sdk, sdk.chat.completions.stream(**options) as stream:
        completion = stream.until_done().current_completion_snapshot  # the final one is refused after `length`
    (choice,), usage = completion.choices, completion.usage
    calls = [(one.id, one.function.name, json.loads(one.function.arguments)) for one in choice.message.tool_calls or ()]
    tokens = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
    thinking = choice.message.model_extra.get("reasoning_content")
    return Heard(choice.message.content, thinking, calls, choice.finish_reason, tokens)


def hear_responses(model):
    with connect(openai.OpenAI, f"{model.url}/v1", model) as sdk, sdk.responses.stream(model="m", input="go") as stream:
        events = list(stream)
        if events[-1].type == "error":  # the SDK hands this over like any other event
            raise openai.OpenAIError(events[-1].message)
        response = events[-1].response if events[-1].type == "response.incomplete" else stream.get_final_response()
    # The last event repeats the whole reply, so the deltas need a check of their own.
    snapshots = {event.item_id: event.snapshot for event in events if event.type.endswith(".delta")}
    wholes = [item for item in response.output if item.type != "reasoning"]
    assert snapshots == {one.id: one.content[0].text if one.type == "message" else one.arguments for one in wholes}
    calls = [(one.call_id, one.name, json.loads(one.arguments)) for one in wholes if one.type == "function_call"]
    thinking = next((item.encrypted_content for item in response.output if item.type == "reasoning"), None)
    stop = response.incomplete_details.reason if response.incomplete_details else response.status
    usage = response.usage
    tokens = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    return Heard(response.output_text, thinking, calls, stop, tokens)


def connect_to_bedrock(**options):
    return anthropic.AnthropicBedrock(aws_region="us-east-1", **options)


def hear_anthropic(model, client=anthropic.Anthropic):
    options = {"model": "m", "messages": QUESTION, "max_tokens": 100}
    with connect(client, model.url, model) as sdk, sdk.messages.stream(**options) as stream:
        message = stream.get_final_message()
    text = "".join(block.text for block in message.content if block.type == "text")
    thinking = next(((block.thinking, block.signature) for block in message.content if block.type == "thinking"), None)
    calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    cached = message.usage.cache_read_input_tokens
    tokens = (message.usage.input_tokens + cached, cached, message.usage.output_tokens)
    return Heard(text, thinking, calls, message.stop_reason, tokens)


HEAR = {"openai-chat": hear_chat, "openai-responses": hear_responses, "anthropic": hear_anthropic}
PATH = {"openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}
EVENT = {
    "openai-chat": ChatCompletionChunk,
    "openai-responses": ResponseStreamEvent,
    "anthropic": RawMessageStreamEvent,
}
REQUEST = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
every_api = pytest.mark.parametrize("api", APIS)


# What the scripted model sends


@pytest.mark.parametrize(
    ("api", "thinking", "stops"),
    [
        ("openai-chat", "Let me see.", ["stop", "tool_calls", "length", "content_filter"]),
        (
            "openai-responses",
            "encrypted:Let me see.",
            ["completed", "completed", "max_output_tokens", "content_filter"],
        ),
        ("anthropic", ("Let me see.", "signed:Let me see."), ["end_turn", "tool_use", "max_tokens", "refusal"]),
    ],
    ids=APIS,
)
def test_the_sdk_accumulates_what_was_scripted(model, api, thinking, stops):
    model.inject(TEXT, Reply(TEXT, CALLS, "Let me see."), Reply("Cut o", stop="length"), Reply("No.", stop="refusal"))
    calls = [("call_2_0", "read_file", {"path": "é.txt"}), ("call_2_1", "list_dir", {})]
    usage = (100, 40, 20)

    assert [HEAR[api](model) for _ in stops] == [
        Heard(TEXT, None, [], stops[0], usage),
        Heard(TEXT, thinking, calls, stops[1], usage),
        Heard("Cut o", None, [], stops[2], usage),
        Heard("No.", None, [], stops[3], usage),
    ]


@every_api
def test_the_sdk_raises_the_scripted_errors(model, api):
    sdk = anthropic if api == "anthropic" else openai
    for status, expected in [
        (400, sdk.BadRequestError),
        (401, sdk.AuthenticationError),
        (429, sdk.RateLimitError),
        (500, sdk.InternalServerError),
    ]:
        model.inject(HttpError(status, "Not today.", "some_code", {"retry-after": "7"}))
        with pytest.raises(expected, match=r"Not today\.") as raised:
            HEAR[api](model)
        assert (raised.value.error_code if sdk is anthropic else raised.value.code) == "some_code"
        assert raised.value.response.headers["retry-after"] == "7"

    model.inject(Cut(how="error"), Cut(how="drop"))
    with pytest.raises((openai.OpenAIError, anthropic.APIStatusError), match="overloaded"):
        HEAR[api](model)
    with pytest.raises(sdk.APIConnectionError):
        HEAR[api](model)


def test_the_sdk_takes_the_scripted_model_for_bedrock(model):
    model.inject(Reply(TEXT, CALLS, "Hm."), HttpError(429, "Too many tokens"), Cut(how="error"))
    calls = [("call_1_0", "read_file", {"path": "é.txt"}), ("call_1_1", "list_dir", {})]

    heard = hear_anthropic(model, connect_to_bedrock)
    assert heard == Heard(TEXT, ("Hm.", "signed:Hm."), calls, "tool_use", (100, 40, 20))
    with pytest.raises(anthropic.RateLimitError, match="Too many tokens"):
        hear_anthropic(model, connect_to_bedrock)
    with pytest.raises(anthropic.APIStatusError, match=r"overloaded.*serviceUnavailableException"):
        hear_anthropic(model, connect_to_bedrock)
    assert {(request.api, request.model) for request in model.requests} == {("bedrock", "m")}


@cache
def adapter(shape):
    return pydantic.TypeAdapter(shape)


def validate(shape, data):
    """The SDKs build their models without checking them. This coerces nothing, and knows no extra fields."""
    return adapter(shape).validate_json(json.dumps(data), strict=True, extra="forbid")


def post(model, api, step):
    model.inject(step)
    body = {"model": "m", "stream": True, "input" if api == "openai-responses" else "messages": QUESTION}
    return httpx2.post(model.url + PATH[api], json=body, headers={"x-api-key": model.key}, trust_env=False)


def events_of(model, api, step):
    lines = post(model, api, step).text.split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]


@every_api
def test_every_event_fits_the_sdk_models(model, api):
    for step in (TEXT, Reply(TEXT, CALLS, "Hm."), Reply(), Reply(calls=CALLS, stop="length"), Reply(stop="refusal")):
        events = events_of(model, api, step)
        assert len(events) >= 2
        for event in events:
            for choice in event.get("choices", ()):
                choice["delta"].pop("reasoning_content", None)  # the compatible servers' own addition
            validate(EVENT[api], event)

    for spoiled in (events[0] | {"surprise": 1}, dict(list(events[0].items())[1:])):
        with pytest.raises(pydantic.ValidationError):
            validate(EVENT[api], spoiled)


@every_api
def test_every_error_fits_the_sdk_models(model, api):
    bodies = [post(model, api, HttpError(status)).json() for status in (400, 401, 404, 429, 500, 529)]
    in_stream = events_of(model, api, Cut(how="error"))[-1]

    refusal = ErrorResponse if api == "anthropic" else dict[Literal["error"], ErrorObject]
    for body in bodies:
        validate(refusal, body)
    validate(ResponseStreamEvent if api == "openai-responses" else refusal, in_stream)


# What Roost sends


def misfits(value, shape, at="$"):
    """Where JSON departs from a type. pydantic would check `Iterable` fields lazily, which in a union is never."""
    origin, arguments = get_origin(shape), get_args(shape)
    if origin in (Union, UnionType):
        return min((misfits(value, option, at) for option in arguments), key=distance)
    if origin is Literal:
        fits = any(value == option and type(value) is type(option) for option in arguments)
    elif is_typeddict(shape) or origin is dict:
        if fits := isinstance(value, dict):
            fields, required = (dict.fromkeys(value, arguments[1]), ()) if origin else fields_of(shape)
            found = [f"{at}.{key} is missing" for key in required if key not in value]
            for key, item in value.items():
                found += misfits(item, fields[key], f"{at}.{key}") if key in fields else [f"{at}.{key} is unknown"]
            return found
    elif isinstance(origin, type) and issubclass(origin, Iterable):
        if fits := isinstance(value, list):
            return [one for index, item in enumerate(value) for one in misfits(item, arguments[0], f"{at}[{index}]")]
    else:
        fits = shape is object or type(value) is shape or (shape, type(value)) == (float, int)
    return [] if fits else [f"{at} is wrong"]


def distance(found):
    """Picks the member of a union that was meant: the one whose first fault lies deepest, then the one with fewest."""
    depths = [one.count(".") + one.count("[") for one in found]
    return (bool(found), -min(depths, default=0), len(found))


@cache
def fields_of(shape):
    # The SDKs postpone their annotations, so `__required_keys__` does not see `Required`.
    marked = get_type_hints(shape, include_extras=True)
    return get_type_hints(shape), [key for key, hint in marked.items() if get_origin(hint) is Required]


def converse(roost, **spec):
    (roost.work / "é.txt").write_text("text\n")
    script = [
        Reply("I will look.", CALLS, thinking="First look."),
        Reply(calls=[ToolCall("read_file", '{"path": "é.t')], thinking="Now slip."),
        call("exec", command="true"),
        Reply("Done.", thinking="All is well."),
    ]
    first = roost.run(*script, **spec)
    second = roost.wait(roost.fleet.send("a", "again").id)
    # A new epoch, in which the history is written out afresh without its reasoning.
    roost.fleet.update("a", system_prompt="Be brief.")
    third = roost.wait(roost.fleet.send("a", "once more").id)
    assert [(one.status, one.steps) for one in (first, second, third)] == [("ok", len(script))] * 3
    assert "Invalid arguments" in roost.model.requests[2].results[-1]
    assert "All is well." in json.dumps(roost.model.requests[len(script)].body)
    return [request.body for request in roost.model.requests]


def test_every_request_fits_the_sdk_types(roost, api):
    # Anthropic's current version has no temperature; test_provider_quirks.py covers the older one.
    sampling = {} if api == "anthropic" else {"temperature": 0.5}
    bodies = converse(roost, reasoning_effort="high", max_tokens=500, **sampling)

    assert {request.api for request in roost.model.requests} == {api}
    for body in bodies:
        if api == "openai-chat":
            for message in body["messages"]:
                message.pop("reasoning_content", None)  # goes back only to a server that sent it
        assert misfits(body, REQUEST[api]) == []
    with connect(anthropic.Anthropic, roost.model.url, roost.model) as sdk:
        version = sdk.default_headers["anthropic-version"] if api == "anthropic" else None
    assert {request.headers.get("anthropic-version") for request in roost.model.requests} == {version}

    # The control: faults are found, however deep in a real request they are put.
    history, *place = {
        "openai-chat": ("messages", 2, "tool_calls", 1, "function"),
        "openai-responses": ("input", 3),
        "anthropic": ("messages", 1, "content", 2),
    }[api]
    at = f"$.{history}" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
    for spoil, fault in [
        (lambda part: part.update(surprise=1), "surprise is unknown"),
        (lambda part: part.update(name=1), "name is wrong"),
        (lambda part: part.pop("name"), "name is missing"),
    ]:
        spoiled = copy.deepcopy(bodies[1])
        spoil(reduce(getitem, place, spoiled[history]))
        assert misfits(spoiled, REQUEST[api]) == [f"{at}.{fault}"]
    assert misfits(bodies[1] | {"stream": 1, "extra": 1}, REQUEST[api]) == ["$.stream is wrong", "$.extra is unknown"]


def test_every_request_to_bedrock_fits_the_sdk_types(roost):
    roost.env |= roost.model.bedrock_environ | {"AWS_BEARER_TOKEN_BEDROCK": roost.model.key}
    for body in converse(roost, reasoning_effort="high", max_tokens=500):
        assert body.pop("anthropic_version") == "bedrock-2023-05-31"
        assert misfits(body, REQUEST["anthropic"]) == ["$.model is missing", "$.stream is missing"]
        # The server takes at most four breakpoints, so the one at the end has to move along.
        assert "cache_control" in body["messages"][-1]["content"][-1]
        assert json.dumps(body).count('"cache_control"') == 2


@every_api
def test_images_fit_the_sdk_types(model, api):
    images = [Image(f"image/{kind}", b"\xff\x00" + kind.encode()) for kind in ("png", "jpeg", "gif", "webp", "png")]
    answers = [
        ToolAnswer("a", "two", True, images[1:3]),
        ToolAnswer("b", "none", True),
        ToolAnswer("c", "", True, images[3:4]),
        ToolAnswer("d", "failed", False, images[4:]),
    ]
    prompt = prompt_for(
        model,
        api,
        UserEntry("Look.\n\n[Fri 2026-12-25 14:13 UTC · chat main]", images[:1]),
        AssistantEntry("", [Call(one.wire_id, one.wire_id, "look", "{}") for one in answers]),
        ToolResultsEntry(answers),
    )
    ask(model, prompt)
    prompt.append(UserEntry("", images[:1]))
    ask(model, prompt)

    first, second = model.requests
    assert (first.system, first.prompt, first.step) == ("Be brief.", "Look.", 1)
    assert first.results == ["two", "none", "", "failed"]
    assert first.images == [image.data for image in images]
    assert (second.prompt, second.step, second.results, second.images) == ("", 0, [], [*first.images, images[0].data])
    assert misfits(second.body, REQUEST[api]) == []
    assert all(image.media_type in json.dumps(first.body) for image in images)
