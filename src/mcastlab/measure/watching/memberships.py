"""When programs joined and left a group, as their host's IGMP and MLD reports tell."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from mcastlab.backends.node import NodeHandle
from mcastlab.measure.mcastperf import FlowKey, MembershipChange
from mcastlab.measure.observe import proc_net
from mcastlab.plan.model import is_ipv6, is_source_specific
from mcastlab.results import Event

# A player may join its next channel this long before it leaves the last.
_TOGETHER_S = 0.25
# Whether each source is wanted. `None` stands for all others.
Filter = dict[str | None, bool]


def read_filter(node: NodeHandle, group: str) -> Filter:
    if not (node.is_member(group) and is_source_specific(group)):
        return {None: node.is_member(group)}
    rows = proc_net.rows(node, "mcfilter6" if is_ipv6(group) else "mcfilter")
    listed = (
        row[3] for row in rows if ip_address(int(row[2], 16)) == ip_address(group) and int(row[4])
    )
    wanted: Filter = {str(ip_address(int(source, 16))): True for source in listed}
    return wanted | {None: not wanted}


@dataclass(frozen=True)
class Memberships:
    """One host's memberships during a watch."""

    name: str
    # By group, from when its watcher had started.
    at_first: Mapping[str, Filter]
    reports: Sequence[MembershipChange]
    # When the watch began, on the host's clock.
    began_ns: int

    def _states(self, key: FlowKey) -> Iterator[tuple[float, bool]]:
        wanted = dict(self.at_first[key.group])
        yield -1, wanted.get(key.source, wanted[None])
        own = [report for report in self.reports if report.group == key.group]
        for report, after in zip(own, [*own[1:], None], strict=False):
            if report.source is None:
                wanted.clear()
            wanted[report.source] = report.joins
            # One message may have several parts.
            if after is None or after.at_ns != report.at_ns:
                yield (report.at_ns - self.began_ns) / 1e9, wanted.get(key.source, wanted[None])

    def changes(self, key: FlowKey, happened: Iterable[Event] = ()) -> tuple[bool, list[Event]]:
        """Returns whether the host wanted a flow at the start, and its later joins and leaves."""
        steps: list[tuple[float, bool | str]] = [*self._states(key)]
        steps += [(event.at_s, event.kind) for event in happened if event.node == self.name]
        was_member = is_member = wants = has_crashed = False
        events = []
        for at_s, step in sorted(steps, key=lambda step: max(0, step[0])):
            if isinstance(step, bool):
                wants = step
            elif step in ("crash", "restart"):
                has_crashed = step == "crash"
            if at_s < 0:
                was_member = wants
            elif (wants and not has_crashed) != is_member and step != "crash":
                kind, verb = ("join", "joined") if wants else ("leave", "left")
                message = f"{self.name} {verb} {key.group}"
                events.append(
                    Event(
                        at_s=round(at_s, 6),
                        kind=kind,
                        node=self.name,
                        group=key.group,
                        message=message,
                    )
                )
            is_member = wants and not has_crashed
        return was_member, events

    def ever(self, key: FlowKey) -> bool:
        was_member, events = self.changes(key)
        return was_member or bool(events)

    def overlaps(self, key: FlowKey, start_s: float, end_s: float) -> bool:
        """Whether the host was a member between two times, give or take the delay of a report."""
        is_member, events = self.changes(key)
        start_s, end_s = start_s + _TOGETHER_S, end_s - _TOGETHER_S
        for event in events:
            if event.at_s <= start_s:
                is_member = event.kind == "join"
            elif event.at_s < end_s:
                return True
        return is_member and start_s < end_s

    def left_for(self, key: FlowKey, joined_s: float) -> str | None:
        """Returns the group that the host had left last, if its join was a change of channel."""
        events = (
            event for group in self.at_first for event in self.changes(key._replace(group=group))[1]
        )
        leaves = (
            event
            for event in events
            if event.kind == "leave" and event.at_s < joined_s + _TOGETHER_S
        )
        last = max(leaves, key=lambda leave: leave.at_s, default=None)
        return last.group if last and last.group != key.group else None
