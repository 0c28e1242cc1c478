"""The commands that make up a test between a client and servers."""

from dataclasses import dataclass
from pathlib import Path

from mcastlab.backends.node import NodeHandle
from mcastlab.measure.stream.commands import SPIN
from mcastlab.plan.model import is_ipv6
from mcastlab.spec import iperf3_options
from mcastlab.spec.limits import MAX_COUNT, MAX_TRIAL_S, MAX_TTL
from mcastlab.spec.pair_test import PairTest

SERVER_PORT, IPERF3_PORT, WEB_PORT = 7703, 7704, 7705
# In the lab, the user is the only client.
_NO_LIMITS = (
    f"--max-duration={MAX_TRIAL_S}s --max-packets={MAX_COUNT} --max-rate=1000gbit "
    "--max-groups=8192 --max-sessions=1000 --max-connections=1000000"
)
# After this long, mcastperf takes a packet for lost.
_USUAL_WAIT_S, _LONGEST_WAIT_S = {"udp": 2.0, "rtt": 1.0}, 3600.0
_FILES = {
    "tcp": {"--status-file": "status.csv", "--connection-file": "connections.csv"},
    "udp": {"--records": "records.csv.gz"},
    "stream": {
        "--status-file": "status.csv",
        "--connection-file": "connections.csv",
        "--jitter-file": "jitter.csv.gz",
    },
}


@dataclass(frozen=True)
class Commands:
    client: list[str]
    # For each server, which is ready once it listens on the port.
    server: list[str] | None
    port: int


def commands(
    test: PairTest,
    server: NodeHandle,
    addresses: list[str],
    file_prefix: Path | None,
    *,
    hold_s: float = 0,
    iperf3_port: int = IPERF3_PORT,
) -> Commands:
    """Returns the commands of a test, whose first server is `server`.

    `hold_s` is the longest that the links can hold a packet back, there and back.
    """
    first = addresses[0]
    if test.kind == "iperf3":
        flags = iperf3_options.parse(test.options)
        both = ["iperf3", "--json", f"--port={iperf3_port}"]
        both += [f"--interval={flags.pop('interval', 1)}"]
        client = [*both, f"--client={first}", "--get-server-output", "--connect-timeout=20000"]
        return Commands(
            [*client, *iperf3_options.arguments(flags)],
            [*both, "--server", f"--bind={first}"],
            iperf3_port,
        )
    if test.kind == "http":
        page, options = test.page()
        url = (
            f"http://{f'[{first}]' if is_ipv6(first) else first}:{page.port or WEB_PORT}{page.path}"
        )
        web_server = server.python_command(Path(__file__).with_name("web_server.py"))
        web_server += [first, str(WEB_PORT), str(page.size)]
        return Commands(
            ["mcastperf", "http", url, "--json", *options],
            None if page.port else web_server,
            WEB_PORT,
        )
    defaults = {}
    if test.kind == "udp":
        defaults = {"--ttl": f"={MAX_TTL}", "--queue-is-link": "", "--spin": f"={SPIN}"}
    if test.kind in _USUAL_WAIT_S:
        defaults["--wait"] = f"={min(_USUAL_WAIT_S[test.kind] + hold_s, _LONGEST_WAIT_S):.6f}s"
    if file_prefix:
        defaults |= {
            flag: f"={file_prefix}{name}" for flag, name in _FILES.get(test.kind, {}).items()
        }
    options = [
        *test.options,
        *(flag + value for flag, value in defaults.items() if not test.has(flag)),
    ]
    client = ["mcastperf", test.kind, *addresses, "--json", f"--port={SERVER_PORT}", *options]
    return Commands(
        client, ["mcastperf", "server", f"--port={SERVER_PORT}", *_NO_LIMITS.split()], SERVER_PORT
    )
