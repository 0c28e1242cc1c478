"""Probes and trials on one live network."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from mcastlab.errors import LabError
from mcastlab.measure.diagnosis import switches
from mcastlab.measure.diagnosis.counters import CounterReading, read_relays
from mcastlab.measure.diagnosis.events import EarlierChanges
from mcastlab.measure.evaluate.conditions import StreamConditions
from mcastlab.measure.observe import proc_net
from mcastlab.measure.observe.network_state import NetworkState
from mcastlab.measure.polling import polling
from mcastlab.measure.session import routes, settling, tree
from mcastlab.measure.session.context import Abandoned, LabContext
from mcastlab.measure.session.failed_probe import probe_failure
from mcastlab.measure.session.schedule import PRUNING_S
from mcastlab.measure.stream.attempt import Attempt
from mcastlab.measure.stream.commands import PROBE_PORT, Flow, Stream
from mcastlab.measure.stream.testers import Testers
from mcastlab.plan.paths import for_receivers
from mcastlab.results import Event, Trial
from mcastlab.spec.limits import MAX_TTL
from mcastlab.spec.traffic import Traffic

_FORMING_S, _WAKING_S, _ATTACHING_S, _RECONNECTING_S = 60.0, 2.0, 5.0, 10.0
# How long PIM's paths must stay the same, and how long they may take to.
_STEADY_S, _STEADYING_S = 0.3, 10.0
# A timer of the bridge's may run this much over.
_TIMER_SLACK = 1.25
_REBUILDS = 3


class Runner:
    def __init__(self, context: LabContext) -> None:
        self.context, self.state = context, NetworkState(context)
        self._network, self._links = context.network, context.links
        self._forwarder = context.forwarder
        self.timeout_scale, self.conditions = self.state.timeout_scale, self.state.conditions
        plan = context.network.plan
        self._first_flows = [Flow(sender, plan.groups[0]) for sender in plan.named("sender")]
        self._forming_s, self._settled_at_s = 0.0, time.monotonic()
        self._members: dict[Flow, Testers] = {}
        self.convergence_s: dict[Flow, float] = {}
        self._used_at: dict[Flow, float] = {}
        # When each flow was last waited for. Changes since then may still keep it from arriving.
        self._awaited_at: dict[Flow, float] = {}
        self.has_run_events = False

    def close(self) -> None:
        for testers in self._members.values():
            testers.close()

    def _time_for_handshakes_s(self, on_quick_links_s: float) -> float:
        delays_s = sum(state.impairment.delay_s for state in self._links.states().values())
        return on_quick_links_s * self.timeout_scale + 20 * delays_s

    def converge(self) -> None:
        """Starts forwarders and impairments, in the order that suits them, until packets arrive."""
        plan = self._network.plan
        if plan.has_measured_tree:
            self._links.apply_planned()
        self._network.start_forwarder()
        start = time.monotonic()
        self._settle_paths()
        # A probe would not wait for peers that have no receiver, although they get the stream too.
        timeout_s = self._forwarder.converges_within_s * self.timeout_scale
        if self._network.await_connections(timeout_s) or plan.has_measured_tree or plan.timers:
            self._forming_s = time.monotonic() - start
        if not plan.has_measured_tree:
            impairments = list(filter(None, plan.impairments().values()))
            is_harmless = plan.mode == "overlay" and all(link.only_delays for link in impairments)
            if self._forwarder.follows_joins and impairments and not is_harmless:
                # A protocol first converges on clean links: one lost join can cost it a minute.
                for flow in self._first_flows:
                    self.probe(flow)
            self._links.apply_planned()
        for flow in self._first_flows:
            self.probe(flow)
        # Now, before a user's program can have opened any.
        self._note_tunnel_ports()
        if self._network.follows_joins and plan.has_snooping:
            # A switch floods until hosts have had time to answer the first query that it heard.
            waits_s = [node.snooping.response_s for node in plan.nodes.values() if node.snooping]
            if self._forwarder.follows_joins:
                waits_s.append(self._forwarder.query_response_s(plan))
            time.sleep(_TIMER_SLACK * max(waits_s))

    def _note_tunnel_ports(self) -> None:
        for name in self._network.plan.parents():
            ports = proc_net.bound_ports(self._network.nodes[name]) - {PROBE_PORT}
            self.context.tunnel_ports.update(ports)

    def settle(self) -> None:
        """Waits until packets again reach each receiver that nothing cuts off, or raises."""
        self._settle_paths()
        self._await_tunnels(self._first_flows[0], until_stable=True)
        if self.context.watched:
            # A watch would take the probes for a program's packets.
            return
        for flow in dict.fromkeys([*self._first_flows, *self.convergence_s]):
            with self._awaiting(flow) as changes:
                self._probe_after(changes, flow, is_patient=True)

    @contextmanager
    def _awaiting(self, flow: Flow) -> Iterator[list[Event]]:
        """Yields the changes since the flow was last waited for. If the block fails, they remain."""
        start_s, changes = time.monotonic(), self._links.made_since(self._awaited_at.get(flow, 0))
        yield [change for change in changes if change.kind != "impair" or self._has_soft_state]
        self._awaited_at[flow] = start_s

    @property
    def _has_soft_state(self) -> bool:
        """Whether forwarding rests on anything that must be learnt again once it is lost."""
        has_daemons = any(node.forwarding for node in self._network.nodes.values())
        return self._network.follows_joins or has_daemons or self._forwarder.repairs_itself

    def _await_tunnels(self, flow: Flow, *, until_stable: bool = False) -> None:
        plan = self._network.plan
        if plan.overlay and not plan.has_measured_tree and self._links.made_since(0):
            timeout_s = self._time_for_handshakes_s(_RECONNECTING_S)
            settling.wait_for_tunnels(self.context, flow, timeout_s, until_stable=until_stable)

    def _probe_after(self, changes: Sequence[Event], flow: Flow, *, is_patient: bool) -> None:
        """Probes the receivers that nothing cuts off. Notes which have yet to get a packet."""
        if not changes:
            return
        plan, has_soft_state = self.state.plan, self._has_soft_state
        earlier = EarlierChanges(changes, {path.receiver for path in plan.paths_from(flow.sender)})
        if has_soft_state:
            self.state.earlier_changes[flow] = earlier
        if not (reachable := settling.Connectivity(self.context, flow).receivers(plan)):
            return
        try:
            self.probe(flow, _WAKING_S * self.timeout_scale, only=reachable)
        except LabError:
            if not (is_patient and has_soft_state):
                raise
            earlier.is_overdue = True
            self._renew_memberships(flow, earlier.unreached)
            self.probe(flow, only=reachable)

    def _renew_memberships(self, flow: Flow, names: Collection[str]) -> None:
        """Has receivers join anew: a switch or router that forgot them may not ask for minutes."""
        lasting = self._members[flow].receivers if flow in self._members else {}
        for name in lasting.keys() & names:
            lasting[name].say("leave")
            lasting[name].say("join")

    def _await_forwarding(self, flow: Flow) -> None:
        """Waits out what changes have left behind. If nothing arrives, the trial is there to say so."""
        self.state.earlier_changes.pop(flow, None)
        with self._awaiting(flow) as changes:
            mending = list(filter(settling.may_mend, changes))
            with suppress(LabError):
                is_measured = self._network.plan.has_measured_tree
                if is_measured and any(change.kind != "impair" for change in mending):
                    self._settle_paths()
                elif mending:
                    self._await_tunnels(flow)
            if flow in self.convergence_s:
                with suppress(LabError):
                    self._probe_after(changes, flow, is_patient=bool(mending))

    def _settle_paths(self) -> None:
        """Waits until the routes fit the links, and the peers of a measured tree have their parents."""
        self._settled_at_s, flow = time.monotonic(), self._first_flows[0]
        routes.settle_routes(self.context, flow, self.timeout_scale)
        if self._network.plan.has_measured_tree:
            timeout_s = self._time_for_handshakes_s(_FORMING_S)
            tree.wait_until_stable(self.context, flow, timeout_s)
        if self._network.plan.has_measured_tree or self._network.plan.routes_can_change:
            self.state.follow(
                flow, CounterReading(relays=read_relays(self._network.nodes, self._forwarder))
            )

    def _wait_for_steady_paths(self, flow: Flow) -> None:
        """Waits until PIM's paths stay the same. A first packet may come by the rendezvous point."""
        graph, earlier, steady_since_s = self._links.rerouter.graph, None, 0.0
        for waited_s in polling(_STEADYING_S * self.timeout_scale, _STEADY_S / 3):
            states = routes.read_routes(self.context, flow)
            paths = routes.traces(self.state.plan, graph, flow, states)
            if paths != earlier or not all(paths.values()):
                earlier, steady_since_s = paths, waited_s
            elif waited_s - steady_since_s > _STEADY_S * self.timeout_scale:
                return

    def probe(
        self,
        flow: Flow,
        timeout_s: float | None = None,
        *,
        only: Collection[str] | None = None,
    ) -> None:
        """Sends until every receiver has had a packet, or raises with the hop and the cause."""
        plan, links = self.state.plan, self._links.states()
        is_for_all = only is None or len(only) == len(plan.paths_from(flow.sender))
        plan = plan if only is None else for_receivers(plan, only)
        conditions = StreamConditions(plan, self._forwarder, flow, links, self.timeout_scale)
        conditions = conditions.for_probe(timeout_s)
        timeout_s = conditions.traffic.duration_s
        with ExitStack() as scope:
            testers = scope.enter_context(Testers(self._network, Stream(plan, flow, PROBE_PORT)))
            testers.start_receivers()
            start = time.monotonic()
            sender = testers.start_sender(conditions.traffic, MAX_TTL, timeout_s)

            def show() -> None:
                reached = sum(bool(receiver.lines) for receiver in testers.receivers.values())
                waited = time.monotonic() - start
                self.context.show_waiting(
                    f"probe from {flow.sender}: {reached} of {len(conditions.paths)} receivers after {waited:.0f} s"
                )

            unreached = testers.unreached(timeout_s, show)
            took_s = time.monotonic() - start
            if self._forwarder.chooses_routes and plan.routing == "ospf" and not unreached:
                self._wait_for_steady_paths(flow)
            sender.close()
            if earlier := self.state.earlier_changes.get(flow):
                earlier.unreached -= conditions.paths.keys() - unreached
            if unreached:
                if not self.convergence_s:
                    self._note_tunnel_ports()
                raise probe_failure(self.state, conditions, testers, unreached)
            # Where routes follow joins, these receivers stay, or each trial would wait for its join.
            if is_for_all and self._network.follows_joins and flow not in self._members:
                self._members[flow] = testers
                scope.pop_all()
        if is_for_all:
            self.convergence_s.setdefault(flow, round(self._forming_s + took_s, 3))
            self._used_at[flow] = time.monotonic()
        # Probes still under way would end up in the first trial's counters.
        time.sleep(conditions.counted_after_s)

    def leave(self, flow: Flow) -> None:
        """Ends the memberships that last between trials. The next trial begins with a probe."""
        self.convergence_s.pop(flow, None)
        if testers := self._members.pop(flow, None):
            testers.close()

    def drop_ageing_members(self) -> None:
        """Ends lasting memberships where nobody queries, or later trials would find them older."""
        unasked = [
            lan.snooping
            for lan in self._network.plan.nodes.values()
            if lan.snooping and switches.nobody_queries(self._network, lan)
        ]
        if not (unasked and self._members):
            return
        # Those of all streams, since a host that is still a member reports no new join.
        self.close()
        self._members.clear()
        if not all(snooping.flood for snooping in unasked):
            # Such a switch asks after a leave, and the answers would renew the next membership.
            time.sleep(PRUNING_S)

    def wake(self, flow: Flow) -> None:
        """Makes sure that the way is open, as far as a probe can."""
        plan = self._network.plan
        if plan.routes_can_change and self._links.changed_at_s > self._settled_at_s:
            self._settled_at_s = time.monotonic()
            routes.settle_routes(self.context, flow, self.timeout_scale)
        self._await_forwarding(flow)
        if flow not in self.convergence_s:
            self.probe(flow)
        elif (
            (self._network.follows_joins and flow not in self._members)
            or time.monotonic() - self._used_at[flow] > self._forwarder.keeps_idle_routes_s
            or (self._forwarder.chooses_routes and self._settled_at_s > self._used_at[flow])
        ):
            # If nothing arrives, the trial is there to say so.
            with suppress(LabError):
                self.probe(flow, _WAKING_S * self.timeout_scale)

    def trials(
        self, flows: Sequence[Flow], traffic: Traffic, ttl: int = MAX_TTL, *, is_step: bool = False
    ) -> list[Trial]:
        """Records a trial for each stream, and tries again if the machine has spoiled one."""
        return self.context.retrying(
            lambda: self._attempt(flows, traffic, ttl, lambda: None, is_step)
        )

    def trial(self, flow: Flow, traffic: Traffic) -> Trial:
        """Records a step of a benchmark."""
        return self.trials([flow], traffic, is_step=True)[0]

    def attempt(self, flow: Flow, traffic: Traffic, beside: Callable[[], object]) -> Trial:
        """Records a step, in one try. `beside` is called just before the sender starts."""
        return self._attempt([flow], traffic, MAX_TTL, beside, is_step=True)[0]

    def _attempt(
        self,
        flows: Sequence[Flow],
        traffic: Traffic,
        ttl: int,
        beside: Callable[[], object],
        is_step: bool,
    ) -> list[Trial]:
        self.context.rest()
        self.drop_ageing_members()
        for flow in flows:
            self.wake(flow)
        attempt = Attempt(self.state, flows, traffic, ttl, self._members)
        try:
            trials = attempt.run(self.convergence_s, beside, is_step=is_step)
        except Abandoned:
            if self._network.plan.has_events:
                attempt.undo_events()
                self._recover_from_events(())
            raise
        except (LabError, OSError):
            # A lab that stays up must be as it was, for when the fault has been mended.
            with suppress(LabError, OSError):
                attempt.undo_events()
            raise
        self._used_at |= dict.fromkeys(flows, attempt.ended_at_s)
        for trial in trials:
            self.context.recorder.add_trial(trial)
        if self._network.plan.has_events:
            self._recover_from_events(flows)
        return trials

    def _recover_from_events(self, flows: Sequence[Flow]) -> None:
        """Waits for the network after a trial's events, but not for what a user has left broken."""
        if self._network.killed or any(state.down for state in self._links.states().values()):
            with suppress(LabError):
                self.restore()
            return
        self.restore()
        for flow in flows:
            with self._awaiting(flow) as changes:
                if changes:
                    with suppress(LabError):
                        self._await_tunnels(flow)
                    self._probe_after(changes, flow, is_patient=True)
                else:
                    self.probe(flow)

    def restore(self) -> None:
        """Brings back the routes and the measured tree that the last trial began with."""
        wanted, self.has_run_events = self.state.plan, True
        if not wanted.has_measured_tree:
            self._settle_paths()
            return
        relays = read_relays(self._network.nodes, self._forwarder)
        if {name: relay.parent for name, relay in relays.items()} == wanted.parents():
            # A peer may be about to give its parent up.
            self._settle_paths()
            if self.state.plan.parents() == wanted.parents():
                return
        routes.settle_routes(self.context, self._first_flows[0], self.timeout_scale)
        timeout_s = self._time_for_handshakes_s(_ATTACHING_S)
        # On a busy machine a peer may measure its parent as slow, and move away at once.
        for _ in range(_REBUILDS):
            is_rebuilt = tree.rebuild(self._network, self._forwarder, wanted, timeout_s)
            self._settle_paths()
            if not is_rebuilt or self.state.plan.parents() == wanted.parents():
                return
