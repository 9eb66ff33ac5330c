"""Opening network streams with FFmpeg: timeouts, TLS trust, and errors that do not quote the URL."""

import errno
import io
import os
import socket
import ssl
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from poise.core.errors import PoiseError, format_error
from poise.media.addresses import get_public_name

NETWORK_TIMEOUT_S = 5.0
_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,crypto,rtmp,rtmps",
    "rtsp_flags": "prefer_tcp",
    "analyzeduration": "500000",
    "tls_verify": "1",
}
_TLS_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322}
_MAX_SEGMENT_MEGABYTES = 256
_DEBIAN_CA_FILE = Path("/etc/ssl/certs/ca-certificates.crt")


class AuthenticationError(PoiseError):
    """The server refused the credentials. Retrying could lock the account."""


def open_url(url: str) -> InputContainer:
    """Open `url` for reading.

    Raises:
        AuthenticationError: The server answered 401 or 403.
        PoiseError: Any other failure.
    """
    ca_file, error_type = _find_ca_file(url), PoiseError
    options = _OPTIONS | ({"ca_file": ca_file} if ca_file else {})
    try:
        return _open_container(url, options)
    except av.ExitError:
        cause = f"no response in {NETWORK_TIMEOUT_S:g} s"
    except (av.HTTPUnauthorizedError, av.HTTPForbiddenError) as error:
        error_type, cause = AuthenticationError, f"{format_error(error)}; check the user name and password"
    except av.FFmpegError as error:
        cause = format_error(error)
        if type(error) is av.error.OSError:  # a failed TLS handshake is reported as a bare I/O error
            cause = _diagnose_certificate(url, ca_file) or cause
    # Raised outside the handlers, so that FFmpeg's error, which quotes the whole URL, is not chained.
    raise error_type(f"{get_public_name(url)}: {cause}")


def _open_container(url: str, options: dict[str, str]) -> InputContainer:
    try:
        return av.open(url, "r", options=options, timeout=NETWORK_TIMEOUT_S)
    except av.InvalidDataError, av.error.EOFError, av.error.OSError:
        if not (url.lower().startswith("https:") and ".m3u8" in url and "ca_file" in options):
            raise
    # FFmpeg's HLS demuxer does not pass `ca_file` on to its requests for segments.
    fetch = partial(_fetch_hls_resource, options["ca_file"])
    return av.open(url, "r", format="hls", options={"http_persistent": "0"}, io_open=fetch)


def _fetch_hls_resource(ca_file: str, url: str, flags: int, options: dict[str, str]) -> io.BytesIO:
    """Download a playlist or a segment, or the byte range of one that `options` selects."""
    import requests

    end_offset = int(options.get("end_offset", 0))
    headers = {"Range": f"bytes={options.get('offset', 0)}-{end_offset - 1}"} if end_offset else {}
    try:
        with requests.get(
            url, headers=headers, verify=ca_file, timeout=NETWORK_TIMEOUT_S, stream=True
        ) as response:
            response.raise_for_status()
            content = b"".join(islice(response.iter_content(2**20), _MAX_SEGMENT_MEGABYTES))
    except OSError:
        raise av.error.OSError(errno.EIO, "cannot download the HLS playlist or a segment") from None
    return io.BytesIO(content)


def _find_ca_file(url: str) -> str | None:
    """Return the trusted certificates' file. PyAV's Linux wheels look only in Red Hat's location."""
    if path := os.environ.get("SSL_CERT_FILE"):
        if url.partition(":")[0].lower() in _TLS_PORTS and not Path(path).is_file():
            raise PoiseError(f"SSL_CERT_FILE must name a file of certificates, got {path!r}")
        return path
    return str(_DEBIAN_CA_FILE) if _DEBIAN_CA_FILE.is_file() else ssl.get_default_verify_paths().cafile


def _diagnose_certificate(url: str, ca_file: str | None) -> str | None:
    """Repeat the TLS handshake in Python, and return why the certificate is rejected, if it is."""
    with suppress(OSError, ValueError, KeyError):
        parts = urlsplit(url)
        default_port = _TLS_PORTS[parts.scheme]
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except ssl.SSLError:
            return f"{ca_file} holds no PEM certificate"
        with socket.create_connection((parts.hostname, parts.port or default_port), NETWORK_TIMEOUT_S) as tcp:
            try:
                context.wrap_socket(tcp, server_hostname=parts.hostname).close()
            except ssl.SSLCertVerificationError as error:
                reason = error.verify_message.rstrip(".")
                return f"TLS certificate rejected: {reason}; SSL_CERT_FILE names the certificates to trust"
    return None
