"""Where a bucket is and how to reach it, from this machine's environment. Nothing here makes a request."""

from __future__ import annotations

import os
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._extras import require

_PREFIXES = {"s3": "AWS", "gs": "GOOGLE", "az": "AZURE"}
# obstore reads these from the environment only if it is given no option of the client at all.
_CLIENT_OPTIONS = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "timeout",
    "user_agent",
)
_AWS_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}
# boto3 renews temporary keys ten minutes before they end, at the latest.
_KEY_LIFETIME = timedelta(minutes=10)


class BadSettings(Exception):
    """The argument says what is wrong with them."""


def store_options(scheme: str, bucket: str) -> dict[str, Any]:
    """The keywords for obstore. `client_options` is always among them."""
    variables = {name: f"{_PREFIXES[scheme]}_{name.upper()}" for name in _CLIENT_OPTIONS}
    client: dict[str, Any] = {name: os.environ[key] for name, key in variables.items() if key in os.environ}
    options: dict[str, Any] = {"client_options": client}
    if scheme == "s3" and find_spec("boto3"):
        _resolve_with_boto3(options, bucket)
    elif scheme == "s3":
        _resolve_without_boto3(options)
    elif scheme == "az" and (endpoint := _first_set("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")):
        options["endpoint"] = endpoint
    if "endpoint" in options:
        parts = urlsplit(options["endpoint"])
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadSettings("the endpoint is not an http:// or https:// address")
        if parts.scheme == "http":
            client["allow_http"] = True
    return options


def _first_set(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _aws_files() -> list[Path]:
    paths = (Path(os.environ.get(variable, default)).expanduser() for variable, default in _AWS_FILES.items())
    return [path for path in paths if path.is_file()]


def _names_a_profile() -> bool:
    return _first_set("AWS_PROFILE", "AWS_DEFAULT_PROFILE") is not None


def _resolve_without_boto3(options: dict[str, Any]) -> None:
    """The variables are enough, unless a file has the keys or could name another host."""
    endpoint = _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    text = b"".join(path.read_bytes() for path in _aws_files()).lower()
    has_keys_in_a_file = _names_a_profile() or b"aws_access_key_id" in text
    needs_keys = has_keys_in_a_file and "AWS_ACCESS_KEY_ID" not in os.environ
    if needs_keys or (not endpoint and b"endpoint_url" in text):
        require("boto3", "ray", "reading an AWS profile")
    if endpoint:
        options["endpoint"] = endpoint


def _resolve_with_boto3(options: dict[str, Any], bucket: str) -> None:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        settings = Session()
        session = boto3.Session(botocore_session=settings, region_name=_first_set("AWS_REGION"))
        # An unsigned client resolves the endpoint, and looks for no keys.
        client = session.client("s3", config=Config(signature_version=UNSIGNED))
        if "AWS_ACCESS_KEY_ID" not in os.environ and (_names_a_profile() or _aws_files()):
            if session.get_credentials() is None:
                raise BadSettings(f"the AWS profile {session.profile_name} has no credentials")
            options["credential_provider"] = Boto3CredentialProvider(settings, ttl=_KEY_LIFETIME)
        if authority := settings.get_config_variable("ca_bundle"):
            options["client_options"]["root_certificate"] = Path(authority).expanduser().read_bytes()
    except (BotoCoreError, ClientError, OSError, ValueError) as failure:
        raise BadSettings(str(failure).rstrip(".")) from None
    if session.region_name:
        options["region"] = session.region_name
    _set_endpoint(options, client, bucket)


def _set_endpoint(options: dict[str, Any], client: Any, bucket: str) -> None:
    endpoint = client.meta.endpoint_url
    if not _first_set("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        # Only obstore knows this variable, and it also knows AWS's usual hosts.
        endpoint = _first_set("AWS_ENDPOINT") or endpoint
        if endpoint in ("https://s3.amazonaws.com", f"https://s3.{client.meta.region_name}.amazonaws.com"):
            return
    # obstore reads this variable itself, and prefers it to any option.
    if overriding := _first_set("AWS_ENDPOINT_URL_S3"):
        if overriding != endpoint:
            raise BadSettings(
                "other AWS settings ask to ignore AWS_ENDPOINT_URL_S3, which works only if you unset it"
            )
    elif (client.meta.config.s3 or {}).get("addressing_style") == "virtual":
        endpoint = endpoint.replace("://", f"://{bucket}.", 1)
        options["virtual_hosted_style_request"] = True
    options["endpoint"] = endpoint
