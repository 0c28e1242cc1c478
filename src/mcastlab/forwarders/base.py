"""What a forwarder declares."""

import json
import math
import posixpath
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import PurePosixPath
from typing import Any, Protocol, get_args

from mcastlab.errors import InputError, LabError, choose, running_users_code
from mcastlab.plan.crossings import Journey
from mcastlab.plan.model import Node, Plan, Tunnels
from mcastlab.spec.modes import MODES, Mode, Shape
from mcastlab.spec.options import Option, OptionValue, check_identifier
from mcastlab.spec.units import plain
from mcastlab.spec.variant import RESERVED_NAMES

# Each node has a /run of its own.
CONFIG_FOLDER = "/run/mcastlab"
KEY_FILE = f"{CONFIG_FOLDER}/key"
# Users' files may lie below these, so they stay the host's.
SHARED_IN_RUN = ("media", "user")

# The size of mcastrelay's socket buffers, which the other overlays get too.
SOCKET_BYTES = 4 << 20

# Options that several overlays have.
TUNNEL = Option(
    "tunnel",
    ("udp", "tcp"),
    default="udp",
    help="what tunnels run over",
    title="Tunnel",
    words=lambda protocol: f"over {protocol.upper()}",
)
AUTH = Option(
    "auth",
    bool,
    default=True,
    help="use a key, which makes captures unreadable",
    title="Key",
    words=lambda is_on: "with a key" if is_on else "without a key",
)


def is_in_own_run(path: str) -> bool:
    parts = posixpath.normpath(path).split("/")
    return parts[:2] == ["", "run"] and len(parts) > 2 and parts[2] not in SHARED_IN_RUN


def check_private(path: str, folders: Sequence[str] = ()) -> None:
    """Refuses a path at which a node with those private folders would write to the host's files."""
    normal = PurePosixPath(posixpath.normpath(path))
    if not (
        is_in_own_run(path) or any(PurePosixPath(folder) in normal.parents for folder in folders)
    ):
        raise InputError(
            f"a forwarder's file {path} would be the host's, because only /run is a node's own. "
            f"Put it below {CONFIG_FOLDER}, or below one of a Service's folders."
        )


def _make_words(*commands: list[str]) -> None:
    """Turns the numbers and paths in the commands into text, in place."""
    for command in commands:
        if not isinstance(command, list):
            raise InputError(f"a forwarder's command must be a list of words, not {command!r}.")
        command[:] = map(str, command)


@dataclass(frozen=True)
class ServiceDaemon:
    """A program that stays in the foreground. If it ends, the run fails."""

    argv: list[str]
    # A command that succeeds once it is ready. The next daemon starts only then.
    ready: list[str] | None = None
    ready_within_s: float = 30.0
    # Commands that run once it is ready. One that fails, fails the run.
    then: list[list[str]] = field(default_factory=list)
    # What logs and results call it, if not by its program.
    name: str | None = None
    # Whether the event `kill` ends it. List the daemons that `kill` spares first.
    forwards: bool = True
    # The UDP buffers that it asks for. The lab takes them past the kernel's limit, as mcastrelay does.
    socket_bytes: int | None = None

    def __post_init__(self) -> None:
        if not self.argv:
            raise InputError("a daemon's command is empty.")
        _make_words(self.argv, self.ready or [], *self.then)


@dataclass(frozen=True)
class Service:
    """What one node runs, made in this order."""

    # The node gets each as an empty folder of its own. One outside /run must exist on the machine.
    folders: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    # Whether the node gets the run's secret as KEY_FILE. It is in no plan and no log.
    needs_key: bool = False
    commands: list[list[str]] = field(default_factory=list)
    daemons: list[ServiceDaemon] = field(default_factory=list)
    # Without a daemon: what stands for its death.
    undo: list[list[str]] = field(default_factory=list)
    # What a restart runs before the daemons. By default that is `commands` if there is an `undo`.
    redo: list[list[str]] = field(default_factory=list)
    # A command that succeeds once the node has reached its peers. The first probe waits for that.
    connected: list[str] | None = None

    def __post_init__(self) -> None:
        for folder in self.folders:
            is_plain = posixpath.normpath(folder) == folder and folder.isprintable()
            if not (is_plain and folder.startswith("/") and folder.strip("/").count("/")):
                raise InputError(
                    f"a service's folder must be a whole path such as /etc/frr, not {folder!r}."
                )
        for path, text in self.files.items():
            check_private(path, self.folders)
            if not isinstance(text, str):
                raise InputError(f"a forwarder's file {path} must be given as text.")
        if not all(isinstance(daemon, ServiceDaemon) for daemon in self.daemons):
            raise InputError("each of a service's daemons must be a ServiceDaemon.")
        _make_words(*self.commands, *self.undo, *self.redo, self.connected or [])

    def restart_commands(self) -> list[list[str]]:
        return self.redo or (self.commands if self.undo else [])

    def all_commands(self) -> list[list[str]]:
        of_daemons = (command for daemon in self.daemons for command in (daemon.argv, *daemon.then))
        return [*self.commands, *of_daemons, *self.undo, *self.redo]


@dataclass(frozen=True)
class Setup:
    """A `Service` with at most one daemon, and no folder but /run."""

    files: dict[str, str] = field(default_factory=dict)
    needs_key: bool = False
    commands: list[list[str]] = field(default_factory=list)
    daemon: list[str] | None = None
    undo: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.as_service()

    def as_service(self) -> Service:
        daemons = [ServiceDaemon(self.daemon)] if self.daemon else []
        return Service([], self.files, self.needs_key, self.commands, daemons, self.undo)


class Router(Protocol):
    """A running node, as a forwarder may read it."""

    def must(self, argv: Sequence[str], *, logged: bool = True) -> str: ...

    def read_net(self, name: str) -> str: ...

    def relay_status(self) -> Any: ...

    def ask_vty(self, path: str, commands: Sequence[str]) -> list[str] | None: ...


@dataclass(frozen=True)
class RouteState:
    """What a router does with one stream."""

    outgoing: frozenset[str] = frozenset()
    incoming: str | None = None
    # Sources and groups that have arrived, and that the router is not set up to forward.
    unrouted: frozenset[tuple[str, str]] = frozenset()


@dataclass(frozen=True)
class ProtocolState:
    """What a router's own protocols know of one stream. What they cannot tell is `None`."""

    # By interface: the protocols that lack a neighbour there, each with that neighbour's name.
    absent: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    # The daemons that do not answer.
    silent: tuple[str, ...] = ()
    # The interfaces with a member of the group, and those on which it is the designated router.
    members: frozenset[str] | None = None
    designated: frozenset[str] | None = None


@dataclass(frozen=True)
class RelayState:
    parent: str | None
    neighbours: frozenset[str]
    is_stable: bool
    # The groups with a member on its TAP.
    groups: frozenset[str]
    # Of neighbours that came or went, and of what it sent into tunnels. "datagrams" are fresh ones.
    counters: Counter[str]
    drops: Counter[str]
    # By neighbour: the least round trip that it has measured of late.
    round_trips_s: dict[str, float] = field(default_factory=dict)
    # By neighbour: for how long it has heard nothing from it.
    silences_s: dict[str, float] = field(default_factory=dict)

    @property
    def datagrams_per_packet(self) -> float:
        datagrams, packets = self.counters["datagrams"], self.counters["packets"]
        return datagrams / packets if datagrams and packets else 1


@dataclass(frozen=True)
class Forwarder:
    """One way to copy packets to receivers. docs/forwarders.md is the guide to writing one."""

    name: str
    mode: Mode
    # Pure. `None` for a node that has nothing to do.
    setup: Callable[[Plan, Node], Setup | Service | None]
    programs: tuple[str, ...] = ()
    # Kernel abilities, as `system.abilities` names them: always, for IPv6 groups, and for a plan.
    needs: tuple[str, ...] = ()
    needs_for_ipv6: tuple[str, ...] = ()
    # Why it cannot run a plan on any kernel, if so.
    refuses: Callable[[Plan], str | None] = lambda plan: None
    _: KW_ONLY
    needs_for: Callable[[Plan], tuple[str, ...]] = lambda plan: ()
    # By program: the Debian package that has it.
    packages: Mapping[str, str] = field(default_factory=dict)
    # By program: the argument that has it print its version, if that is not --version.
    version_flags: Mapping[str, str] = field(default_factory=dict)
    # A command that fails, and says why, on a machine whose programs cannot run a plan.
    self_test: Callable[[Plan], list[str]] | None = None

    # Their values are in `plan.options`.
    options: Sequence[Option] = ()
    # Takes the options that the user gave, raises if they clash, and returns those that they imply.
    check_options: Callable[[Mapping[str, Any]], Mapping[str, OptionValue]] = lambda given: {}
    # By name: the title of each. A trial stores their growth, summed over the nodes.
    counters: Mapping[str, str] = field(default_factory=dict)
    # One node's counts since its start. Without it, they are those of `read_relay`.
    read_counters: Callable[[Router], Mapping[str, float]] | None = None

    # An overlay's only shape. Without one, it takes the tree that the lab plans.
    tree: Shape | None = None
    # An overlay that does not declare its tunnels may send anywhere, and any number of copies.
    tunnels: Callable[[Plan], Tunnels] = lambda plan: Tunnels(follow_the_plan=not plan.overlay)
    # The lengths of the Ethernet frames in which a tunnel carries an IP packet of some length.
    tunnel_frames: Callable[[Plan, int], list[int]] | None = None
    # Where tunnels resend: the share of packets that a receiver still loses.
    residual_loss: Callable[[Plan, Journey, Mapping[str, RelayState]], float] | None = None
    # What an overlay's peer says of itself. `None` if it does not answer.
    read_relay: Callable[[Router], RelayState | None] | None = None
    # For a measured tree: the daemon of a peer that is to begin below its parent in the plan.
    rejoin: Callable[[Plan, Node], list[str]] | None = None

    # What a running router does with a source and a group, for the diagnosis.
    read_route: Callable[[Router, str, str], RouteState] | None = None
    # What a router's protocols know of a source and a group.
    read_protocols: Callable[[Router, Plan, Node, str, str], ProtocolState] | None = None
    # Whether a protocol chooses its routes, which `read_route` then gives with their interfaces.
    chooses_routes: bool = False
    uses_rendezvous: bool = False
    # Whether it takes changed files without a restart: by SIGHUP, or by running its commands again.
    reloads: bool = False

    follows_joins: bool = False
    # If it follows joins: how long hosts may take to answer its first query.
    query_response_s: Callable[[Plan], float] = lambda plan: 10.0
    # Whether it may need time to come back after a change, even without a daemon.
    repairs_itself: bool = False
    # Whether the kernel's worker threads forward, whose CPU time cannot be told from other work.
    uses_kernel_threads: bool = False
    # How long after its start the first packet may take to arrive.
    converges_within_s: float = 5.0
    # After this long without a packet it may drop a route, and lose packets while it remakes it.
    keeps_idle_routes_s: float = math.inf

    # Whether it is its mode's default.
    is_usual: bool = False
    # The forwarder that stands in for the default one, if that cannot run here.
    # A `Forwarder` is another implementation of this one, and stands in even if this one is named.
    substitute: "str | Forwarder | None" = None
    # If an option chooses among implementations: the one that is to run a plan.
    implementation: Callable[[Plan], "Forwarder"] | None = None
    # For the notice that it is a substitute: its name there, and a sentence on its figures.
    title: str = ""
    caveat: str = ""
    # Set by the lab for a plug-in: the file or the entry point that another process loads it by.
    source: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and self.name.isprintable()):
            raise InputError(f"a forwarder's name must be printable text, not {self.name!r}.")
        choose(f"the mode of {self.name}", self.mode, MODES)
        if self.tree is not None:
            choose(f"the tree of {self.name}", self.tree, get_args(Shape))
        if isinstance(self.programs, str):
            raise InputError(f'the programs of {self.name} must be a tuple: ("{self.programs}",).')
        if not isinstance(self.counters, Mapping):
            raise InputError(f"the counters of {self.name} must be a dictionary of their titles.")
        for option in self.options:
            if self.option_names.count(option.name) > 1:
                raise InputError(f"{self.name} has two options named {option.name}.")
            if option.name in RESERVED_NAMES:
                raise InputError(
                    f"{option.name} is one of the lab's own options. Give that of {self.name} another name."
                )
        for counter in self.counters:
            check_identifier("a counter", counter)
        if self.counters and not (self.read_counters or self.read_relay):
            raise InputError(f"{self.name} declares counters, and has no read_counters.")

    @property
    def option_names(self) -> list[str]:
        return [option.name for option in self.options]

    def version_command(self, program: str) -> list[str]:
        return [program, self.version_flags.get(program, "--version")]

    def kernel_needs(self, plan: Plan) -> tuple[str, ...]:
        return (*self.needs, *(self.needs_for_ipv6 if plan.has_ipv6 else ()), *self.needs_for(plan))

    def refusal(self, plan: Plan) -> str | None:
        """Returns the reason why no kernel could run the plan with this forwarder, if any."""
        with running_users_code(f"the forwarder {self.name}"):
            if reason := self.refuses(plan):
                return reason
        if plan.has_measured_tree and self.read_relay is None:
            return "the lab cannot read a tree that it forms. Ask for tree fixed."
        for node in plan.nodes.values():
            # That much is not granted unasked to a user's own program.
            if node.relay and node.container:
                lacking = sorted({*plan.tunnels.capabilities} - {*node.container.capabilities})
                if lacking:
                    return f"the container {node.name} needs capabilities={json.dumps(lacking)}."
        return None

    def counts(self, node: Router, relay: RelayState | None) -> dict[str, float]:
        """Reads the declared counters on one node. A counter that the node lacks is left out."""
        found: Mapping[str, float] = {}
        if self.read_counters:
            # The node's log has the error of a command that failed.
            with suppress(LabError), running_users_code(f"the forwarder {self.name}"):
                found = {name: float(count) for name, count in self.read_counters(node).items()}
        elif relay:
            found = {name: relay.counters[name] for name in self.counters}
        return {
            name: plain(count)
            for name, count in found.items()
            if name in self.counters and math.isfinite(count)
        }

    def services(self, plan: Plan) -> dict[str, Service]:
        """Returns the service of each node that has one, by the node's name."""
        declared = {name: self.service(plan, node) for name, node in plan.nodes.items()}
        return {name: service for name, service in declared.items() if service}

    def service(self, plan: Plan, node: Node) -> Service | None:
        with running_users_code(f"the forwarder {self.name}"):
            declared = self.setup(plan, node)
        if not isinstance(declared, Setup | Service | None):
            raise InputError(f"the setup of {self.name} must return a Setup, a Service or None.")
        return declared.as_service() if isinstance(declared, Setup) else declared
