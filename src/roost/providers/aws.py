"""Finds AWS credentials for Bedrock, and signs requests with them."""

import asyncio
import os
import time

import msgspec

from roost.core.environ import for_supervisor
from roost.core.errors import RoostError
from roost.core.models import AWS_ACCESS_KEYS, Aws, Endpoint
from roost.credentials.keys import Key, Keyring
from roost.providers.failure import ModelError
from roost.system import extras
from roost.system.subprocesses import run_module

_TIME_LIMIT_S = 60.0


class AwsCredentials(msgspec.Struct):
    """The result of a lookup: credentials, or a problem."""

    parts: tuple[str, ...] = ()  # the id, the secret and the session token, which may be empty
    good_until: float = 0.0
    problem: str = ""
    passing: bool = False  # the problem is temporary
    region: str = ""


class Signer(msgspec.Struct, frozen=True):
    """Signs requests with one set of credentials, using Signature Version 4."""

    parts: tuple[str, ...]
    region: str

    async def headers(self, url: str, body: bytes) -> dict[str, str]:
        return await asyncio.to_thread(self._sign, url, body)

    def _sign(self, url: str, body: bytes) -> dict[str, str]:
        try:
            extras.require("bedrock", "signing requests to Bedrock")
        except RoostError as error:
            raise ModelError("login", error.message) from None
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        access_key, secret, token = self.parts
        request = AWSRequest("POST", url, {"Content-Type": "application/json"}, body)
        SigV4Auth(Credentials(access_key, secret, token or None), "bedrock", self.region).add_auth(request)
        return dict(request.headers.items())


class Signers:
    """Looks up and caches the AWS credentials for each key."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._found: dict[Key, AwsCredentials] = {}
        self._lookups: dict[Key, asyncio.Task[AwsCredentials]] = {}

    async def close(self) -> None:
        for task in self._lookups.values():
            task.cancel()
        await asyncio.gather(*self._lookups.values(), return_exceptions=True)

    async def signer_for(self, key: Key, endpoint: Endpoint) -> Signer | None:
        """Return None for a key that is sent as it is, without signing. Raises ModelError."""
        if not (aws := endpoint.aws) or key.variable not in (None, AWS_ACCESS_KEYS):
            return None
        if key.variable:
            return Signer(tuple(key.secret.split("\n", 2)), aws.region)
        if not (found := await self.credentials(key, aws)).parts:
            raise ModelError("network" if found.passing else "login", found.problem)
        return Signer(found.parts, aws.region)

    async def credentials(self, key: Key, aws: Aws) -> AwsCredentials:
        """Return the credentials cached under `key`, looking them up again before they expire."""
        if (found := self._found.get(key)) and found.good_until >= time.time():
            return found
        if key not in self._lookups:
            self._lookups[key] = asyncio.create_task(self._look_up(key, aws))
        return await asyncio.shield(self._lookups[key])

    def forget(self, key: Key, refused: Signer) -> bool:
        """Drop credentials that were refused. Return whether another lookup might find different ones."""
        if key in self._found and self._found[key].parts == refused.parts:
            del self._found[key]
        return key.variable is None

    async def _look_up(self, key: Key, aws: Aws) -> AwsCredentials:
        """Run a helper process, since botocore reads the process's environment and each creator has their own."""
        arguments = [msgspec.json.encode(aws).decode()]
        try:
            output = await run_module(
                "roost.providers.aws_lookup", arguments, for_supervisor(os.environ), _TIME_LIMIT_S
            )
            found = self._found[key] = msgspec.json.decode(output, type=AwsCredentials)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            return AwsCredentials(problem=str(error))
        finally:
            del self._lookups[key]
        self._keyring.redactor.add(*found.parts)
        return found
