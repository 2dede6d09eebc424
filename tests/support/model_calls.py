"""Calls a scripted model through the real model client, with no supervisor."""

import asyncio

from roost.core.events import EpochStarted
from roost.core.models import Aws, Endpoint
from roost.core.spec import Spec
from roost.credentials.keys import Keyring
from roost.providers.client import ModelClient
from roost.providers.prompt import Prompt
from roost.providers.transport import Attempt


def prompt_for(model, api, *entries):
    url = f"{model.url}/v1" if api.startswith("openai") else model.url
    aws = Aws(region="us-east-1", profile=None, scope=url, environ=()) if api == "bedrock" else None
    endpoint = Endpoint(provider="p", model="m", api=api, base_url=url, key_env="KEY", key_id="id", aws=aws)
    prompt = Prompt(endpoint, Spec(), EpochStarted("p:m", url, "Be brief.", ()), "cache")
    for entry in entries:
        prompt.append(entry)
    return prompt


def ask(model, prompt):
    """The text of one attempt's reply. Raises Failure."""

    async def call():
        keyring = Keyring()
        keyring.add("KEY", prompt.endpoint.base_url, model.key)
        gateway = ModelClient(keyring)
        try:
            return (await gateway.attempt(prompt, Attempt(prompt.wire.reader()), lambda offset, text: None))[0]
        finally:
            await gateway.close()

    return asyncio.run(call())
