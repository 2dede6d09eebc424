"""What the gateway makes of a server that refuses a request for its size or for its images."""

import json

import pytest

from harness import APIS
from model_calls import ask, prompt_for
from roost.core.events import Call
from roost.core.images import Image
from roost.providers.failure import ModelError
from roost.providers.wire import AssistantEntry, ToolAnswer, ToolResultsEntry, UserEntry
from roost.testing import HttpError, RawStream, ScriptedModel

PICTURE = Image("image/png", bytes(10_000))
AT_ONCE = {"retry-after-ms": "1"}
NO_PROJECTOR = HttpError(500, "image input is not supported - hint: you may need to provide the mmproj", None, AT_ONCE)


def failure_of(model, step, *entries):
    model.inject(step)
    with pytest.raises(ModelError) as raised:
        ask(model, prompt_for(model, "openai-chat", *entries))
    return raised.value


def error(**fields):
    return RawStream([json.dumps({"error": fields}).encode()])


def test_a_refusal_of_images_is_raised_at_once(model):
    shown = UserEntry("look", [PICTURE])
    for step in [
        NO_PROJECTOR,
        HttpError(500, "Failed to load image or audio file"),
        HttpError(400, "messages[1]: unknown variant `image_url`, expected `text` at line 1 column 9"),
        HttpError(404, "No endpoints found that support image input"),
        HttpError(400, "messages.0.content.0.image.source.base64: image exceeds 5 MB maximum"),
        HttpError(400, "/models/small is not a multimodal model"),
        HttpError(400, "The model is not a VLM (Vision Language Model)."),
        HttpError(413, "Image too large"),
        error(code=400, message="Provider returned error", metadata={"raw": "Could not process image"}),
        RawStream([{"error": {"message": "this model does not support image input"}}]),
    ]:
        assert failure_of(model, step, shown).kind == "image", step
    from_a_tool = (
        AssistantEntry("", [Call("c", "c", "look", "{}")]),
        ToolResultsEntry([ToolAnswer("c", "here", True, [PICTURE])]),
    )
    assert failure_of(model, NO_PROJECTOR, UserEntry("go"), *from_a_tool).kind == "image"

    for step, kind in [
        (HttpError(404, 'model "llama3.2-vision" not found'), "unknown_model"),
        (HttpError(400, "provisioned throughput is needed"), "fatal"),
        (HttpError(400, "maximum context length is 8192 tokens; you sent 9000 (800 of image input)"), "overflow"),
    ]:
        assert failure_of(model, step, shown).kind == kind, step
    assert failure_of(model, NO_PROJECTOR, UserEntry("no image")).kind == "outage"
    assert failure_of(model, HttpError(429, "images per min", None, AT_ONCE), shown).kind == "rate_limit"


def test_an_overflow_passes_on_the_size_that_was_stated(model):
    for step, size in [
        (HttpError(400, "prompt is too long: 208310 tokens > 200000 maximum"), 200_000),
        (HttpError(400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"), 200_000),
        (HttpError(400, "This endpoint's maximum context length is 131,072 tokens. You asked for 140000"), 131_072),
        (HttpError(400, "The input token count (12) exceeds the maximum number of tokens allowed (1048576)."), 2**20),
        (HttpError(400, "Input tokens exceed the configured limit of 272000", "context_length_exceeded"), 272_000),
        (HttpError(400, "The prompt (length 5000) is longer than the maximum model length of 4096."), 4096),
        (error(code=400, type="exceed_context_size_error", n_prompt_tokens=5000, n_ctx=2048), 2048),
        (error(code=400, message="Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)"), 7424),
        (HttpError(400, "It is greater than the context length (n_keep: 10247 >= n_ctx: 4096)."), 4096),
        (RawStream([{"error": {"message": "The model is loaded with context length of only 2048 tokens"}}]), 2048),
        (HttpError(400, "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"), 32768),
        (HttpError(400, "This model's maximum prompt length is 131072 but the request contains 537812"), 131_072),
        (HttpError(400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."), 8192),
        (HttpError(400, "Input length 300000 exceeds model's maximum context length (262144)."), 262_144),
        (HttpError(400, "Input length 9000 exceeds the maximum allowed input length of 8000 tokens."), 8000),
        (HttpError(400, "prompt token count of 70000 exceeds the limit of 64000"), 64_000),
        (HttpError(400, "Your request exceeded model token limit: 262144 (requested: 270000)"), 262_144),
        (HttpError(400, "Range of input length should be [1, 30720]"), 30_720),
        (HttpError(422, "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens"), 4096),
        (HttpError(400, "Please reduce the length of the messages or completion."), None),
        (HttpError(400, "invalid params, context window exceeds limit (2013)"), None),
        (HttpError(400, "prompt too long; exceeded max context length by 918 tokens"), None),
        (HttpError(500, "Context size has been exceeded."), None),
        (HttpError(400, "Input is too long for requested model."), None),
        (HttpError(413, "Request exceeds the maximum size of 33554432 bytes"), None),
    ]:
        failure = failure_of(model, step, UserEntry("go"))
        assert (failure.kind, failure.context_size) == ("overflow", size), step


@pytest.mark.parametrize("api", [*APIS, "bedrock"])
def test_a_scripted_model_can_have_a_context_size(api):
    with ScriptedModel(context_size=500) as model:
        besides_text = len(prompt_for(model, api, UserEntry("x")).body()) - 1
        ask(model, prompt_for(model, api, UserEntry("x" * (2000 - besides_text))))
        ask(model, prompt_for(model, api, UserEntry("look", [PICTURE])))
        with pytest.raises(ModelError) as raised:
            ask(model, prompt_for(model, api, UserEntry("x" * (2001 - besides_text))))

    stated = 500 if api in ("openai-chat", "anthropic") else None
    assert (raised.value.kind, raised.value.context_size) == ("overflow", stated)
    assert (len(model.requests), len(model.refused)) == (2, 1)
