"""mcastperf inspect on a stream inside each kind of tag and tunnel. tshark must read the same."""

import json
import struct
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest
from helpers import BIN

NUMBERS = [number for number in range(60) if number not in (10, 30, 31)]
ENDS = "from 192.0.2.1 to 192.0.2.2"
IPV4, MPLS, ETHERNET = 0x0800, 0x8847, 0x6558


def ipv4(protocol, body, ends=("192.0.2.1", "192.0.2.2"), number=0, fragment=0):
    header = struct.pack("!BxHHHBBxx", 0x45, 20 + len(body), number, fragment, 9, protocol)
    return header + b"".join(ip_address(each).packed for each in ends) + body


def udp(port, body):
    return struct.pack("!HHHxx", 50_000, port, 8 + len(body)) + body


def ethernet(kind, body):
    return bytes.fromhex("01005e010101 020000000001") + struct.pack("!H", kind) + body


def stream(number, port=5000):
    rtp = struct.pack("!BBHII", 0x80, 0, number, 160 * number, 1) + bytes(160)
    return ipv4(17, udp(port, rtp), ("10.0.0.1", "239.1.1.1"), number)


def frame(number, port=5000):
    return ethernet(IPV4, stream(number, port))


def tag(vlan, kind):
    return struct.pack("!HH", vlan, kind)


def labels(*numbers):
    *outer, last = (number << 12 | 9 for number in numbers)
    return struct.pack(f"!{len(numbers)}I", *outer, last | 0x100)


def in_ip(protocol, body, **header):
    return ethernet(IPV4, ipv4(protocol, body, **header))


def gre(kind, body, flags=0, *fields):
    return struct.pack(f"!HH{len(fields)}I", flags, kind, *fields) + body


def erspan_2(sequence, body):
    return gre(0x88BE, struct.pack("!HHI", 0x1000 | 20, 5, 3) + body, 0x1000, sequence)


def erspan_3(sequence, flags, body):
    return gre(0x22EB, struct.pack("!HHIHH", 0x2000, 5, 0, 0, flags) + body, 0x1000, sequence)


def vxlan(body, port=4789):
    return udp(port, struct.pack("!II", 0x08 << 24, 42 << 8) + body)


def pppoe(body):
    return struct.pack("!BBHHH", 0x11, 0, 7, len(body) + 2, 0x21) + body


def in_ipv6(body):
    ends = ip_address("2001:db8::1").packed + ip_address("2001:db8::2").packed
    return ethernet(0x86DD, struct.pack("!IHBB", 6 << 28, len(body), 17, 9) + ends + body)


def in_fragments(body, number):
    more, cut = 0x2000, 96
    first = in_ip(47, body[:cut], number=number, fragment=more)
    return [first, in_ip(47, body[cut:], number=number, fragment=cut // 8)]


def place(number):
    return NUMBERS.index(number)


# What `via` must be, and the frames for a packet's number and port.
WRAPPINGS = [
    (
        ["VLAN 1", "VLAN 2", "VLAN 3", "VLAN 4"],
        lambda *packet: ethernet(
            0x88A8,
            tag(1, 0x9100) + tag(2, 0x8100) + tag(3, 0x8100) + tag(4, IPV4) + stream(*packet),
        ),
    ),
    (
        ["VLAN 7", "PPPoE session 7"],
        lambda *packet: ethernet(0x8100, tag(7, 0x8864) + pppoe(stream(*packet))),
    ),
    (
        ["MPLS label 16", "MPLS label 17"],
        lambda *packet: ethernet(MPLS, labels(16, 7, 900 + packet[0], 17) + stream(*packet)),
    ),
    (["MPLS label 18"], lambda *packet: ethernet(0x8848, labels(18) + bytes(4) + frame(*packet))),
    (["MPLS label 19"], lambda *packet: ethernet(MPLS, labels(19) + frame(*packet))),
    (["I-SID 9"], lambda *packet: ethernet(0x88E7, struct.pack("!I", 9) + frame(*packet))),
    ([], lambda *packet: ethernet(208, bytes.fromhex("aaaa03 000000 0800") + stream(*packet))),
    ([f"IP in IP {ENDS}"], lambda *packet: in_ip(4, stream(*packet))),
    ([f"GRE key 6 {ENDS}"], lambda *packet: in_ip(47, gre(IPV4, stream(*packet), 0xA000, 0, 6))),
    ([f"GRE {ENDS}"], lambda *packet: in_ip(47, gre(ETHERNET, frame(*packet)))),
    ([f"ERSPAN {ENDS}"], lambda *packet: in_fragments(gre(0x88BE, frame(*packet)), packet[0])),
    (
        [f"ERSPAN session 5 VLAN 20 port 3 {ENDS}"],
        lambda *packet: in_ip(47, erspan_2(place(packet[0]), frame(*packet))),
    ),
    (
        [f"ERSPAN session 5 egress {ENDS}"],
        lambda *packet: in_ip(47, erspan_3(place(packet[0]), 0x9, bytes(8) + frame(*packet))),
    ),
    ([f"VXLAN 42 {ENDS}"], lambda *packet: in_ip(17, vxlan(frame(*packet), 8472))),
    (
        ["VXLAN 42 from 2001:db8::1 to 2001:db8::2"],
        lambda *packet: in_ipv6(vxlan(frame(*packet))),
    ),
    (
        [f"Geneve 43 {ENDS}"],
        lambda *packet: in_ip(
            17, udp(6081, struct.pack("!BxHI4x", 1, ETHERNET, 43 << 8) + frame(*packet))
        ),
    ),
    ([f"PIM register {ENDS}"], lambda *packet: in_ip(103, b"\x21" + bytes(7) + stream(*packet))),
]


def write(frames):
    """Takes frames or lists of them, and puts them a millisecond apart."""
    records = [struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65_535, 1)]
    for time_ms, each in enumerate(frames):
        for part in each if isinstance(each, list) else [each]:
            time = divmod(1000 * time_ms, 10**6)
            records += [struct.pack("<4I", *time, len(part), len(part)), part]
    Path("a.pcap").write_bytes(b"".join(records))


def inspect(*options):
    argv = [BIN / "mcastperf", "inspect", "a.pcap", "--json", *options]
    return json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)


def test_each_wrapping_is_read_as_tshark_reads_it():
    ports = range(5000, 5000 + len(WRAPPINGS))
    wraps = list(zip(ports, (wrap for _, wrap in WRAPPINGS), strict=True))
    write(wrap(number, port) for number in NUMBERS for port, wrap in wraps)
    decoding = [f"-dudp.port=={ports[0]}-{ports[-1]},rtp", "-dudp.port==8472,vxlan"]
    decoding += ["-dmpls.label==18,pwethcw", "-dmpls.label==19,pwethnocw"]
    fields = ["-Yrtp", "-Tfields", "-Eoccurrence=l", "-eudp.dstport", "-ertp.seq"]
    argv = ["tshark", "-nr", "a.pcap", *decoding, *fields]
    rows = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
    assert rows == [f"{port}\t{number}" for number in NUMBERS for port in ports]
    found = inspect()
    flows = {flow["destination"]: flow for flow in found["flows"]}
    assert (len(found["flows"]), found["warnings"]) == (len(ports), [])
    for port, (via, _) in zip(ports, WRAPPINGS, strict=True):
        flow = flows[f"239.1.1.1:{port}"]
        assert (flow["via"], flow["packets"], flow["rtp"]["lost"]) == (via, len(NUMBERS), 3)


def test_copies_in_different_wrappings_are_no_duplicates():
    write(wrap(number, 5000) for number in NUMBERS for _, wrap in WRAPPINGS)
    counts = [(flow["rtp"]["lost"], flow["rtp"]["duplicates"]) for flow in inspect()["flows"]]
    assert counts == [(3, 0)] * len(WRAPPINGS)


def test_a_tunnel_that_is_asked_for_by_its_address_stays_shut():
    write(in_ip(17, vxlan(frame(number))) for number in NUMBERS)
    (flow,) = inspect("--destination", "192.0.2.2:4789")["flows"]
    assert (flow["via"], flow["packets"], flow["rtp"]) == ([], len(NUMBERS), None)


@pytest.mark.parametrize(
    ("frames", "code", "words"),
    [
        ([in_ip(50, stream(0))] * 3, "encapsulation", "3 in IP protocol 50"),
        ([ethernet(0x22F3, frame(0))] * 3, "encapsulation", "3 in EtherType 0x22f3"),
        ([ethernet(0x88E5, b"\x2c" + bytes(99))] * 3, "encapsulation", "3 in encrypted MACsec"),
        ([ethernet(MPLS, labels(16) + b"\x10" * 99)] * 3, "encapsulation", "3 in MPLS with"),
        ([in_ip(17, vxlan(frame(0)[:20]))] * 3, "headers", "3 packets"),
        (
            [in_ip(47, erspan_2(each, frame(each))) for each in (1, 2, 6)],
            "mirror_drops",
            "3 frames",
        ),
    ],
)
def test_what_is_left_out_is_counted(frames, code, words):
    arp, tcp = ethernet(0x0806, bytes(28)), in_ip(6, bytes(20))
    write([*frames, arp, tcp])
    (warning,) = inspect()["warnings"]
    assert (warning["code"], words in warning["message"]) == (code, True), warning
