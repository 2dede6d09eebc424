"""A helper process that looks up AWS credentials in the environment of an agent's creator, and prints them."""

import os
import sys
import time

import msgspec

from roost.core.errors import RoostError
from roost.core.models import Aws
from roost.providers.aws import AwsCredentials
from roost.system import extras

_CACHE_S = 600
_SHORT_CACHE_S = 30  # for credentials that would expire, or nearly, within _CACHE_S


def look_up(aws: Aws) -> AwsCredentials:
    os.environ.update(aws.environ)  # before the import, which already reads HOME
    try:
        extras.require("bedrock", "finding AWS credentials")
    except RoostError as error:
        return AwsCredentials(problem=error.message)
    from botocore import exceptions
    from botocore.credentials import RefreshableCredentials
    from botocore.session import Session

    try:
        session = Session(profile=aws.profile)
        if aws.region:
            session.set_config_variable("region", aws.region)
        region = session.get_config_variable("region") or ""
        if not (credentials := session.get_credentials()):
            return AwsCredentials(problem=f"none were found for the profile {session.profile or 'default'!r}")
        frozen = credentials.get_frozen_credentials()
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        return AwsCredentials(problem=f"cannot get AWS credentials: {error}", passing=True)
    except exceptions.ConfigParseError as error:
        return AwsCredentials(problem=f"{error}; mend it, and save it as UTF-8 with no byte-order mark")
    except Exception as error:  # a credential_process or a broken file can raise almost anything
        return AwsCredentials(problem=str(error) or repr(error))
    expires_soon = isinstance(credentials, RefreshableCredentials) and credentials.refresh_needed(_CACHE_S + 120)
    parts = (frozen.access_key or "", frozen.secret_key or "", frozen.token or "")
    return AwsCredentials(parts, time.time() + (_SHORT_CACHE_S if expires_soon else _CACHE_S), region=region)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(look_up(msgspec.json.decode(sys.argv[1], type=Aws))))
