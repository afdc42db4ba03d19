"""Keeping the credentials in a URI out of messages, logs and saved files.

Only the file system and the tasks get a URI as it was given. All else gets it `without_credentials`.
"""

import os
import re
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from sparkps.errors import SparkPSError

# A secret may hold "/" and "@". So only the scheme tells `s3://key:80/x@bucket` from `hdfs://host:80/user@corp`.
_LOGIN = re.compile(
    r"(?P<scheme>(?P<bucket>\b(?:s3[an]?|gc?s))?://)(?P<user>[^\s/:?\[]*):(?(bucket)|(?!\d+[/?]))"
    r"(?P<secret>[^\s@]*(?:@[^\s/@?]*)*)@",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 6  # Anything shorter would be found in a message's own words.
_AZURE = ("abfs", "abfss", "wasb", "wasbs")  # Their URIs have a container in the user's place.
_OPTIONS = re.compile(r"(?P<base>(?:://|\bfile:)[^?\n]*)\?(?P<options>(?:\w+&)*[\w.-]+=[^\s'\"]*)")
_HARMLESS_OPTION = re.compile(
    r"\w+|(region|scheme|endpoint_override|allow_\w+|use_mmap|location|project_id|retry_limit_seconds|user|replication"
    r"|buffer_size|default_block_size|enable_tls|credential_kind|tls_\w+|(blob|dfs)_storage_\w+)=((?!%40)[^@])*"
)


class PublicPath(str):
    """A path whose text has no credentials, so that it can be shown and saved. `as_given` still finds them in it.

    A copy keeps the credentials, and a pickle doesn't.
    """

    _given: str

    def __new__(cls, path: "str | os.PathLike[str]") -> "PublicPath":
        """Make the text without credentials, and keep the path as it was given."""
        public = super().__new__(cls, without_credentials(path))
        public._given = as_given(path)
        return public

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def __copy__(self) -> "PublicPath":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "PublicPath":
        return self

    def with_credentials(self) -> str:
        """Return the path as the user gave it."""
        return self._given


def as_given(path: "str | os.PathLike[str]") -> str:
    """Return any path as text, with the credentials that the user gave in it."""
    return path.with_credentials() if isinstance(path, PublicPath) else os.fspath(path)


def without_credentials(text: "str | os.PathLike[str]") -> str:
    """Return a path, or a message with paths in it, without the credentials of any URI.

    That drops `KEY:SECRET@`, and each option after `?` that isn't known to be harmless. What is left still
    names the folder: `abfss://container@account/x` and `s3://bucket/x?region=eu-west-1` stay as they are.
    """
    return _OPTIONS.sub(_harmless_options, _LOGIN.sub(_without_login, os.fspath(text)))


def without_secrets_of(uri: str, message: str) -> str:
    """Return a file system's message without credentials. It may quote those of `uri` apart from the URI itself."""
    message = without_credentials(message)
    secrets = secret_options(uri)
    if login := _LOGIN.search(uri):
        secrets += [login["user"], login["secret"]]
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            for form in (secret, unquote(secret), quote(secret, safe="%")):
                message = message.replace(form, "***")
    return message


def with_escaped_secret(uri: str) -> str:
    """Return a URI whose secret is percent-encoded, as pyarrow needs one that holds "/" or "+"."""
    return _LOGIN.sub(_escaped, uri, count=1)


def secret_options(path: str) -> list[str]:
    """Return the values of the options that `without_credentials` drops from a URI."""
    uri = _OPTIONS.search(as_given(path))
    options = uri["options"].split("&") if uri else []
    return [option.partition("=")[2] for option in options if not _HARMLESS_OPTION.fullmatch(option)]


def raise_without_context(error: SparkPSError) -> NoReturn:
    """Raise an error with no link to the one being handled, whose text may hold credentials.

    `raise ... from None` keeps that link as `__context__`, which error trackers read.
    """
    try:
        raise error from None
    finally:
        error.__context__ = None


def _without_login(login: re.Match[str]) -> str:
    in_azure = login.string[: login.start()].lower().endswith(_AZURE)
    return f"://{login['user']}@" if in_azure and login["user"] else login["scheme"]


def _harmless_options(uri: re.Match[str]) -> str:
    kept = "&".join(filter(_HARMLESS_OPTION.fullmatch, uri["options"].split("&")))
    return f"{uri['base']}?{kept}" if kept else uri["base"]


def _escaped(login: re.Match[str]) -> str:
    return f"{login['scheme']}{login['user']}:{quote(login['secret'], safe='%')}@"
