"""Which hosts and addresses a list of patterns allows."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")


def allows_host(patterns: Iterable[str], host: str) -> bool:
    """A pattern may have wildcards, as in "*.example.com". One led by "!" denies, and wins."""
    matching = [
        pattern
        for pattern in patterns
        if fnmatchcase(_canonical(host), _canonical(pattern.removeprefix("!")))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def allows_address(patterns: Iterable[str], address: str) -> bool:
    """Whether an allowed name may lead here. No wildcard opens a private address."""
    listed, ip = set(map(_canonical, patterns)), _unwrapped(ip_address(address))
    if any(entry[:1] == "!" and _canonical(entry[1:]) == str(ip) for entry in listed):
        return False
    if str(ip) in listed or (ip.is_loopback and "localhost" in listed):
        return True
    site_local = isinstance(ip, IPv6Address) and ip.is_site_local
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or site_local)


def _canonical(host: str) -> str:
    try:
        return str(ip_address(host.strip("[]")))
    except ValueError:
        return host.lower().removesuffix(".")


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(ip, IPv4Address):
        return ip
    if ip in _NAT64:
        return IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip
