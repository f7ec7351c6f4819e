"""The destinations to which a job's requests can be limited."""

import ipaddress
import re
from urllib.parse import urlsplit

from bide.model.errors import InvalidInput

LOCAL_ADDRESSES = "local-addresses"
_PORTS = {"http": 80, "https": 443}
_WRAPS_IPV4 = [ipaddress.ip_network(prefix) for prefix in ("64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "::/96")]


def origin(scheme: str, host: str, port: int | None) -> str:
    shown = f"[{host}]" if ":" in host else host.lower()
    return f"{scheme}://{shown}" + ("" if port in (None, _PORTS.get(scheme)) else f":{port}")


def parse_destination(text: str) -> str:
    try:
        parts = urlsplit(text.strip())
        host = (parts.hostname or "").encode("idna").decode()
        plain = parts.path in ("", "/") and not (parts.query or parts.fragment or "@" in parts.netloc)
        if parts.scheme in _PORTS and plain and re.fullmatch(r"[a-z0-9_.:-]+", host):
            return origin(parts.scheme, host, parts.port)
    except ValueError:
        pass
    raise InvalidInput(f"{text!r} is not a destination: give a scheme and a host, such as network:https://example.org")


def is_local(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return not ip.is_global or ip.is_multicast or any(ip in prefix for prefix in _WRAPS_IPV4)


def is_plainly_local(destination: str) -> bool:
    """Whether a person who reads it knows that it is on this device or its network."""
    host = urlsplit(destination).hostname or ""
    try:
        return is_local(host)
    except ValueError:
        return host == "localhost"
