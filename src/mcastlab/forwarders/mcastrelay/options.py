"""mcastrelay's options, and which of them go together."""

from collections.abc import Mapping

from mcastlab.errors import Problems
from mcastlab.forwarders.base import AUTH, TUNNEL
from mcastlab.spec.options import Option, OptionValue, Time
from mcastlab.spec.units import show_time

OPTIONS = (
    TUNNEL,
    Option(
        "packing",
        bool,
        default=True,
        help="put several packets in one datagram under load",
        title="Packing",
        words=lambda is_on: "with packing" if is_on else "without packing",
    ),
    AUTH,
    Option(
        "datapath",
        ("user", "kernel"),
        default="user",
        help="kernel: VXLAN copies the packets, without a key or packing",
        title="Data path",
        words=lambda path: "in the kernel" if path == "kernel" else "in user space",
    ),
    Option(
        "recover",
        Time,
        limits=(0.01, 10),
        help="resend what a tunnel lost, for at most this long, such as 250ms; or never",
        title="Time to recover",
        words=lambda time_s: (
            f"recovering for {show_time(time_s)}" if time_s else "without recovery"
        ),
    ),
)


def check_options(given: Mapping[str, OptionValue]) -> dict[str, OptionValue]:
    problems, is_over_tcp = Problems(), given.get("tunnel") == "tcp"
    is_in_kernel = given.get("datapath") == "kernel"
    if given.get("recover") and is_over_tcp:
        problems.add("recover is for tunnels over UDP. TCP resends by itself.")
    for is_asked, lack, option in (
        (given.get("auth"), "encrypt", "auth"),
        (given.get("packing"), "pack", "packing"),
        (given.get("recover"), "resend", "recover"),
        (is_over_tcp, "run over TCP", "tunnel tcp"),
    ):
        if is_asked and is_in_kernel:
            problems.add(
                f"datapath kernel cannot {lack}. Leave out {option}, or use datapath user."
            )
    problems.raise_if_any()
    return {"packing": False, "auth": False, "recover": None} if is_in_kernel else {}
