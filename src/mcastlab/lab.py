"""A live network, as the library offers it."""

import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

from mcastlab.backends import selection
from mcastlab.backends.emulator.backend import Emulator
from mcastlab.backends.emulator.network import EmulatedNetwork
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.backends.emulator.prompt import Prompt
from mcastlab.backends.network import Backend, Blueprint
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.control.attached import AttachedLab
from mcastlab.errors import InputError, LabError, choose
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import asked_forwarder
from mcastlab.forwarders.planning import located, plan_variant, without_other_modes_options
from mcastlab.measure.evaluate.validity import unrouted_words
from mcastlab.measure.pairs import background
from mcastlab.measure.pairs.calls import PairCalls
from mcastlab.measure.pairs.runner import AnyPairTrial, run_pair_test
from mcastlab.measure.rfc3918.suite import KINDS
from mcastlab.measure.session.bring_up import LiveNetwork
from mcastlab.measure.session.context import LabContext
from mcastlab.measure.stream.commands import Flow
from mcastlab.measure.watching.apps import run_apps
from mcastlab.measure.watching.watch import Watch
from mcastlab.plan.events import channels
from mcastlab.plan.groups import check_group
from mcastlab.plan.workload import (
    check_apps,
    check_together,
    check_traffic,
    check_watch,
    default_duration,
    feed_groups,
)
from mcastlab.report.recording import open_recorder
from mcastlab.results import (
    BenchmarkTrial,
    Results,
    Trial,
    WatchedTrial,
)
from mcastlab.results.folder import RunFolder
from mcastlab.results.recorder import Recorder
from mcastlab.results.snapshot import Snapshot
from mcastlab.spec import units
from mcastlab.spec.app import App
from mcastlab.spec.benchmark import BenchmarkSettings
from mcastlab.spec.catalog import load
from mcastlab.spec.limits import MAX_TTL, check_retries
from mcastlab.spec.modes import MODES, Mode
from mcastlab.spec.pair_test import PairTest
from mcastlab.spec.topology import NodeRef, Topology
from mcastlab.spec.traffic import Traffic
from mcastlab.spec.trees import TreeRule
from mcastlab.spec.variant import Variant, check_name
from mcastlab.system import environment, programs


def new_seed() -> int:
    return secrets.randbelow(1 << 31)


def _print_notice(message: str) -> None:
    print(f"mcastlab: {message}", file=sys.stderr)


def choose_backend(runtime: str, impairer: str, inventory: Path | None) -> Backend:
    if inventory is None:
        return Emulator(runtime, impairer)
    # Ansible takes longer to import than a small lab takes to start.
    from mcastlab.backends.hosts.backend import Hosts

    return Hosts(inventory, impairer)


class Lab(PairCalls):
    """A topology, running in one mode for the length of a `with` block. docs/library.md has more."""

    def __init__(
        self,
        topology: Topology | Blueprint | str | PathLike[str],
        mode: Mode = "native",
        *,
        router: str = "auto",
        runtime: str = "netns",
        kernel: str = "auto",
        impairer: str = "auto",
        group: str | None = None,
        rendezvous: str | None = None,
        routing: str | None = None,
        reroute: str | None = None,
        timers: str | None = None,
        tree: str | TreeRule | None = None,
        fanout: int | None = None,
        forwarder: Forwarder | str | PathLike[str] | None = None,
        command: str | None = None,
        variant: str | None = None,
        seed: int | None = None,
        capture: bool = False,
        per_hop: bool = False,
        retries: int = 0,
        inventory: str | PathLike[str] | None = None,
        tools: Mapping[str, Iterable[str]] = {},
        backend: Backend | None = None,
        out: str | PathLike[str] | Recorder | None = None,
        progress: Callable[[str], None] = lambda message: None,
        announce: Callable[[str], None] = _print_notice,
        **options: object,
    ) -> None:
        """Checks and plans.

        `options` are the forwarder's, such as tunnel="tcp", and the impairments of each link
        between routers, such as delay="10ms".
        """
        topology = topology if isinstance(topology, Topology | Blueprint) else load(topology)
        own: dict[str, object] = {"router": router, "forwarder": forwarder, "command": command}
        own |= {"group": group, "rendezvous": rendezvous, "tree": tree, "fanout": fanout}
        own |= {"routing": routing, "reroute": reroute, "timers": timers}
        name = None if variant is None else check_name(variant)
        asked = located(Variant(choose("mode", mode, MODES), own | options, name))
        # Those of another mode's forwarder are left out, so that one call serves for every mode.
        self._variant = without_other_modes_options(asked)
        if isinstance(topology, Blueprint):
            # A job has planned it, with all the options.
            blueprint, self.apps = topology, []
        else:
            plan = plan_variant(self._variant, topology)
            blueprint = Blueprint(plan, asked_forwarder(self._variant), {})
            self.apps = [App.of(*declared) for declared in topology.apps]
        self.plan = blueprint.plan
        if out is None and (capture or inventory):
            raise InputError(
                f"{'capture' if capture else 'inventory'} needs out, a folder for its files."
            )
        choose("runtime", runtime, selection.RUNTIMES)
        choose("impairer", impairer, selection.IMPAIRERS)
        self._kernel = choose("kernel", kernel, selection.KERNELS)
        if inventory and (runtime == "docker" or kernel == "guest"):
            raise InputError("physical hosts run no containers and no guest kernel.")
        self._backend = backend or choose_backend(
            runtime, impairer, Path(inventory) if inventory else None
        )
        blueprint = blueprint.with_tools(tools)
        self._blueprint = blueprint.with_captures() if capture else blueprint
        self._retries = check_retries(units.plain(retries))
        self._seed = new_seed() if seed is None else units.plain(seed)
        self._capture, self._per_hop, self._out = capture, per_hop, out
        self._progress, self._announce = progress, announce
        self._recorder: Recorder | None = None
        self._live: LiveNetwork | None = None
        self._resources = ExitStack()
        # Whether programs other than the lab's own may have run on its nodes.
        self._has_users_programs = any(node.container for node in self.plan.nodes.values())

    @staticmethod
    def attach(
        name: str,
        *,
        progress: Callable[[str], None] = lambda message: None,
        announce: Callable[[str], None] = _print_notice,
    ) -> AttachedLab:
        """Returns the lab that `mcastlab up` has started under that name."""
        return AttachedLab(name, progress, announce)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: Any) -> None:
        live, self._live = self._live, None
        try:
            if live and self._has_users_programs and not any(exception):
                with suppress(LabError):
                    if unrouted := live.runner.state.newly_unrouted():
                        self._announce(unrouted_words(unrouted))
                if self.plan.has_events and not live.runner.has_run_events:
                    self._announce(
                        "The topology's timed events never ran: they need measure or watch."
                    )
        finally:
            self._resources.__exit__(*exception)

    def close(self) -> None:
        self.__exit__(None, None, None)

    def start(self) -> Self:
        """Builds the network, and returns once a probe has reached every receiver."""
        if self._recorder:
            raise LabError("a Lab starts once. Make a new one.")
        if self._kernel == "guest" and not environment.guest_kind():
            raise LabError(
                "a Lab runs in its caller's kernel. Start the script with: mcastlab guest python SCRIPT"
            )
        self._backend.check(self._blueprint, self._progress)
        with ExitStack() as resources:
            self._live = self._start(resources)
            self._resources = resources.pop_all()
        return self

    def _start(self, resources: ExitStack) -> LiveNetwork:
        self._recorder = self._open_recorder(resources)
        self._recorder.results.retries = self._retries
        live = LiveNetwork(
            self._backend,
            self._blueprint,
            resources,
            variant=self._variant,
            main_flow=self._flow(None, None),
            recorder=self._recorder,
            progress=self._progress,
            announce=self._announce,
            capture=self._capture,
            per_hop=self._per_hop,
            retries=self._retries,
        )
        if isinstance(live.network, EmulatedNetwork):
            live.network.mininet.set_link = self._set_link
        return live

    def _open_recorder(self, resources: ExitStack) -> Recorder:
        if isinstance(self._out, Recorder):
            return self._out
        folder = None if self._out is None else RunFolder.claim(Path(self._out))
        return resources.enter_context(open_recorder(self._backend.describe(self._seed), folder))

    @property
    def _running(self) -> LiveNetwork:
        if self._live is None:
            raise LabError("the lab is not running. Use it in a with block.")
        return self._live

    @property
    def context(self) -> LabContext:
        """The live network as trials see it. It is for the lab's own use, and may change."""
        return self._running.context

    @property
    def results(self) -> Results:
        """All trials so far. They stay readable after the lab has closed."""
        if self._recorder is None:
            raise LabError("the lab has not been started. Use it in a with block.")
        return self._recorder.results

    @property
    def mininet(self) -> Any:
        if not isinstance(network := self._running.network, EmulatedNetwork):
            raise LabError("physical hosts have no Mininet.")
        self._has_users_programs = True
        return network.mininet

    def __getitem__(self, name: NodeRef | str) -> LiveNode:
        """Returns a node. On physical hosts it has only the methods of `NodeHandle`."""
        self._has_users_programs = True
        return cast(LiveNode, self._running.network.nodes[self.plan.node(name).name])

    def impair(
        self,
        source: NodeRef | str,
        target: NodeRef | str,
        *,
        one_way: bool = False,
        **settings: object,
    ) -> None:
        """Changes a link, or only its direction from source to target. What is not named is kept."""
        with (links := self._running.links).intervening():
            links.impair(source, target, one_way, settings)
        self._running.announce_impairer()

    def _set_link(self, one: NodeRef | str, other: NodeRef | str, up: bool) -> None:
        with (links := self._running.links).intervening():
            links.set_up(one, other, up)

    def link_down(self, one: NodeRef | str, other: NodeRef | str) -> None:
        self._set_link(one, other, up=False)

    def link_up(self, one: NodeRef | str, other: NodeRef | str) -> None:
        self._set_link(one, other, up=True)

    def _forwarding_node(self, node: NodeRef | str) -> str:
        planned = self.plan.node(node)
        is_own = planned.relay and planned.container and planned.container.overlay
        if not (is_own or self._running.network.forwarder.service(self.plan, planned)):
            raise InputError(f"no forwarder runs on {planned.name} in {self.plan.mode} mode.")
        return planned.name

    def kill(self, node: NodeRef | str) -> None:
        """Ends a node's forwarder as a crash would, until `restart`."""
        with self.context.links.intervening():
            self.context.set_forwarder(self._forwarding_node(node), running=False)

    def restart(self, node: NodeRef | str) -> None:
        """Starts a node's forwarder again. One that runs is killed first."""
        self.kill(node)
        with self.context.links.intervening():
            self.context.set_forwarder(self._forwarding_node(node), running=True)

    def settle(self) -> None:
        """Waits until routes and a measured tree are stable, as they may not be after a change."""
        self._running.runner.settle()

    def snapshot(self) -> Snapshot:
        """Links, flows, paths and members as they are now. Any thread may ask, even during a trial."""
        return self._running.observer.snapshot()

    def vtysh(self, router: NodeRef | str, *commands: str) -> str:
        """Gives commands to a router's FRR, in one session, and returns what it says."""
        if self.plan.routing != "ospf" or self.plan.node(router).role != "router":
            raise InputError(
                f"FRR does not run on {router}. It takes a router, and routing by ospf."
            )
        argv = [programs.FRR, "vtysh", *(word for command in commands for word in ("-c", command))]
        done = self[router].run(argv, timeout=COMMAND_TIMEOUT_S)
        if done.returncode:
            raise InputError(f"vtysh on {router}: {(done.stdout + done.stderr).strip()}")
        return str(done.stdout)

    def unrouted(self) -> list[tuple[str, str]]:
        """Returns each sender and group that has reached a static router, and that none forwards."""
        return self._running.runner.state.unrouted()

    def _flow(self, sender: NodeRef | str | None, group: str | None) -> Flow:
        senders = self.plan.named("sender")
        if not self.plan.has_group(
            group := self.plan.groups[0] if group is None else check_group(group)
        ):
            choose("group", group, self.plan.routed_groups())
        return Flow(senders[0] if sender is None else choose("sender", str(sender), senders), group)

    def probe(
        self,
        *,
        sender: NodeRef | str | None = None,
        group: str | None = None,
        timeout: str | None = None,
    ) -> None:
        """Waits until a packet reaches every receiver, or raises a LabError that says where it stops."""
        timeout_s = None if timeout is None else units.seconds(timeout)
        self._running.runner.probe(self._flow(sender, group), timeout_s)

    def measure(
        self,
        *,
        payload: int | None = None,
        pps: float | None = None,
        count: int | None = None,
        load: str | None = None,
        duration: str | None = None,
        sender: NodeRef | str | None = None,
        group: str | None = None,
        ttl: int = MAX_TTL,
    ) -> Trial:
        """Runs one trial: by default 512 bytes at 1,000 packets/s for 2 s, from the first sender.

        Each other group that the topology's events name gets a trial too, which `results` has.
        """
        traffic = self._traffic(payload, pps, count, load, duration)
        return self._measure([self._flow(sender, group)], traffic, ttl)[0]

    def measure_together(
        self,
        *,
        payload: int | None = None,
        pps: float | None = None,
        count: int | None = None,
        load: str | None = None,
        duration: str | None = None,
        ttl: int = MAX_TTL,
    ) -> list[Trial]:
        """Has all senders send that traffic at once, on one schedule. Returns a trial for each.

        The nth sender takes the nth group if the topology has enough, and else all take the first.
        """
        check_together(self.plan)
        flows = [Flow(sender, group) for sender, group in feed_groups(self.plan).items()]
        return self._measure(flows, self._traffic(payload, pps, count, load, duration), ttl)

    def _traffic(
        self,
        payload: int | None,
        pps: float | None,
        count: int | None,
        load: str | None,
        duration: str | None,
    ) -> Traffic:
        if count is None and duration is None:
            duration = default_duration(self.plan)
        return Traffic.of(payload, pps, count, load, duration)

    def _measure(self, flows: list[Flow], traffic: Traffic, ttl: int) -> list[Trial]:
        check_traffic(
            traffic, self.plan, self._running.network.most_records, together=len(flows) > 1
        )
        if not (isinstance(ttl := units.plain(ttl), int) and 1 <= ttl <= MAX_TTL):
            raise InputError(f"ttl must be a whole number from 1 to {MAX_TTL}, not {ttl!r}.")
        down = {ends for ends, state in self._running.links.states().items() if state.down}
        for sender in (flow.sender for flow in flows):
            if all((sender, port.peer) in down for port in self.plan.nodes[sender].interfaces):
                raise LabError(f"{sender} cannot send, because its own link is down.")
        self.context.draw_events()
        return self._running.runner.trials(flows, traffic, ttl)

    def watch(self, *groups: str, join: bool = True) -> Watch:
        """Measures what your programs send to those groups, or to the topology's, in a `with` block.

        Without `join` the lab holds no membership, and a receiver is owed what its programs join.
        """
        watched = check_watch(groups, self.plan, join=join)
        return Watch(self._running.runner, watched, join=join, optional=self._unnamed(groups))

    def _unnamed(self, groups: Sequence[str]) -> set[str]:
        """Returns the topology's own groups, which a watch takes along where `group` has named another."""
        if groups or self._variant.options.get("group") is None:
            return set()
        return set(self.plan.groups[1:]) - channels(self.plan.events).keys()

    def run_apps(
        self,
        *apps: App | str,
        duration: str | None = None,
        groups: Sequence[str] = (),
        join: bool = True,
    ) -> list[WatchedTrial]:
        """Runs and watches programs such as "tx: ./feed --rate 100", or else the topology's."""
        wanted = [App.parse(app) if isinstance(app, str) else app for app in apps] or self.apps
        duration_s = None if duration is None else units.seconds(duration)
        check_apps(wanted, self.plan, duration_s)
        watched = check_watch([groups] if isinstance(groups, str) else groups, self.plan, join=join)
        runner = self._running.runner
        self.context.draw_events()
        optional = self._unnamed(groups)
        return runner.context.retrying(
            lambda: run_apps(runner, wanted, watched, duration_s, join=join, optional=optional)
        )

    def benchmark(self, kind: str, **settings: Any) -> BenchmarkTrial:
        """Runs throughput, mixed, latency, join_delay or groups, with the flags of `bench` as keywords."""
        self._running.context.check_not_watching()
        if self.plan.has_events:
            raise InputError("a benchmark needs a topology without timed events.")
        return self._running.suite.run(
            choose("the benchmark", kind, KINDS), BenchmarkSettings.of(**settings)
        )

    def background(self, test: PairTest | str) -> AbstractContextManager[None]:
        """Runs traffic such as "iperf3 tx rx1 --udp --bitrate 20M" for the length of a `with` block."""
        return background.running(
            self._running.context, PairTest.parse(test) if isinstance(test, str) else test
        )

    def test(self, test: PairTest | str) -> list[AnyPairTrial]:
        """Runs a test such as "tcp tx rx1 --connections 4", and returns a trial for each round."""
        return run_pair_test(
            self._running.context, PairTest.parse(test) if isinstance(test, str) else test
        )

    def shell(self) -> None:
        """Opens Mininet's prompt on the live network."""
        Prompt(self)
        self._running.network.check_daemons()
