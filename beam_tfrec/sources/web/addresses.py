"""Keeps a list from the web away from a worker's own network."""

import ipaddress
import socket
from ipaddress import IPv4Address, IPv6Address, IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Azure's own services answer at the first. Older releases of Python take the rest for public.
_ALSO_PRIVATE = [ipaddress.ip_network(network) for network in ("168.63.129.16/32", "192.0.0.0/24")]

AddressInfo = tuple[int, int, int, str, tuple[str, int] | tuple[str, int, int, int]]


class NotPublic(OSError):
    """A link leads to an address that is not on the public internet."""


def is_public(address: str) -> bool:
    """Whether this is a public IP address. A host name, or any other text, is not."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, IPv6Address):
        if (inside := _carried(parsed)) is not None:
            return is_public(str(inside))
        if parsed not in _GLOBAL_UNICAST:
            return False
    is_excepted = any(parsed in network for network in _ALSO_PRIVATE)
    return parsed.is_global and not parsed.is_multicast and not is_excepted


def _carried(address: IPv6Address) -> IPv4Address | None:
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour


def public_socket(info: AddressInfo) -> socket.socket:
    """Called with the very address of each connection, so after any redirect and name lookup."""
    family, kind, protocol, _, address = info
    if not is_public(address[0]):
        raise NotPublic("not a public address")
    return socket.socket(family, kind, protocol)
