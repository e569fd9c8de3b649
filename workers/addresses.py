"""Which addresses a webhook may reach."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from store.settings import Network

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Special ranges that some versions of Python call global: protocol assignments, and 6to4 with its relays.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2002::/16")))


class AddressRefused(Exception):
    pass


def resolve(host: str, port: int) -> list[Address]:
    """Raises OSError for a name that has no address."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(f"{host} is not a valid host name") from None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


def permitted(host: str, addresses: Sequence[Address], allowed: Sequence[Network]) -> list[Address]:
    """Those of a host's addresses that may be connected to. Raises AddressRefused if there is none."""
    usable = [address for address in addresses if _is_permitted(address, allowed)]
    if not usable:
        raise AddressRefused(
            f"{host} has no public address ({', '.join(map(str, addresses))}). "
            "To reach it, add its network to WEIGHBRIDGE_WEBHOOK_ALLOW."
        )
    return usable


def _is_permitted(address: Address, allowed: Sequence[Network]) -> bool:
    # Both forms lead to the IPv4 address in their last 32 bits.
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return any(address in network for network in allowed) or _is_public(address)


def _is_public(address: Address) -> bool:
    return (
        address.is_global
        and not address.is_multicast
        and (address.version == 4 or address in _GLOBAL_UNICAST)
        and not any(address in network for network in _SPECIAL)
    )
