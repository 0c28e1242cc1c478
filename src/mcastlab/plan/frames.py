"""How IP cuts a packet into frames."""

import math

ETHERNET = 14


def fragments(ip_payload: int, header: int, mtu: int) -> list[int]:
    """The lengths of the frames that carry an IP packet."""
    if header + ip_payload <= mtu:
        return [ETHERNET + header + ip_payload]
    header += 8 if header > 20 else 0
    room = (mtu - header) // 8 * 8
    count = math.ceil(ip_payload / room)
    return [ETHERNET + header + min(room, ip_payload - number * room) for number in range(count)]
