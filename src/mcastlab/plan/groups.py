"""Checks multicast groups, and ranges of them."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_address, ip_network
from typing import Any

from mcastlab.errors import InputError, Problems

_LINK_LOCAL = IPv4Network("224.0.0.0/24")


def check_group(text: object) -> str:
    try:
        group = ip_address(str(text).strip())
    except ValueError:
        raise InputError(f"group {text!r} is not an IP address.") from None
    if not group.is_multicast or "%" in str(group):
        raise InputError(
            f"group {group} is not multicast: use 224.0.1.0 to 239.255.255.255, or ff0e::/16."
        )
    if group in _LINK_LOCAL or (group.version == 6 and group.packed[1] & 0xF <= 2):
        raise InputError(f"group {group} is link-local, and no router forwards it.")
    return str(group)


def _check_range(text: str) -> list[Any]:
    """Returns the parts of a range that routers can forward."""
    try:
        groups = ip_network(text.strip())
    except ValueError as error:
        raise InputError(
            f"{text!r} is no range of groups, such as 239.1.0.0/16: {error}."
        ) from None
    if not groups.is_multicast:
        raise InputError(f"the range {groups} is not within 224.0.0.0/4 or ff00::/8.")
    if isinstance(groups, IPv6Network) and groups.prefixlen < 16:
        raise InputError(f"the range {groups} must keep to one scope, as ff0e::/16 does.")
    if isinstance(groups, IPv4Network) and groups.prefixlen < 24 and groups.overlaps(_LINK_LOCAL):
        return sorted(groups.address_exclude(_LINK_LOCAL))
    check_group(groups[0])
    return [groups]


def check_groups(groups: Iterable[object], problems: Problems) -> tuple[list[str], list[str]]:
    """Returns the single groups, with one that stands for each range, and the ranges."""
    single, ranges, listed = [], [], list(groups)
    for group in listed:
        with problems.catching():
            if "/" not in str(group):
                single.append(check_group(group))
            else:
                parts = _check_range(str(group))
                single.append(str(parts[0][min(1, parts[0].num_addresses - 1)]))
                ranges += [part for part in parts if part.num_addresses > 1]
    if not listed:
        problems.add("there is no group.")
    families = ([part for part in ranges if part.version == version] for version in (4, 6))
    merged = [str(part) for family in families for part in collapse_addresses(family)]
    return list(dict.fromkeys(single)), merged
