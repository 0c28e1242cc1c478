"""Which of a receiver's lost packets the changes to the network account for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mcastlab.measure.diagnosis.suspects import Gap, Shortfall, Suspect
from mcastlab.measure.observe.seen_flow import Stop
from mcastlab.plan.model import Path, Plan
from mcastlab.results import OUTAGE_PACKETS, Event

# More findings of one kind at one place are told as one.
_MOST_APART = 3
# A change is noted before it is made, which takes this long on a slow machine.
_TAKES_EFFECT_S = 1.0
_WORDS = {
    "link_down": "the link {} went down",
    "kill": "the forwarder on {} was killed",
    "crash": "{} crashed",
    "join": "the join of {} was taking effect",
}


@dataclass
class EarlierChanges:
    """Changes to links and forwarders before a stream began, the latest last."""

    events: Sequence[Event]
    # The receivers that no probe has reached since.
    unreached: set[str]
    # Whether the forwarder has had all the time that it takes to converge.
    is_overdue: bool = False

    def may_affect(self, shortfall: Shortfall) -> bool:
        """Whether the changes can explain a loss. A path that stays dead has another fault."""
        stays_dead = self.is_overdue and shortfall.lost == shortfall.sent
        return shortfall.receiver in self.unreached and not stays_dead


def forwarders(plan: Plan, path: Path) -> Sequence[str]:
    """Returns the nodes whose forwarder a path depends on."""
    return {"native": path.nodes[1:-1], "overlay": path.relays, "unicast": []}[plan.mode]


def touches(plan: Plan, path: Path, event: Event) -> bool:
    """Whether the event happened on the path that the receiver had when the trial began."""
    if event.link:
        return bool({event.link, event.link[::-1]} & set(path.links()))
    if event.kind in ("join", "leave") or (event.kind == "crash" and event.node == path.receiver):
        return event.node == path.receiver
    return event.node in forwarders(plan, path)


def _subject(event: Event) -> str:
    return "-".join(event.link) if event.link else event.node or ""


def _at(stop: Stop, event: Event, words: str, *, is_cut: bool) -> Suspect:
    """Puts an event's loss where the packets were last seen, which may be ahead of the event."""
    is_at_link = bool(event.link) and {stop.node, stop.towards} == {*(event.link or ())}
    cause = "link_down" if is_cut and is_at_link else "event"
    return Suspect(cause, stop.node, stop.towards if is_at_link or stop.is_on_link else None, words)


@dataclass(frozen=True, eq=False)
class Blame:
    """An event that accounts for a gap: surely if it `is_cut`, or else unless another cause does."""

    event: Event
    is_cut: bool

    def at(self, stop: Stop) -> Suspect:
        event = self.event
        words = f"lost after the event {event.kind} of {{}}"
        if self.is_cut:
            words = _WORDS.get(event.kind, "the link {} had been down, and came up")
        timed = f"{words.format(_subject(event))} at {max(0, event.at_s):.2f} s"
        return replace(
            _at(stop, event, timed, is_cut=self.is_cut), kind=words.format(_subject(event))
        )


def merged(counts: Mapping[Suspect, int]) -> dict[Suspect, int]:
    """Tells many events of one kind at one place as one."""
    alike: dict[Suspect, list[Suspect]] = {}
    for suspect in counts:
        alike.setdefault(replace(suspect, words=suspect.kind or suspect.words), []).append(suspect)
    found: dict[Suspect, int] = {}
    for kind, group in alike.items():
        as_one = replace(kind, words=f"{kind.words}, {len(group):,} times")
        apart = {suspect: counts[suspect] for suspect in group}
        found |= apart if len(group) <= _MOST_APART else {as_one: sum(apart.values())}
    return found


def _is_at_onset(gap: Gap, event: Event) -> bool:
    return gap.start_s <= event.at_s + _TAKES_EFFECT_S and gap.end_s >= event.at_s


def _nearest(events: Sequence[Event], gap: Gap) -> Event:
    return min(events, key=lambda event: abs(gap.start_s - event.at_s))


def _may_reach(plan: Plan, event: Event) -> bool:
    """Whether an event can cost packets off its own path, by changing the paths."""
    if event.kind in ("join", "leave"):
        return False
    node = plan.nodes[event.node] if event.node else None
    if plan.has_measured_tree and (node is None or node.relay):
        return True
    return plan.routes_can_change and (node is None or node.role == "router")


def blame_earlier(
    plan: Plan,
    shortfall: Shortfall,
    earlier: EarlierChanges | None,
    stop: Stop,
    *,
    has_lost_a_tunnel: bool,
) -> Suspect | None:
    """Returns the change before the stream that the receiver's path had not got over, if any."""
    if earlier is None or not (has_lost_a_tunnel or earlier.may_affect(shortfall)):
        return None
    on_path = [event for event in earlier.events if touches(plan, shortfall.paths[0], event)]
    for event in reversed(on_path or [own for own in earlier.events if _may_reach(plan, own)]):
        what = f"the event {event.kind} of {_subject(event)}"
        words = f"forwarding had not recovered from {what} before the trial"
        return _at(stop, event, words, is_cut=False)
    return None


def _first_ups(events: Sequence[Event]) -> list[Event]:
    """Returns the events that bring up a link which no event of the trial had taken down."""
    first: dict[frozenset[str], Event] = {}
    for event in events:
        if event.link and event.kind != "impair":
            first.setdefault(frozenset(event.link), event)
    return [event for event in first.values() if event.kind == "link_up"]


def blame(plan: Plan, shortfall: Shortfall, events: Sequence[Event]) -> dict[Gap | None, Blame]:
    """Returns the event for each gap that has one, or for all loss where gaps are not known."""
    # It is owed nothing from its own crash on.
    events = [own for own in events if (own.kind, own.node) != ("crash", shortfall.receiver)]
    paths = shortfall.paths
    on_path = [event for event in events if any(touches(plan, taken, event) for taken in paths)]
    touching = set(map(id, on_path))
    possible = [event for event in events if id(event) in touching or _may_reach(plan, event)]
    if shortfall.gaps is None:
        first = [event for event in on_path if event.kind in _WORDS] or possible
        return {None: Blame(first[0], is_cut=False)} if first else {}

    gaps, blames = set(shortfall.gaps), dict[Gap | None, Blame]()

    def cut(gap: Gap, event: Event) -> None:
        gaps.remove(gap)
        blames[gap] = Blame(event, is_cut=True)

    joins = [event for event in on_path if event.kind == "join"]
    for gap in [gap for gap in gaps if gap.is_at_join and joins]:
        cut(gap, _nearest(joins, gap))
    for event in _first_ups(on_path):
        if began := [gap for gap in gaps if gap.start_s < event.at_s]:
            cut(max(began, key=lambda gap: gap.lost), event)
    cutting = [event for event in on_path if event.kind in _WORDS and event.kind != "join"]
    for event in cutting:
        near = [gap for gap in gaps if _is_at_onset(gap, event)]
        if plan.tunnels.resends_for_s:
            # A short failure may have been recovered from, and must not take the next one's gap.
            near = [gap for gap in near if _nearest(cutting, gap).at_s == event.at_s]
        if near:
            cut(max(near, key=lambda gap: (gap.lost, -gap.start_s)), event)
    aftermath = [Blame(event, is_cut=False) for event in possible]
    for gap in gaps:
        earlier = [
            own
            for own in aftermath
            if own.event.at_s <= gap.end_s
            and (gap.lost >= OUTAGE_PACKETS or _is_at_onset(gap, own.event))
        ]
        if earlier:
            begun = [own for own in earlier if own.event.at_s <= gap.start_s]
            blames[gap] = begun[-1] if begun else earlier[0]
    return blames
