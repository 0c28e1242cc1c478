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
from mcastlab.errors import InputError, LabError
from mcastlab.forwarders import Forwarder, registry
from mcastlab.forwarders.choice import OSPF_ROUTER
from mcastlab.lab import Lab
from mcastlab.spec.catalog import chain
from mcastlab.system import abilities, environment, privileges, programs

_GUEST_STANDS_IN = "Nothing, if the guest works; else boot a distribution kernel, which has"
# What a missing ability costs, besides the forwarders that always need it.
_OTHER_EFFECTS = {
    "tap": "No overlay mode and no mcastwire on this kernel.",
    "vxlan": "--datapath kernel boots a guest.",
    "multicast_routing_ipv6": "For IPv6 groups:",
    "netem": "mcastwire impairs links in user space. --impairer netem boots a guest.",
    "nftables": "Native mode has no substitute here.",
    "nftables_egress": "--datapath kernel boots a guest.",
}
# Installing this package would remove others that forwarders need, so only its own check names it.
_CONFLICTING_PACKAGE = "pimd"
# The status of a program whose libraries are missing.
_NOT_STARTED = 127
_GUEST_TRIAL = (
    "from mcastlab.system.abilities import lack; import sys; "
    "sys.exit(next(filter(None, map(lack, ['multicast_routing', 'pim', 'netem'])), None))"
)


@dataclass(frozen=True)
class _Check:
    name: str
    # Returns what it found, or raises.
    attempt: Callable[[], object]
    # What follows if it fails, and how to mend that.
    consequence: str
    remedy: str


@dataclass(frozen=True)
class _Outcome:
    name: str
    ok: bool
    detail: str
    consequence: str | None
    remedy: str | None


class _ErrorWithRemedy(LabError):
    """A failure whose remedy is not the check's usual one."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


@contextmanager
def _last_sentence_as_remedy() -> Iterator[None]:
    """Splits an error whose last sentence says how to mend it into cause and remedy."""
    try:
        yield
    except LabError as error:
        cause, _, remedy = str(error).rpartition(". ")
        if cause:
            raise _ErrorWithRemedy(cause, remedy) from error
        raise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def _try_ability(name: str) -> str:
    try:
        reason = abilities.obstacle(name)
    except LabError as error:
        raise _ErrorWithRemedy("not tried", "See namespaces, above.") from error
    if reason and reason == privileges.closed_tun():
        with _last_sentence_as_remedy():
            raise LabError(reason)
    if abilities.is_kept_for_root(name):
        raise _ErrorWithRemedy("this kernel allows it only with root", "Run the lab with sudo.")
    if reason:
        raise LabError(reason)
    return "works"


def _try_forwarder(name: str) -> str:
    """Starts each of a forwarder's programs, and returns their versions."""
    forwarder = registry.shipped().get(name) or registry.find(name, "overlay")
    with _last_sentence_as_remedy():
        programs.require(forwarder.programs, forwarder.packages)
    versions = []
    for program in forwarder.programs:
        done = programs.run(
            forwarder.version_command(program), timeout_s=environment.VERSION_TIMEOUT_S
        )
        if done.returncode == _NOT_STARTED or (done.returncode and program == programs.FRR):
            raise LabError(done.stderr.strip())
        versions.append(
            f"{program} {environment.version_in(done.stdout + done.stderr) or 'starts'}"
        )
    return ", ".join(versions) or "needs no program"


def _try_lab() -> str:
    if programs.missing_packages(PROGRAMS):
        _try_packages(_needed_packages)
    with _last_sentence_as_remedy():
        check_machine()
    with Lab(chain(1), "unicast", announce=lambda message: None):
        return "a packet crossed a router that Mininet built"


def _try_root() -> str:
    if substitute := selection.substitute_for_root():
        raise LabError(substitute.message)
    return "labs run as root"


def _try_docker() -> str:
    with _last_sentence_as_remedy():
        engine.require_root()
    return f"engine {engine.version()} answers"


def _try_guest() -> str:
    with _last_sentence_as_remedy():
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
    """Returns the packages that usual labs lack, with their captures, iperf3 and ping."""
    return programs.missing_packages([*PROGRAMS, "nft", "tcpdump", "iperf3", "ping"])


def _further_packages() -> list[str]:
    """Returns the packages that other forwarders, containers and the guest lack."""
    packages = image.missing_packages()
    for forwarder in registry.forwarders().values():
        packages += programs.missing_packages(forwarder.programs, forwarder.packages)
    try:
        _try_forwarder(OSPF_ROUTER)
    except (LabError, OSError, subprocess.SubprocessError):
        packages.append("frr")
    if not programs.find("docker") and privileges.has_root():
        packages += ["docker.io", *programs.missing_packages(["mmdebstrap"])]
    return [package for package in packages if package != _CONFLICTING_PACKAGE]


def _try_packages(*lists: Callable[[], list[str]]) -> str:
    if absent := sorted({package for listed in lists for package in listed()}):
        raise _ErrorWithRemedy(f"missing: {', '.join(absent)}", programs.install_command(absent))
    return "installed"


def _fallback(forwarder: Forwarder, ability: str) -> str:
    if isinstance(substitute := forwarder.substitute, Forwarder):
        substitute = None if ability in substitute.needs else substitute.title
    if substitute:
        return f"{substitute} is the substitute for {forwarder.name}."
    return f"{forwarder.name} boots a guest."


def _ability_check(name: str) -> _Check:
    ability, forwarders = abilities.ABILITIES[name], registry.forwarders().values()
    fallbacks = [
        _fallback(user, name) for user in forwarders if name in (*user.needs, *user.needs_for_ipv6)
    ]
    effects = " ".join([_OTHER_EFFECTS.get(name, ""), *fallbacks]).strip()
    remedy = ability.remedy or f"{_GUEST_STANDS_IN} {ability.kernel_option}."
    return _Check(name, partial(_try_ability, name), effects, remedy)


def _checks() -> Iterator[_Check]:
    setup = "Run scripts/setup."
    yield _Check(
        "namespaces", _try_lab, "No lab can run.", f"{setup} In a container, use --privileged."
    )
    yield from (_ability_check(name) for name in abilities.ABILITIES if name != "namespaces")
    for name in sorted({*registry.shipped(), *registry.entry_points()}):
        yield _Check(f"forwarder {name}", partial(_try_forwarder, name), "It cannot run.", setup)
    yield _Check(
        "frr",
        partial(_try_forwarder, OSPF_ROUTER),
        "No --routing ospf.",
        "Run scripts/setup, or install frr.",
    )
    yield _Check(
        "docker",
        _try_docker,
        "No --runtime docker, and no node with an image.",
        "Install docker.io and start its engine.",
    )
    yield _Check("guest", _try_guest, "Only what the host's kernel has can run.", setup)
    yield _Check(
        "root",
        _try_root,
        "The highest rates may give trials that are not valid, and that say so.",
        "Nothing, for most labs; else run the lab with sudo.",
    )
    yield _Check(
        "all_packages",
        partial(_try_packages, _needed_packages, _further_packages),
        "Not every forwarder, runtime and kernel can run. Installed, some of these start a service.",
        setup,
    )
    yield _Check(
        "packages",
        partial(_try_packages, _needed_packages),
        "Labs, or their captures and iperf3 tests, cannot run.",
        setup,
    )


def _outcome(check: _Check) -> _Outcome:
    try:
        return _Outcome(check.name, True, str(check.attempt()), None, None)
    except (LabError, InputError, OSError, subprocess.SubprocessError) as error:
        remedy = error.remedy if isinstance(error, _ErrorWithRemedy) else check.remedy
        return _Outcome(check.name, False, str(error), check.consequence, remedy)


def execute(arguments: argparse.Namespace) -> int:
    outcomes = []
    for outcome in map(_outcome, _checks()):
        outcomes.append(outcome)
        if not arguments.json:
            print(f"{'yes' if outcome.ok else 'NO':4}{outcome.name:23} {outcome.detail}")
            if not outcome.ok:
                print(f"{'':28}So: {outcome.consequence}\n{'':28}To mend: {outcome.remedy}")
            sys.stdout.flush()
    if arguments.json:
        print(json.dumps({"checks": [asdict(outcome) for outcome in outcomes]}, indent=1))
    return 0 if outcomes[0].ok else COULD_NOT_RUN
