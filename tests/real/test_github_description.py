"""The stand-in for GitHub, and what Roost reads of its answers, against GitHub's published OpenAPI description."""

import json
import re
import time

import jsonschema
import msgspec
import pytest

from components import component
from github import GitHub
from pull_requests import connect, on_the_forge, settled
from repos import work
from roost.forges import forge as common
from roost.forges import github

REPO = "/repos/{owner}/{repo}"
# What Roost decodes each answer as.
SHAPES = {
    ("GET", ""): common._Repository,
    ("GET", "/pulls"): list[common.ForgePull],
    ("POST", "/pulls"): common.ForgePull,
    ("GET", "/pulls/{pull_number}"): common.ForgePull,
    ("PATCH", "/pulls/{pull_number}"): common.ForgePull,
    ("GET", "/pulls/{pull_number}/reviews"): list[github._Review],
    ("GET", "/pulls/{pull_number}/comments"): list[github._LineComment],
    ("GET", "/commits/{ref}/status"): common._CombinedStatus,
    ("GET", "/commits/{ref}/check-runs"): github._CheckRuns,
    ("GET", "/collaborators/{username}/permission"): common._Permission,
    ("GET", "/issues/{issue_number}"): common.IssueText,
    ("GET", "/issues/{issue_number}/comments"): list[common.IssueText],
    ("GET", "/actions/jobs/{job_id}/logs"): None,
}


@pytest.fixture(scope="module")
def description():
    return json.loads(component("github", "api.github.com.json").read_bytes())


def followed(description, node):
    while "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        node = description["components"][kind][name]
    return node


def check(description, value, schema):
    """Every field must be described, and have its type. The stand-in leaves out those that Roost does not read."""
    schema = followed(description, schema)
    if value is None:
        assert schema.get("nullable"), schema
    elif isinstance(value, dict):
        for name, field in value.items():
            check(description, field, schema["properties"][name])
    elif isinstance(value, list):
        for item in value:
            check(description, item, schema["items"])
    else:
        jsonschema.Draft4Validator(schema).validate(value)


def test_roost_reads_every_example_that_github_gives(description):
    for (method, path), shape in SHAPES.items():
        responses = description["paths"][REPO + path][method.lower()]["responses"]
        if shape:
            content = (responses.get("200") or responses["201"])["content"]["application/json"]
            assert content["examples"]
            for example in content["examples"].values():
                value = followed(description, example)["value"]
                msgspec.convert(followed(description, value)["value"] if "$ref" in value else value, shape)


def test_every_exchange_with_the_stand_in_is_as_described(description, roost, repo, tmp_path):
    with GitHub(tmp_path / "forge") as forge:
        connect(roost, forge)
        roost.cli("spawn", "--issue", forge.open_issue("dev", "Make", "$ touch made", ("dev", "Now.")), "--name", "a")
        roost.wait("a")
        roost.cli("pr", "a")
        with forge._lock:
            forge.fail(tip := on_the_forge(roost, forge, "roost/a"), "tests", "It failed.")
            forge.set_status(tip, "lint", "failure", "It failed.")
            forge.review(2, "reviewer", "changes", "No.", *[("made", 1, "$ touch mended")] * 51)
        settled(roost, forge, "a", "mended")
        work(roost, "touch other", name="b")
        roost.cli("pr", "a", "b")
        roost.cli("spawn", "--issue", 2, code=2)
        roost.cli("spawn", "--issue", 99, code=2)
        forge.remaining, forge.reset = 0, int(time.time()) + 60
        roost.cli("pr", "a", code=1)

    used = set()
    for exchange in forge.exchanges:
        (key,) = (
            (method, path)
            for method, path in SHAPES
            if method == exchange.method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", REPO + path), exchange.path)
        )
        used.add(key)
        operation = description["paths"][REPO + key[1]][key[0].lower()]
        parameters = {one["name"]: one for one in (followed(description, each) for each in operation["parameters"])}
        for name, text in exchange.query.items():
            assert parameters[name]["in"] == "query"
            check(description, int(text) if text.isdecimal() else text, parameters[name]["schema"])
        if exchange.body:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            check(description, exchange.body, schema)
            assert exchange.body.keys() >= set(schema.get("required", ()))
        if exchange.status < 300:
            response = operation["responses"][str(exchange.status)]
            check(description, exchange.answer, response["content"]["application/json"]["schema"])
        elif exchange.status == 302:
            assert "Location" in operation["responses"]["302"]["headers"]
        elif exchange.status != 304:  # any call may be answered with that, or with an error
            check(description, exchange.answer, {"$ref": "#/components/schemas/basic-error"})
    assert used == SHAPES.keys()
    assert any(exchange.query.get("page") == "2" for exchange in forge.exchanges)
    assert {exchange.status for exchange in forge.exchanges} == {200, 201, 302, 304, 403, 404}
    assert {"link", "x-rate-limit-remaining", "x-rate-limit-reset"} <= description["components"]["headers"].keys()
