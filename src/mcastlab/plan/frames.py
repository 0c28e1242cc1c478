"""How IP and TCP cut a packet into frames."""

# The lengths of headers.
ETHERNET, IPV4, UDP, VXLAN = 14, 20, 8, 8


def pieces(payload: int, headers: int, room: int) -> list[int]:
    """Returns the lengths of the frames that each carry `headers` and up to `room` of a payload."""
    return [ETHERNET + headers + min(room, payload - done) for done in range(0, payload, room)]


def fragments(ip_payload: int, header: int, mtu: int) -> list[int]:
    """Returns the lengths of the frames that carry an IP packet."""
    if header + ip_payload <= mtu:
        return [ETHERNET + header + ip_payload]
    # IPv6 adds a header to each fragment.
    header += 8 if header > IPV4 else 0
    return pieces(ip_payload, header, room=(mtu - header) // 8 * 8)
