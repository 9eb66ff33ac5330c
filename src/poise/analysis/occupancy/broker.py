"""An MQTT broker's address and credentials."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from poise.core.errors import PoiseError

_USES_TLS = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}
_PLAIN_PORT, _TLS_PORT = 1883, 8883


@dataclass(frozen=True)
class BrokerAddress:
    """Where to connect, and as whom."""

    host: str
    port: int
    uses_tls: bool
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{'mqtts' if self.uses_tls else 'mqtt'}://{self.host}:{self.port}"


def parse_broker_url(url: str, allow_plaintext_password: bool = False) -> BrokerAddress:
    """Parse `[SCHEME://][USER[:PASSWORD]@]HOST[:PORT]`. The password defaults to POISE_MQTT_PASSWORD.

    A password leaves this computer only over TLS, unless `allow_plaintext_password` is set. Without a scheme,
    TLS is used whenever that rule requires it.
    """
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        host, port = parts.hostname, parts.port
        if (
            not host
            or parts.scheme not in ("", *_USES_TLS)
            or parts.path.strip("/")
            or parts.query
            or parts.fragment
        ):
            raise ValueError
    except ValueError:  # its message might quote the password
        raise PoiseError(
            "--mqtt must be mqtts://[USER:PASSWORD@]HOST[:PORT] or mqtt://..., "
            "with / ? # in a password written as %2F %3F %23"
        ) from None
    username = unquote(parts.username) if parts.username else None
    password = unquote(parts.password) if parts.password else os.environ.get("POISE_MQTT_PASSWORD")
    password = password if username else None
    needs_tls = bool(password) and not allow_plaintext_password and not _is_loopback(host)
    uses_tls = _USES_TLS.get(parts.scheme, port == _TLS_PORT or (needs_tls and port != _PLAIN_PORT))
    address = BrokerAddress(
        host, port or (_TLS_PORT if uses_tls else _PLAIN_PORT), uses_tls, username, password
    )
    if needs_tls and not uses_tls:
        raise PoiseError(
            f"{address}: the password would be sent unencrypted; "
            "use mqtts://, or pass --mqtt-plaintext-password on a network that you trust"
        )
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
