"""Resolves a Bedrock agent's region and profile from its spec and its creator's environment and files."""

import contextlib
import os
import re
from collections.abc import Mapping

import msgspec

from roost.core.environ import for_aws, with_home
from roost.core.errors import RoostError
from roost.core.models import Aws, Endpoint, key_id
from roost.core.spec import Spec
from roost.home.files import read_text
from roost.system import extras

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}


def in_region(endpoint: Endpoint, spec: Spec, environ: Mapping[str, str], previous: Endpoint | None = None) -> Endpoint:
    """Completes a Bedrock endpoint, and leaves any other as it is. Blocks to read two small files."""
    if endpoint.api != "bedrock":
        return endpoint
    scope = endpoint.aws.scope if endpoint.aws else endpoint.base_url
    if previous and previous.aws and previous.aws.scope == scope:
        # A change from some other shell must not move the agent to that shell's account.
        inherited, creators_key = dict(previous.aws.environ), previous.key_id
    else:
        inherited, creators_key = _inherit(environ), endpoint.key_id
        has_token = creators_key == key_id(environ.get(endpoint.key_env or "", "").strip())
        if spec.aws_profile or not has_token:
            extras.require("bedrock", "Bedrock without AWS_BEARER_TOKEN_BEDROCK")
    profile = spec.aws_profile or inherited.get("AWS_PROFILE", "default")
    if not profile.isprintable():
        raise RoostError("invalid_input", f"{profile[:80]!r} is not the name of an AWS profile")
    region = spec.aws_region or inherited.get("AWS_REGION") or inherited.get("AWS_DEFAULT_REGION")
    region = (region or _region_of(profile, inherited)).strip().lower()
    if not region:
        fix = f"pass --aws-region, export AWS_REGION, or set one in the AWS profile {profile[:80]!r}"
        raise RoostError("invalid_input", f"Bedrock needs a region; {fix}")
    if not re.fullmatch(r"[a-z]{2,8}(-[a-z]{1,16}){1,3}-[0-9]{1,2}", region):  # it becomes part of a host name
        raise RoostError("invalid_input", f"{region[:80]!r} is not an AWS region; write one such as us-east-1")
    aws = Aws(region=region, profile=spec.aws_profile or None, scope=scope, environ=tuple(inherited.items()))
    return msgspec.structs.replace(endpoint, base_url=scope.replace("{region}", region), key_id=creators_key, aws=aws)


def _inherit(environ: Mapping[str, str]) -> dict[str, str]:
    inherited = for_aws(environ)
    for name, default in _FILES.items():
        path = with_home(inherited.get(name, default), inherited.get("HOME") or os.path.expanduser("~"))
        inherited[name] = path = os.path.join(environ.get("PWD", ""), path)
        if not os.path.isabs(path) or "\0" in path:
            raise RoostError("invalid_input", f"{name}: {path[:200]!r} must be an absolute path")
    return inherited


def _region_of(profile: str, inherited: Mapping[str, str]) -> str:
    """Reads the profile's region without botocore, which an agent with a bearer token need not have."""
    import configparser

    config_sections = [f"profile {profile}", f'profile "{profile}"']
    if profile == "default":
        config_sections.append("default")
    for name, sections in zip(_FILES, ([profile], config_sections), strict=True):
        if not os.path.isfile(path := inherited[name]):
            continue
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(path))
        except ValueError as error:
            raise RoostError("invalid_input", f"cannot read {path}: {error}") from None
        except configparser.Error:  # its message quotes the line, which may hold a secret
            raise RoostError("invalid_input", f"{path} is not a valid AWS file; mend it") from None
        for section in sections:
            with contextlib.suppress(configparser.Error):
                return parser.get(section, "region")
    return ""
