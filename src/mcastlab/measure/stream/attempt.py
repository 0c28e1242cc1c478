"""One try at a trial: a stream, or several on one schedule, with the plan's events."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from mcastlab.backends.impairers.links import Direction
from mcastlab.backends.network import Pin
from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.backends.pipes import Conversation
from mcastlab.measure.evaluate.idle_events import events_without_traffic, kills_without_effect
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.observe.cpu import BEHIND_AN_IMPAIRER, IN_KERNEL_THREADS
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.session.context import Observation
from mcastlab.measure.session.reassembly import reassembling_stream
from mcastlab.measure.session.schedule import Schedule
from mcastlab.measure.stream import channels, second_cpu
from mcastlab.measure.stream.commands import FURTHER_PORT, TRIAL_PORT, Flow
from mcastlab.measure.stream.feeds import compare_feeds
from mcastlab.measure.stream.testers import Testers, has_result
from mcastlab.measure.stream.trial_stream import TrialStream
from mcastlab.plan.events import channels as named_groups
from mcastlab.plan.events import groups_left
from mcastlab.results import CpuLoad, Trial
from mcastlab.spec import limits
from mcastlab.spec.traffic import Traffic

# For the time of their start to reach all senders.
_CUE_S = 0.1


class Attempt:
    def __init__(
        self,
        state: NetworkState,
        flows: Sequence[Flow],
        traffic: Traffic,
        ttl: int,
        lasting: Mapping[Flow, Testers],
    ) -> None:
        """Prepares several `flows` as feeds, or one with a channel for each group that events name."""
        self._state, self._context, self._traffic, self._ttl = state, state.context, traffic, ttl
        self._feeds = [flow.sender for flow in flows] if len(flows) > 1 else []
        audiences: dict[Flow, list[str] | None] = dict.fromkeys(flows)
        if not self._feeds:
            for group, names in named_groups(state.plan.events).items():
                audiences.setdefault(replace(flows[0], group=group), list(names))
        self._needs_second_cpu = len(audiences) == 1 and second_cpu.is_needed(
            self._context.network, state.conditions(flows[0], traffic, ttl)
        )
        self._streams = [
            TrialStream(
                state,
                flow,
                FURTHER_PORT + number if number else TRIAL_PORT,
                traffic,
                ttl,
                lasting.get(flow),
                only=only,
                has_company=len(audiences) > 1,
            )
            for number, (flow, only) in enumerate(audiences.items())
        ]
        self._schedule = Schedule(self._context, [stream.audience for stream in self._streams])
        # When the last packet was sent, on the monotonic clock.
        self.ended_at_s = 0.0

    def _start_senders(self, pin: Pin | None) -> tuple[list[Conversation], float]:
        """Starts the senders, and returns them with the monotonic time at which they begin."""
        is_one = len(self._streams) == 1
        senders = [
            stream.testers.start_sender(
                self._traffic, self._ttl, stream.conditions.time_limit_s, on_cue=not is_one
            )
            for stream in self._streams
        ]
        if is_one:
            if pin:
                pin(senders[0].node, senders[0].process)
            return senders, time.monotonic()
        self._streams[0].testers.wait_until_ready(senders)
        ahead_ns = {
            node: node.wall_clock_ns() - time.monotonic_ns()
            for node in {sender.node for sender in senders}
        }
        start_s = time.monotonic() + _CUE_S * self._state.timeout_scale
        for sender in senders:
            sender.say(str(round(start_s * 1e9) + ahead_ns[sender.node]))
        return senders, start_s

    def _send(self, observation: Observation, sight: Sight, pin: Pin | None) -> CpuLoad:
        (senders, start), first = self._start_senders(pin), self._streams[0]

        def tick() -> None:
            observation.watch.sample()
            passed_s = time.monotonic() - start
            self._context.show_waiting(
                f"{self._traffic}: {passed_s:.0f} of {self._traffic.duration_s:.0f} s"
            )
            sight.keep_up()

        for event in self._context.draws.events:
            left_s = start + event.at_s - time.monotonic()
            first.testers.wait(senders, left_s, has_result, tick, required=False)
            self._schedule.apply(event)
        timeout_s = first.conditions.time_limit_s + COMMAND_TIMEOUT_S
        all_stats = first.testers.results(SenderStats, senders, timeout_s, tick)
        for stream, stats in zip(self._streams, all_stats, strict=True):
            stream.sender_stats = stats
        load = observation.load(first.sender_stats.sent, first.sender_stats.send_cpu_us)
        if self._crosses(self._context.links.deferring(), has_changed=bool(observation.events())):
            load.per_packet_us, load.per_packet_note = None, BEHIND_AN_IMPAIRER
        if self._context.forwarder.uses_kernel_threads:
            load.per_packet_us, load.per_packet_note = None, IN_KERNEL_THREADS
        return load

    def _crosses(self, directions: Sequence[Direction], *, has_changed: bool) -> bool:
        """Whether the first stream may have taken one of these links, either way."""
        plan, paths = self._state.plan, self._streams[0].conditions.paths.values()
        if has_changed and (plan.routes_can_change or plan.has_measured_tree):
            return bool(directions)
        crossed = {frozenset(ends) for path in paths for ends in path.links()}
        return not crossed.isdisjoint(map(frozenset, directions))

    def run(
        self, convergence_s: Mapping[Flow, float], beside: Callable[[], object], *, is_step: bool
    ) -> list[Trial]:
        """Returns a trial for each stream. `beside` is called just before the senders start."""
        streams = self._streams
        with Sight(
            self._context,
            [stream.conditions for stream in streams],
            testers=[stream.testers.stream for stream in streams],
        ) as sight:
            return self._run(sight, convergence_s, beside, is_step=is_step)

    def _run(
        self,
        sight: Sight,
        convergence_s: Mapping[Flow, float],
        beside: Callable[[], object],
        *,
        is_step: bool,
    ) -> list[Trial]:
        context, streams, schedule = self._context, self._streams, self._schedule
        records = self._traffic.count * sum(len(stream.conditions.paths) for stream in streams)
        # The delivery spread needs records, which are kept in memory if the run has no folder.
        has_room = bool(context.recorder.folder) or records <= limits.MAX_SCRATCH_RECORDS
        has_spread = has_room and not is_step and len(streams[0].conditions.paths) > 1
        with ExitStack() as scope:
            scope.enter_context(reassembling_stream(context, self._traffic.payload_bytes))
            pin = None
            if self._needs_second_cpu:
                conditions = streams[0].conditions
                halfway = second_cpu.halfway(
                    conditions.plan, conditions.flow.sender, conditions.paths.values()
                )
                pin = scope.enter_context(context.network.share_forwarding(halfway))
            for stream in streams:
                stream.start_receivers(scope)
            schedule.prepare()
            context.links.reseed(context.recorder.seed_for(streams[0].id))
            beside()
            observation = Observation(context)
            observed_ns = [observation.start_ns(stream.flow.sender) for stream in streams]
            cpu = self._send(observation, sight, pin)
            self.ended_at_s = time.monotonic()
            # Whether the packets are to be gone through one by one, and fit in memory.
            has_records = (
                bool(self._feeds or observation.events() or context.draws.current)
                and records <= limits.MAX_RECORDS_WITH_EVENTS
            )
            dead = schedule.killed | schedule.crashed | set(context.network.killed)
            for stream in streams:
                stream.find_forgotten_ports(dead, sees_other_drops=sight.abilities.tells_of_drops)
                if has_records or has_spread:
                    stream.files.request_scratch_records(stream.testers.receivers)
                stream.end_receivers(has_changed=bool(observation.events()))
            for stream in streams:
                stream.wait_for_receivers()
            sight.stop()
        for stream in streams:
            stream.collect()
        observed = observation.finish(cpu)
        observed.evidence.second_cpu = pin is not None
        observed.evidence.lacks_second_cpu = self._needs_second_cpu and pin is None
        observed.evidence.moved_peers = self._state.moved_peers()
        if self._state.plan.has_events:
            # Clocks are compared over links that work.
            schedule.undo()
        sight.add_up(streams[0].clocks)
        trials = [
            stream.trial(
                sight,
                observed,
                start_ns,
                dead,
                has_records=has_records,
                has_spread=has_spread,
                feeds=self._feeds,
                draw=context.draws.current,
                # No probe goes before a channel, as its first join is to be timed too.
                convergence_s=convergence_s.get(stream.flow, convergence_s[streams[0].flow]),
            )
            for stream, start_ns in zip(streams, observed_ns, strict=True)
        ]
        self._relate(trials, has_records=has_records)
        return trials

    def undo_events(self) -> None:
        """Undoes the events of an abandoned attempt. `run` undoes its own."""
        self._schedule.undo()

    def _relate(self, trials: list[Trial], *, has_records: bool) -> None:
        """Fills in what rests on several of the streams."""
        for trial in trials:
            trial.together = [other.id for other in trials if other is not trial]
            trial.warnings += kills_without_effect(trial.events, self._state.plan)
            sending = [(0.0, trial.duration_s)]
            trial.warnings += events_without_traffic(
                trial.events, trial.interventions, trial.group, sending
            )
        if has_records and self._feeds:
            compare_feeds(trials, [stream.deliveries() for stream in self._streams])
        elif has_records and len(trials) > 1:
            left = groups_left(self._context.draws.events, trials[0].group)
            changes = (
                change for stream in self._streams for change in stream.channel_changes(left)
            )
            trials[0].channel_changes = channels.summarise(changes)
