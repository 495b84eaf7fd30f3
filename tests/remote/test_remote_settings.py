"""Where requests to S3 would go, and with which keys. None is made: a wrong answer would aim it at AWS."""

import os
import sys
from datetime import timedelta

import boto3
import obstore
import pytest

import unmoor
from unmoor.remote._storage import open_store

KEYS = "aws_access_key_id=from-file\naws_secret_access_key=dummy\n"
FILE = f"""
[default]
region=eu-north-1
endpoint_url=http://127.0.0.1:9001
{KEYS}
[profile minio]
region=eu-west-2
endpoint_url=http://127.0.0.1:9002
{KEYS}
[profile by-service]
region=eu-west-3
endpoint_url=http://127.0.0.1:9002
services=mine
{KEYS}
[services mine]
s3=
  endpoint_url=http://127.0.0.1:9003
"""
IN_VARIABLES = {"ACCESS_KEY_ID": "from-variable", "SECRET_ACCESS_KEY": "dummy"}


@pytest.fixture
def set_variables(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "config").write_text(FILE)

    def set_variables(variables):
        fixed = {"CONFIG_FILE": str(tmp_path / "config"), "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in (fixed | {"EC2_METADATA_DISABLED": "true"} | variables).items():
            monkeypatch.setenv(f"AWS_{name}", value)

    return set_variables


def signed_address(store):
    """Signing needs the endpoint, the region and the keys, and no server."""
    return obstore.sign(store._store, "GET", "file", timedelta(minutes=1))


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"PROFILE": "minio"},
        {"PROFILE": "by-service"},
        IN_VARIABLES,
        IN_VARIABLES | {"PROFILE": "minio", "DEFAULT_REGION": "sa-east-1"},
        {"PROFILE": "by-service", "ENDPOINT_URL": "http://127.0.0.1:9004"},
        {"ENDPOINT_URL": "https://127.0.0.1:9004", "ENDPOINT_URL_S3": "http://127.0.0.1:9005"},
        {"ENDPOINT_URL": "http://127.0.0.1:9005", "IGNORE_CONFIGURED_ENDPOINT_URLS": "true"},
    ],
    ids=lambda variables: "-".join(variables).lower(),
)
def test_settings_are_resolved_as_by_boto3(variables, set_variables):
    set_variables(variables)
    session = boto3.Session()
    client, store = session.client("s3"), open_store("s3://jobs/a")
    got = signed_address(store)
    assert got.startswith(f"{client.meta.endpoint_url}/jobs/a/file?")
    assert f"Credential={session.get_credentials().access_key}%2F" in got
    assert f"%2F{client.meta.region_name}%2Fs3" in got
    assert ("allow_http" in store._store.client_options) == got.startswith("http:")


def test_obstore_s_own_variables_still_count(set_variables):
    set_variables({"ENDPOINT": "http://127.0.0.1:9006", "REGION": "us-west-1", "CONNECT_TIMEOUT": "9s"})
    store = open_store("s3://jobs/a")
    got = signed_address(store)
    assert got.startswith("http://127.0.0.1:9006/") and "us-west-1" in got
    assert store._store.client_options["connect_timeout"] == "9s"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"PROFILE": "absent"}, r"profile \(absent\)"),
        ({"ENDPOINT_URL": "127.0.0.1:9000"}, "endpoint"),
        (
            {"ENDPOINT_URL_S3": "http://127.0.0.1:9005", "IGNORE_CONFIGURED_ENDPOINT_URLS": "true"},
            "ask to ignore AWS_ENDPOINT_URL_S3",
        ),
    ],
)
def test_bad_settings_are_named(variables, words, set_variables):
    set_variables(variables)
    with pytest.raises(unmoor.Error, match=f"storage-failed.*{words}"):
        open_store("s3://jobs/a")


def test_without_boto3_a_profile_s_endpoint_is_not_passed_over(set_variables, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    set_variables(IN_VARIABLES)
    with pytest.raises(unmoor.Error, match=r"no-runtime\] boto3"):
        open_store("s3://jobs/a")
    set_variables({"ENDPOINT_URL_S3": "http://127.0.0.1:9005"})
    assert signed_address(open_store("s3://jobs/a")).startswith("http://127.0.0.1:9005/")
