"""Credentials in a URI. They are dummies, and the only server is a stub on loopback."""

import copy
import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import sparkps as ps
from sparkps.io.credentials import PublicPath, without_credentials
from sparkps.io.directory import Directory

LOGIN = "DUMMYKEY:top/hid+den/word@"


def assert_hidden(error):
    assert (error.__cause__, error.__context__) == (None, None)
    assert not [piece for piece in ("DUMMYKEY", "top", "hid", "den/", "word", "hunter2") if piece in repr(error)]


@pytest.mark.parametrize(
    ("given", "public"),
    [
        (f"s3a://{LOGIN}bucket/a b/c", "s3a://bucket/a b/c"),
        ("s3://KEY:80/x+y@bucket/me@corp", "s3://bucket/me@corp"),
        ("S3A://KEY:/x@bucket", "S3A://bucket"),
        ("ftp://me@corp:p@ss@host:21/x", "ftp://host:21/x"),
        ("abfss://box:key/+==@account.dfs.core.windows.net/x", "abfss://box@account.dfs.core.windows.net/x"),
        ("abfs://:key@account/box", "abfs://account/box"),
        ("abfss://box@account/x?sv=1&sig=a%2Fb+/c", "abfss://box@account/x"),
        ("s3://b/x?secret_key=a&region=r&endpoint_override=h:9", "s3://b/x?region=r&endpoint_override=h:9"),
        ("file:/x?use_mmap&token=a", "file:/x?use_mmap"),
        (f"no 's3://{LOGIN}b/x?token=a' or gs://{LOGIN}c; why?", "no 's3://b/x' or gs://c; why?"),
    ],
)
def test_credentials_are_dropped(given, public):
    assert without_credentials(given) == public


@pytest.mark.parametrize(
    "path",
    [
        "abfss://container@account.dfs.core.windows.net/x",
        "hdfs://namenode:8020/user/me@corp/x",
        "hdfs://me@namenode:8020/user/me@corp/x",
        "hdfs://[::1]:8020/me@corp",
        "s3://bucket/12:30/me@corp",
        "s3://bucket/day-?/hour=1",
        "file:///home/a:b@c",
        "/tmp/a:b@c?d=e",
    ],
)
def test_a_path_without_credentials_stays_usable(path):
    assert without_credentials(path) == path


def test_a_public_path_shows_and_saves_no_credentials():
    path = PublicPath(f"s3a://{LOGIN}bucket/x")
    assert f"{path} {path!r} {json.dumps(path)}" == "s3a://bucket/x 's3a://bucket/x' \"s3a://bucket/x\""
    assert b"DUMMYKEY" not in pickle.dumps(path)


@pytest.mark.parametrize("uri", [f"nowhere://{LOGIN}b/x?token=hunter2", f"nowhere://{LOGIN}b/a b?token=hunter2"])
def test_a_uri_that_cannot_be_opened_is_named_without_credentials(uri):
    with pytest.raises(ps.ArgumentError, match="can't reach nowhere://b/") as caught:
        ps.load(uri)
    assert_hidden(caught.value)


def test_the_store_gets_the_credentials_and_its_refusal_does_not(monkeypatch):
    signatures = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            signatures.append(self.headers["Authorization"])
            body = f"<Error><Code>AccessDenied</Code><Message>no {LOGIN}</Message></Error>".encode()
            self.send_response(403)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        options = f"?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        folder = Directory(copy.deepcopy(PublicPath(f"s3://{LOGIN}bucket/x{options}"))) / "y"
        with pytest.raises(ps.StorageError, match="can't list s3://bucket/x/y") as caught:
            pickle.loads(pickle.dumps(folder)).names()
        server.shutdown()
    assert_hidden(caught.value)
    assert "Credential=DUMMYKEY/" in signatures[0]
    assert folder.system.system.__reduce__()[1][0]["secret_key"] == "top/hid+den/word"
    assert str(folder) == f"s3://bucket/x/y{options}"
