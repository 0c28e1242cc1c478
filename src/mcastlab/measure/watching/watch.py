"""One watch, from its taps' start to its trials."""

import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from functools import cache
from itertools import product
from pathlib import PurePath
from typing import Self

from mcastlab.errors import LabError
from mcastlab.measure.diagnosis import switches
from mcastlab.measure.evaluate.idle_events import kills_without_effect
from mcastlab.measure.evaluate.waiting import WAIT_S
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.polling import throttled
from mcastlab.measure.session.context import Observation
from mcastlab.measure.session.reassembly import wait_for_room
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.session.schedule import PRUNING_S, Audience, Schedule
from mcastlab.measure.stream.commands import Flow
from mcastlab.measure.stream.records import records_name
from mcastlab.measure.watching import notices, unmeasured
from mcastlab.measure.watching.channel_changes import MeasuredFlow, note_channel_changes
from mcastlab.measure.watching.flow_trial import FlowTrial, WatchEvidence
from mcastlab.measure.watching.matching import FlowFiles, match
from mcastlab.measure.watching.memberships import Memberships
from mcastlab.measure.watching.sockets import SocketDrops
from mcastlab.measure.watching.taps import HeldMembership, Tap, ask_all
from mcastlab.measure.watching.watched_stream import WatchedStream
from mcastlab.results import Notice, WatchedTrial
from mcastlab.spec import limits
from mcastlab.spec.event import TimedEvent
from mcastlab.spec.topology import END_HOSTS

_TICK_S, _SOCKETS_EVERY_S = 0.1, 0.2


class Watch:
    """Measures what programs send to some groups, for the length of a `with` block."""

    def __init__(
        self,
        runner: Runner,
        groups: Sequence[str],
        *,
        join: bool,
        optional: Collection[str] = (),
        on_cue: bool = False,
    ) -> None:
        """Prepares a watch. With `on_cue` the caller draws the events, starts them and tells notices.

        The `optional` groups are watched although the user has not named them, and may be silent.
        """
        self.groups = list(groups)
        # Both are filled when the block ends. There is a trial for each source, group and port.
        self.trials: list[WatchedTrial] = []
        self.notices: list[Notice] = []
        self._runner, self._context, self._join, self._on_cue = runner, runner.context, join, on_cue
        self._network, self._plan = runner.context.network, runner.context.network.plan
        self._flows = [Flow(*pair) for pair in product(self._plan.named("sender"), groups)]
        self._main_group = self._plan.groups[0] if self._plan.groups[0] in groups else groups[0]
        self._scope, self._is_ending = ExitStack(), threading.Event()
        self._waiting_events, self._events_from_s = list[TimedEvent](), float("inf")
        self._convergence_s: dict[Flow, float] = {}
        self._is_undone, self._optional = False, optional
        self._programs: Collection[str] = ()

    def __enter__(self) -> Self:
        self._context.check_not_watching()
        if self._is_ending.is_set():
            raise LabError("a watch runs once. Make a new one.")
        wait_for_room(self._context)
        if not self._on_cue:
            self._context.draw_events()
        self._waiting_events += self._context.draws.events
        with ExitStack() as scope:
            self._open_the_way(scope)
            self._start_taps(scope)
            self._hold_memberships(scope)
            self._begin(scope)
            self._scope = scope.pop_all()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._scope:
            self._is_ending.set()
            if error is None:
                self._timekeeper.result()
                self._conclude()
        if self._plan.has_events and not isinstance(error, KeyboardInterrupt | SystemExit):
            with suppress(LabError) if error else nullcontext():
                self._runner.restore()

    def start_events(self, programs: Collection[str]) -> None:
        """Starts the timed events, once the lab has started a user's programs on these nodes."""
        self._events_from_s, self._programs = time.monotonic(), programs

    def check(self) -> None:
        """Raises if an event has failed, or a daemon has died."""
        if self._timekeeper.done():
            self._timekeeper.result()

    def _route(self, groups: list[str]) -> None:
        self._context.links.rerouter.wait()
        self._network.route_groups(groups)

    def _open_the_way(self, scope: ExitStack) -> None:
        plan = self._plan
        self._context.watched.extend(self.groups)
        scope.callback(self._context.watched.clear)
        if new := [group for group in self.groups if not plan.has_group(group)]:
            scope.callback(self._route, plan.groups)
            self._route([*plan.groups, *new])
        self._runner.drop_ageing_members()
        for flow in self._flows:
            start_s = time.monotonic()
            # If nothing arrives, the trial is there to say so.
            with suppress(LabError):
                self._runner.wake(flow)
            self._convergence_s[flow] = self._runner.convergence_s.get(
                flow, round(time.monotonic() - start_s, 3)
            )

    def _start_taps(self, scope: ExitStack) -> None:
        hosts = (name for name, node in self._plan.nodes.items() if node.role in END_HOSTS)
        taps = self._taps = {name: Tap(self._network, name) for name in hosts}
        self._senders = [taps[name] for name in self._plan.named("sender")]
        self._others = [tap for tap in taps.values() if tap not in self._senders]
        scope.callback(
            self._network.on_each_node,
            lambda name: taps[name].scope.close() if name in taps else None,
        )
        plan, links = self._runner.state.plan, self._context.links
        impaired = {near for near, _ in links.worst()}

        def start(name: str) -> None:
            if name in taps:
                taps[name].start(
                    plan, self.groups, self._context.tunnel_ports, is_impaired=name in impaired
                )

        self._network.on_each_node(start)
        links.before_impairing.append(self._before_impairing)
        scope.callback(links.before_impairing.clear)

    def _before_impairing(self, name: str) -> None:
        if name in self._taps:
            self._taps[name].look_ahead_of_impairments()

    def _hold_memberships(self, scope: ExitStack) -> None:
        """Has the taps take the memberships over from the probes. Without `join`, they just end."""
        receivers, self._audiences = self._plan.named("receiver"), []
        if self._join:
            for group in self.groups:
                members = {name: HeldMembership(self._taps[name], group) for name in receivers}
                self._audiences.append(Audience(group, group == self._main_group, members, None))
                for member in members.values():
                    member.say("join")
        ask_all(self._others, "wait")
        for flow in self._flows:
            self._runner.leave(flow)
        if not self._join and self._network.follows_joins:
            time.sleep(PRUNING_S)
        self._schedule = Schedule(self._context, self._audiences)
        scope.callback(self._undo_events)
        self._schedule.prepare()

    def _undo_events(self) -> None:
        if self._plan.has_events and not self._is_undone:
            self._is_undone = True
            self._schedule.undo()

    def _begin(self, scope: ExitStack) -> None:
        context, nodes = self._context, self._network.nodes
        self._clocks = {
            tap.name: cache(self._network.compare_clocks(tap.name)) for tap in self._senders
        }
        self._streams = {flow: WatchedStream(self._runner.state, flow) for flow in self._flows}
        streams = list(self._streams.values())
        self._sight = scope.enter_context(Sight(context, [stream.conditions for stream in streams]))
        # So that all which arrives during the watch has been seen to leave.
        time.sleep(self._hold_s(has_changed=False))
        context.links.reseed(
            context.recorder.seed_for(f"watch {len(context.recorder.results.trials)}")
        )
        self._sockets = {name: SocketDrops(nodes[name]) for name in self._plan.named("receiver")}
        self._observation = Observation(context)
        self._began_ns = {name: self._observation.start_ns(name) for name in self._taps}
        ask_all(self._others, "begin")
        self._first_ns = dict(
            zip(self._senders, map(int, ask_all(self._senders, "begin")), strict=True)
        )
        for tap, first_ns in self._first_ns.items():
            self._sight.count(tap.name, first_ns)
        if not self._on_cue:
            self.start_events(())
        thread = scope.enter_context(ThreadPoolExecutor(1, "watch"))
        scope.callback(self._is_ending.set)
        self._timekeeper: Future[None] = thread.submit(self._keep_time)

    def _hold_s(self, *, has_changed: bool) -> float:
        by_sender = {flow.sender: stream for flow, stream in self._streams.items()}
        return max(stream.hold_s(has_changed=has_changed) for stream in by_sender.values())

    def _keep_time(self) -> None:
        """Makes the events happen, and samples what leaves no trace."""
        chores = [
            throttled(
                _TICK_S,
                self._observation.watch.sample,
                self._network.check_daemons,
                self._sight.keep_up,
            ),
            throttled(_SOCKETS_EVERY_S, *(sockets.sample for sockets in self._sockets.values())),
        ]
        events, left_s = self._waiting_events, 0.0
        while not self._is_ending.wait(left_s):
            while events and self._events_from_s + events[0].at_s <= time.monotonic():
                event = events.pop(0)
                self._schedule.apply(event)
                if event.action == "crash" and event.nodes[0] in self._taps:
                    self._taps[event.nodes[0]].tell("crashed")
            for chore in chores:
                chore()
            due_s = self._events_from_s + events[0].at_s if events else float("inf")
            left_s = max(0, min(_TICK_S, due_s - time.monotonic()))

    def _stop_taps(self) -> None:
        """Waits for the last packets and stops the taps, once the senders' watch has ended."""
        time.sleep(self._hold_s(has_changed=bool(self._observation.events())))
        ask_all(self._others, "end")
        for sockets in self._sockets.values():
            sockets.finish()
        time.sleep(WAIT_S * self._runner.timeout_scale)
        for taps in (self._others, self._senders):
            for tap in taps:
                tap.tell("stop")
            for tap in taps:
                tap.collect()

    def _conclude(self) -> None:
        context, observation = self._context, self._observation
        context.links.before_impairing.clear()
        for tap, last_ns in zip(self._senders, ask_all(self._senders, "end"), strict=True):
            self._sight.count(tap.name, self._first_ns[tap], int(last_ns))
        duration_s, cpu = time.monotonic() - observation.start, observation.load()
        context.progress("waiting for the last packets")
        self._stop_taps()
        self._sight.stop()
        measured, dead = self._measured(), set(filter(self._network.is_killed, self._plan.nodes))
        memberships, held = self._memberships()
        for flow in {Flow(sender, key.group) for sender, key in measured}:
            sees_drops = self._sight.abilities.tells_of_drops
            self._streams[flow].find_forgotten_ports(dead, sees_other_drops=sees_drops)
            self._streams[flow].read_counters(may_have_lost=True)
        for tap in self._others:
            tap.release()
        # The notices say more than this would, and it is said only once.
        self._runner.state.newly_unrouted()
        observed = observation.finish(cpu)
        observed.evidence.moved_peers = self._runner.state.moved_peers()
        absent = {audience.group: audience.absent_at_start for audience in self._audiences}
        evidence = WatchEvidence(
            taps=self._taps,
            sockets=self._sockets,
            memberships=memberships,
            held=held,
            absent=absent if self._join else None,
            main_group=self._main_group,
            duration_s=duration_s,
            draw=context.draws.current,
            observed=observed,
            sight=self._sight,
        )
        # Clocks are compared over links that work.
        self._undo_events()
        self._sight.add_up(self._clocks[self._senders[0].name]())
        self.trials += self._make_trials(evidence, measured)
        self.notices = list(self._notices(evidence, measured))
        for trial in self.trials:
            trial.warnings += self.notices
            trial.together = [other.id for other in self.trials if other is not trial]
            trial.diagnosis += switches.floods(self._network, trial.unwanted(), dead)
            trial.diagnosis += notices.findings_without_socket(trial)
            context.recorder.add_trial(trial)
        if not self._on_cue:
            for notice in self.notices:
                context.announce(notice.message)

    def _memberships(self) -> tuple[dict[str, Memberships], dict[str, Memberships]]:
        """Returns each host's own memberships, and those that the lab held, if it held any."""
        own, held = {}, {}
        for name, tap in self._taps.items():
            own[name] = Memberships(name, tap.report.changes, self._began_ns[name])
            if self._join:
                held[name] = Memberships(name, tap.report.held, self._began_ns[name])
        return own, held

    def _measured(self) -> list[tuple[str, FlowKey]]:
        """Returns the flows that get a trial: the largest, in the order of the groups."""
        packets = {
            (tap.name, key): tally.packets
            for tap in self._senders
            for key, tally in tap.departures.items()
            if key.group in self.groups
        }
        kept = sorted(packets, key=packets.__getitem__, reverse=True)[: limits.MAX_WATCHED_FLOWS]
        return sorted(kept, key=lambda flow: (self.groups.index(flow[1].group), flow[1].port))

    def _notices(
        self, evidence: WatchEvidence, measured: list[tuple[str, FlowKey]]
    ) -> Iterator[Notice]:
        senders, groups, trials = self._senders, self.groups, self.trials
        yield from notices.unwatched(self._plan, list(self._taps.values()), groups, set(measured))
        yield from unmeasured.not_udp(senders, groups)
        for tap in senders:
            yield from unmeasured.by_unicast(tap, trials)
        if left := self._waiting_events:
            more = f" and {len(left) - 1:,} more" if len(left) > 1 else ""
            yield Notice(
                code="events_not_reached",
                subject="the timed events",
                message=f"The watch ended before the event {left[0]}{more}.",
            )
        if trials:
            named = [group for group in groups if group not in self._optional]
            yield from unmeasured.silent_groups(senders, named)
            yield from unmeasured.without_samples(senders)
            yield from unmeasured.other_hosts(evidence, trials, self._others, self._programs)
            yield from kills_without_effect(evidence.observed.events, self._plan)
            yield from unmeasured.silent_senders(senders, groups, self._programs)
            yield from unmeasured.idle_receivers(evidence, trials, self._programs)
            yield from unmeasured.idle_events(evidence, trials)
        else:
            yield from (fault for tap in senders for fault in tap.faults())
            what = "No UDP" if any(unmeasured.not_udp(senders, groups)) else "Nothing"
            names = ", ".join(tap.name for tap in senders)
            yield Notice(
                code="nothing_sent",
                message=f"{what} left {names} for {', '.join(groups)} during the watch.",
            )

    def _files(self, sender: str, key: FlowKey, scope: ExitStack) -> FlowFiles:
        trial_id, folder = self._context.recorder.next_id(), self._context.recorder.folder
        names = {name: records_name(trial_id, name) for name in (sender, *self._sockets)}
        if folder:
            return FlowFiles(key, trial_id, {name: folder.create(names[name]) for name in names})
        scratch_file = self._network.nodes[sender].outside.scratch_file
        paths = {name: scratch_file(PurePath(names[name]).name) for name in names}
        for path in paths.values():
            scope.callback(path.unlink, missing_ok=True)
        return FlowFiles(key, trial_id, paths)

    def _match(
        self, evidence: WatchEvidence, sender: Tap, keys: list[FlowKey], scope: ExitStack
    ) -> Iterator[MeasuredFlow]:
        """Makes a trial of each flow. Their files last as long as `scope`."""
        if not keys:
            return
        self._context.progress(f"matching the packets of {sender.name}")
        clocks, folder = self._clocks[sender.name](), self._context.recorder.folder
        for group in dict.fromkeys(key.group for key in keys):
            stream = self._streams[Flow(sender.name, group)]
            flows = [self._files(sender.name, key, scope) for key in keys if key.group == group]
            stream.note_seen(self._sight, [flow.key for flow in flows])
            ports = stream.ports(self._taps, [flow.key for flow in flows], evidence.observed.events)
            for files, matched in zip(flows, match(sender, flows, ports, clocks), strict=True):
                trial = FlowTrial(evidence, stream, files, matched, ports).make(
                    clocks, self._convergence_s[stream.flow]
                )
                if folder:
                    trial.records = records_name(trial.id, sender.name)
                    for receiver in trial.receivers:
                        receiver.records = records_name(trial.id, receiver.name)
                yield trial, files

    def _make_trials(
        self, evidence: WatchEvidence, measured: list[tuple[str, FlowKey]]
    ) -> list[WatchedTrial]:
        with ExitStack() as scope:
            flows: list[MeasuredFlow] = []
            for tap in self._senders:
                keys = [key for sender, key in measured if sender == tap.name]
                flows += self._match(evidence, tap, keys, scope)
            note_channel_changes(evidence, flows)
        return [trial for trial, _ in flows]
