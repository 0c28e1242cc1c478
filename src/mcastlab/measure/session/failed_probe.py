"""Says where a probe's packets stop, by watching a few more of them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mcastlab.backends.node import COMMAND_TIMEOUT_S
from mcastlab.errors import LabError
from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.suspects import Shortfall
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.evaluate.waiting import LINGER_S
from mcastlab.measure.mcastperf import SenderStats
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.observe.sight import Sight
from mcastlab.measure.session import routes
from mcastlab.measure.stream.testers import Testers
from mcastlab.results import Finding
from mcastlab.spec.limits import MAX_TTL

_SENDING_S = 0.2


def _findings(
    state: NetworkState, conditions: StreamConditions, testers: Testers, unreached: Sequence[str]
) -> list[Finding]:
    context, flow, before = state.context, conditions.flow, state.read(conditions.flow)
    count = max(1, round(conditions.traffic.intended_pps * _SENDING_S))
    with Sight(context, [conditions], testers=[testers.stream]) as sight:
        sender = testers.start_sender(
            replace(conditions.traffic, count=count), MAX_TTL, conditions.time_limit_s
        )
        (stats,) = testers.results(SenderStats, [sender], COMMAND_TIMEOUT_S)
        time.sleep(conditions.longest_delay_s + LINGER_S * conditions.timeout_scale)
        sight.stop()
        sight.add_up({})
        delta = state.read(flow).since(before)
        delta.protocols = routes.read_protocols(context, flow)
        delta.forgotten = switches.forgotten_ports(
            context.network, flow.group, (), sees_other_drops=sight.abilities.tells_of_drops
        )
        seen, sent = sight.flow(flow.sender, lambda _: True), max(count, *stats.sent_per_target)
        return sight.diagnosis(conditions, delta, seen, sent).of(
            [Shortfall([conditions.paths[name]], sent, sent) for name in unreached]
        )


def probe_failure(
    state: NetworkState, conditions: StreamConditions, testers: Testers, unreached: Sequence[str]
) -> LabError:
    flow, findings = conditions.flow, _findings(state, conditions, testers, unreached)
    return LabError(
        f"no probe from {flow.sender} to {flow.group} reached {', '.join(unreached)} "
        f"in {conditions.traffic.duration_s:.0f} s."
        + "".join(f"\n  {finding.message}" for finding in findings)
    )
