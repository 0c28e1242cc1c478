"""Join and leave delay, from the frames that reach each receiver's own interface."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.backends.pipes import Conversation
from mcastlab.measure.evaluate.validity import CLOCK_STEP_S
from mcastlab.measure.session.runner import Runner
from mcastlab.measure.stream.commands import PROBE_PORT, Flow, Stream
from mcastlab.measure.stream.testers import Testers, has_spoken
from mcastlab.plan.model import is_source_specific
from mcastlab.results import BenchmarkMetric
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

_AT_ONCE, _PPS_EACH, _PPS_IN_ALL = 16, 1000, 4000
_TIMEOUT_S, _QUIET_S = 30.0, 1.0


def _ask(
    testers: Testers, listeners: Mapping[str, Conversation], *request: object
) -> dict[str, int | None]:
    """Has all the listeners call one of their methods at once, and returns their answers."""
    for listener in listeners.values():
        listener.say(json.dumps(request))
    waiting_s = sum(word for word in request if isinstance(word, float))
    testers.wait(list(listeners.values()), COMMAND_TIMEOUT_S + waiting_s, has_spoken)
    return {name: json.loads(listener.lines.popleft()) for name, listener in listeners.items()}


@dataclass(frozen=True)
class MembershipTest:
    runner: Runner
    flow: Flow

    def _start_listener(self, name: str, group: str, testers: Testers) -> Conversation:
        network = self.runner.context.network
        argv = network.nodes[name].python_command(Path(__file__).with_name("listener.py"))
        argv += [Stream(network.plan, self.flow, PROBE_PORT).device(name), group]
        if is_source_specific(group):
            argv.append(network.plan.address(self.flow.sender, like=group))
        return testers.start(name, argv)

    def _batch(self, names: list[str], first_group: str, suffix: str) -> list[BenchmarkMetric]:
        """Times joins and leaves, each in a group of its own, so that no other's join opens the way."""
        network, flow = self.runner.context.network, Flow(self.flow.sender, first_group, len(names))
        pps = min(_PPS_EACH * len(names), _PPS_IN_ALL) / self.runner.timeout_scale**2
        delay_s = self.runner.conditions(self.flow, Traffic(32, 1, 1)).longest_delay_s
        longest_s = _TIMEOUT_S + 4 * delay_s
        quiet_s = _QUIET_S * self.runner.timeout_scale + delay_s
        self.runner.context.rest()
        with Testers(network, Stream(network.plan, flow, PROBE_PORT)) as testers:
            listeners = {
                name: self._start_listener(name, str(ip_address(first_group) + index), testers)
                for index, name in enumerate(names)
            }
            _ask(testers, listeners, "listen", 0)
            watch = network.watch()
            traffic = Traffic(32, pps, round(pps * 3 * longest_s))
            testers.start_sender(traffic, MAX_TTL, 3 * longest_s)
            is_flooded = _ask(testers, listeners, "listen", quiet_s)
            listeners = {name: listeners[name] for name in names if not is_flooded[name]}
            join_ns = _ask(testers, listeners, "join", longest_s)
            # A join is sent twice, and its second copy would undo a leave that came too soon.
            _ask(testers, listeners, "listen", _QUIET_S)
            leave_ns = _ask(testers, listeners, "leave", longest_s, quiet_s)
        clock_was_set = abs(watch.read().clock_step_s) > CLOCK_STEP_S

        def metric(title: str, name: str, nanoseconds: int | None, reason: str) -> BenchmarkMetric:
            if clock_was_set:
                nanoseconds, reason = None, "The clock was set meanwhile."
            value = None if nanoseconds is None else max(0, nanoseconds) / 1e6
            return BenchmarkMetric(
                name=title + suffix,
                subject=name,
                unit="ms",
                value=value,
                reason=reason if value is None else None,
                by_machine=clock_was_set,
            )

        metrics = []
        for name in names:
            never = f"No packet came within {longest_s:.0f} s."
            if is_flooded[name]:
                never = "The stream reaches it whether it has joined or not."
            endless = f"Packets still came after {longest_s:.0f} s."
            has_joined = join_ns.get(name) is not None
            metrics += [
                metric("join delay", name, join_ns.get(name), never),
                metric("leave delay", name, leave_ns.get(name), endless if has_joined else never),
            ]
        return metrics

    def run(self, unused_groups: int, suffix: str = "") -> list[BenchmarkMetric]:
        """Times all receivers, in groups from `unused_groups` beyond the flow's, which are new."""
        names, metrics = self.runner.context.network.plan.named("receiver"), []
        for start in range(0, len(names), _AT_ONCE):
            first = str(ip_address(self.flow.group) + unused_groups + start)
            self.runner.context.progress(f"join and leave delay{suffix}")
            metrics += self._batch(names[start : start + _AT_ONCE], first, suffix)
        return metrics
