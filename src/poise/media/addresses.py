"""Classifying sources as files, cameras or URLs, and naming them without their secrets."""

import hashlib
import os
import re
from functools import lru_cache

Source = str | int | os.PathLike[str]

_URL = re.compile(r"([a-z][a-z0-9+]+://)(?:(.*)@)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.-]*|\[[\w:.%]+\])(:\d*)?")
_PASSWORD_PARAMETER = re.compile(r"(pass(?:word|wd)?|pwd|pas)=[^&;]*?(?=[&;]|_[a-z]+=|$)", re.IGNORECASE)


def is_url(source: Source) -> bool:
    """Return whether `source` is a network address."""
    return isinstance(source, str) and _URL.match(source) is not None


def parse_camera_index(source: Source) -> int | None:
    """Return the camera index for an integer, or for digits that name no file. Otherwise return None."""
    if isinstance(source, str) and source.isdecimal() and not os.path.lexists(source):
        return int(source)
    return source if isinstance(source, int) else None


def get_public_name(source: Source) -> str:
    """Return a name for `source` that is safe to print and store.

    A URL keeps its scheme, host and port. Its path and query may hold a key, so a digest replaces them. The
    name is the same in every run and after a change of password.

    Example:
        >>> get_public_name("rtsp://admin:secret@camera.local:554/stream?channel=2")  # doctest: +SKIP
        'rtsp://camera.local:554/~1a2b3c4d'
    """
    if isinstance(source, str) and is_url(source):
        scheme, host, path = _split_url(source)
        return f"{scheme}{host}" if path in ("", "/") else f"{scheme}{host}/~{_compute_digest(path)}"
    index = parse_camera_index(source)
    return f"camera {index}" if index is not None or isinstance(source, int) else os.fspath(source)


def redact_url(url: str) -> str:
    """Return the URL of a service or download without its user, password and query. The path is kept."""
    if not is_url(url):
        return url
    scheme, host, path = _split_url(url)
    return scheme + (host + re.sub(r"(?s)[?#=].*", "...", path) if host else "...")


def _split_url(url: str) -> tuple[str, str, str]:
    """Return the scheme, the host with its port, and the rest. An ambiguous host counts as the rest."""
    match = _URL.match(url)
    assert match is not None
    scheme, user_info, host, path = match.groups("")
    if re.search(r"[/?#]", user_info) or not _HOST.fullmatch(host):  # the @ may be part of a key
        return scheme, "", url.removeprefix(scheme)
    return scheme, host, path


@lru_cache(256)
def _compute_digest(path: str) -> str:
    """Hash a URL's path and query. Passwords are left out, and scrypt makes guessing a key expensive."""
    text = _PASSWORD_PARAMETER.sub(r"\1=", path).encode(errors="surrogateescape")
    return hashlib.scrypt(text, salt=b"poise source name", n=2**14, r=8, p=1, dklen=4).hex()
