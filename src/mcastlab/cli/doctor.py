"""mcastlab doctor"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial

from mcastlab.backends import selection
from mcastlab.backends.emulator.backend import PROGRAMS, check_machine
from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.guest import image
from mcastlab.backends.guest.machine import boot
from mcastlab.cli import COULD_NOT_RUN
from mcastlab.errors import LabError
from mcastlab.lab import Lab
from mcastlab.spec.catalog import chain
from mcastlab.system import abilities, privileges, programs

_GUEST_STANDS_IN = "Nothing, if the guest works; else boot a distribution kernel, which has"
_GUEST_TRIAL = (
    "from mcastlab.system.abilities import lack; import sys; "
    "sys.exit(next(filter(None, map(lack, ['multicast_routing', 'pim', 'netem'])), None))"
)


@dataclass(frozen=True)
class Verdict:
    name: str
    ok: bool
    detail: str
    consequence: str | None
    remedy: str | None


class _Explained(LabError):
    """A failure whose remedy is not the check's usual one."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


@contextmanager
def _in_its_own_words() -> Iterator[None]:
    """For errors whose last sentence is their remedy."""
    try:
        yield
    except LabError as error:
        cause, _, remedy = str(error).rpartition(". ")
        if cause:
            raise _Explained(cause, remedy) from error
        raise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def _try_ability(name: str, *needed_programs: str) -> str:
    try:
        reason = abilities.obstacle(name)
    except LabError as error:
        raise _Explained("not tried", "See namespaces, above.") from error
    if reason and reason == privileges.closed_tun():
        with _in_its_own_words():
            raise LabError(reason)
    if abilities.is_kept_for_root(name):
        raise _Explained("this kernel allows it only with root", "Run the lab with sudo.")
    if reason:
        raise LabError(reason)
    programs.require(needed_programs)
    return "works"


def _try_lab() -> str:
    if programs.missing_packages(PROGRAMS):
        _try_packages(_needed_packages)
    with _in_its_own_words():
        check_machine()
    with Lab(chain(1), "unicast", announce=lambda message: None):
        return "a packet crossed a router that Mininet built"


def _try_root() -> str:
    if substitute := selection.substitute_for_root():
        raise LabError(substitute.message)
    return "labs run as root"


def _try_frr() -> str:
    programs.require([programs.FRR])
    argv = [programs.FRR, "--version"]
    done = subprocess.run(
        argv, capture_output=True, text=True, timeout=30, env=programs.environment()
    )
    if done.returncode:
        raise LabError(done.stderr.strip())
    return f"{done.stdout.splitlines()[0]} starts"


def _try_docker() -> str:
    with _in_its_own_words():
        engine.require_root()
    return f"engine {engine.version()} answers"


def _try_guest() -> str:
    with _in_its_own_words():
        image.find_kernel()
        abilities.obstacle("namespaces")
    with boot(None, lambda message: None) as guest, redirect_stdout(sys.stderr):
        if guest.run([sys.executable, "-P", "-c", _GUEST_TRIAL], stdin=False):
            raise LabError(
                f"Linux {guest.kernel.version} boots, but lacks multicast routing, PIM or netem"
            )
    speed = (
        "with KVM"
        if guest.kind == "kvm"
        else "on an emulated CPU: good for counts, not for timings"
    )
    return f"Linux {guest.kernel.version} boots {speed}"


def _needed_packages() -> list[str]:
    """For every mode, with captures, iperf3 and the prompt's ping."""
    return programs.missing_packages([*PROGRAMS, "nft", "tcpdump", "iperf3", "ping"])


def _further_packages() -> list[str]:
    """For other forwarders, containers and the guest."""
    # pimd's package conflicts with both smcroute's and FRR's, so only its own check names it.
    packages = [*programs.missing_packages(["smcrouted", "tincd"]), *image.missing_packages()]
    try:
        _try_frr()
    except (LabError, OSError, subprocess.SubprocessError):
        packages.append("frr")
    if not programs.find("docker") and privileges.has_root():
        packages += ["docker.io", *programs.missing_packages(["mmdebstrap"])]
    return packages


def _try_packages(*lists: Callable[[], list[str]]) -> str:
    if absent := sorted({package for listed in lists for package in listed()}):
        raise _Explained(f"missing: {', '.join(absent)}", programs.install_command(absent))
    return "installed"


# Name, attempt, what follows if it fails, and how to mend that.
_CHECKS: list[tuple[str, Callable[[], str], str, str]] = [
    (
        "namespaces",
        _try_lab,
        "No lab can run.",
        "Run scripts/setup. In a container, use --privileged.",
    ),
    (
        "tap",
        partial(_try_ability, "tap"),
        "No overlay mode, and no mcastwire.",
        "modprobe tun; give a container /dev/net/tun.",
    ),
    (
        "vxlan",
        partial(_try_ability, "vxlan"),
        "--datapath kernel boots a guest.",
        "modprobe vxlan.",
    ),
    (
        "multicast_routing",
        partial(_try_ability, "multicast_routing", "smcrouted"),
        "Native mode uses nftables as the substitute. --router smcroute boots a guest.",
        f"{_GUEST_STANDS_IN} CONFIG_IP_MROUTE.",
    ),
    (
        "multicast_routing_ipv6",
        partial(_try_ability, "multicast_routing_ipv6", "smcrouted"),
        "The same holds for IPv6 groups.",
        f"{_GUEST_STANDS_IN} CONFIG_IPV6_MROUTE.",
    ),
    (
        "pim",
        partial(_try_ability, "pim", "pimd"),
        "--router pimd boots a guest.",
        f"{_GUEST_STANDS_IN} CONFIG_IP_PIMSM_V2.",
    ),
    (
        "netem",
        partial(_try_ability, "netem"),
        "mcastwire impairs links in user space. --impairer netem boots a guest.",
        "modprobe sch_netem, which some distributions keep in a package of extra modules.",
    ),
    (
        "nftables",
        partial(_try_ability, "nftables"),
        "Native mode has no substitute for smcroute.",
        "Install nftables, and modprobe nft_dup_ipv4.",
    ),
    (
        "nftables_egress",
        partial(_try_ability, "nftables_egress"),
        "--datapath kernel boots a guest.",
        f"{_GUEST_STANDS_IN} CONFIG_NETFILTER_EGRESS, from Linux 5.16 on.",
    ),
    (
        "frr",
        _try_frr,
        "No --routing ospf, and no --router frr.",
        "Run scripts/setup, or install frr.",
    ),
    (
        "docker",
        _try_docker,
        "No --runtime docker, and no node with an image.",
        "Install docker.io and start its engine.",
    ),
    ("guest", _try_guest, "Only what the host's kernel has can run.", "Run scripts/setup."),
    (
        "root",
        _try_root,
        "The highest rates may give trials that are not valid, and that say so.",
        "Nothing, for most labs; else run the lab with sudo.",
    ),
    (
        "all_packages",
        partial(_try_packages, _needed_packages, _further_packages),
        "Not every forwarder, runtime and kernel can run. Installed, some of these start a service.",
        "Run scripts/setup.",
    ),
    (
        "packages",
        partial(_try_packages, _needed_packages),
        "Labs, or their captures and iperf3 tests, cannot run.",
        "Run scripts/setup.",
    ),
]


def _verdicts() -> Iterator[Verdict]:
    for name, attempt, consequence, remedy in _CHECKS:
        try:
            yield Verdict(name, True, attempt(), None, None)
        except _Explained as error:
            yield Verdict(name, False, str(error), consequence, error.remedy)
        except (LabError, OSError, subprocess.SubprocessError) as error:
            yield Verdict(name, False, str(error), consequence, remedy)


def execute(arguments: argparse.Namespace) -> int:
    verdicts = []
    for verdict in _verdicts():
        verdicts.append(verdict)
        if not arguments.json:
            print(f"{'yes' if verdict.ok else 'NO':4}{verdict.name:24}{verdict.detail}", flush=True)
            if not verdict.ok:
                print(
                    f"{'':28}So: {verdict.consequence}\n{'':28}To mend: {verdict.remedy}",
                    flush=True,
                )
    if arguments.json:
        print(json.dumps({"checks": [asdict(verdict) for verdict in verdicts]}, indent=1))
    return 0 if verdicts[0].ok else COULD_NOT_RUN
