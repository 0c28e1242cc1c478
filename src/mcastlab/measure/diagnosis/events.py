"""Which of a receiver's lost packets the changes to the network account for."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcastlab.measure.diagnosis.suspects import Gap, Shortfall, Suspect
from mcastlab.plan.model import Path, Plan
from mcastlab.results import OUTAGE_PACKETS, Event

# More findings of one kind at one place are told as one.
_MOST_APART = 3
# A change is noted before it is made, which takes this long on a slow machine.
_TAKES_EFFECT_S = 1.0
_WORDS = {
    "link_down": "the link went down",
    "kill": "its forwarder was killed",
    "crash": "it crashed",
    "join": "its join was taking effect",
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
        return shortfall.path.receiver in self.unreached and not stays_dead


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


def _place(event: Event, path: Path) -> tuple[str, str | None]:
    if not event.link:
        return event.node or path.receiver, None
    is_against_the_stream = event.link not in path.links() and event.link[::-1] in path.links()
    return event.link[::-1] if is_against_the_stream else event.link


def _suspect(event: Event, path: Path, lost: float, *, is_cut: bool) -> Suspect:
    node, towards = _place(event, path)
    words = _WORDS[event.kind] if is_cut else f"lost after the event {event.kind}"
    cause = "link_down" if is_cut and event.link else "event"
    return Suspect(cause, node, towards, f"{words} at {max(0, event.at_s):.2f} s", lost, lost)


def _merged(suspects: list[Suspect]) -> list[Suspect]:
    alike: dict[Suspect, list[Suspect]] = {}
    for suspect in suspects:
        kind = replace(suspect, words=suspect.words.rpartition(" at ")[0], most=0, likely=0)
        alike.setdefault(kind, []).append(suspect)
    merged = []
    for kind, group in alike.items():
        lost = sum(suspect.most for suspect in group)
        as_one = replace(kind, words=f"{kind.words}, {len(group):,} times", most=lost, likely=lost)
        merged += group if len(group) <= _MOST_APART else [as_one]
    return merged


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
    plan: Plan, shortfall: Shortfall, earlier: EarlierChanges | None, *, has_lost_a_tunnel: bool
) -> list[Suspect]:
    """Returns the change before the stream that the receiver's path had not got over, if any."""
    if earlier is None or not (has_lost_a_tunnel or earlier.may_affect(shortfall)):
        return []
    path = shortfall.path
    on_path = [event for event in earlier.events if touches(plan, path, event)]
    possible = on_path or [event for event in earlier.events if _may_reach(plan, event)]
    return [
        Suspect(
            "event",
            *_place(event, path),
            f"forwarding had not recovered from the event {event.kind} before the trial",
        )
        for event in possible[-1:]
    ]


def _first_ups(events: Sequence[Event]) -> list[Event]:
    """Returns the events that bring up a link which no event of the trial had taken down."""
    first: dict[frozenset[str], Event] = {}
    for event in events:
        if event.link and event.kind != "impair":
            first.setdefault(frozenset(event.link), event)
    return [event for event in first.values() if event.kind == "link_up"]


def blame(
    plan: Plan, shortfall: Shortfall, events: Sequence[Event]
) -> tuple[list[Suspect], list[Suspect]]:
    """Returns the events that surely cut the stream, and those to blame for unexplained loss."""
    path = shortfall.path
    # It is owed nothing from its own crash on.
    events = [event for event in events if (event.kind, event.node) != ("crash", path.receiver)]
    paths = (path, *shortfall.later_paths)
    on_path = [event for event in events if any(touches(plan, taken, event) for taken in paths)]
    touching = set(map(id, on_path))
    possible = [event for event in events if id(event) in touching or _may_reach(plan, event)]
    if shortfall.gaps is None:
        first = [event for event in on_path if event.kind in _WORDS] or possible
        return [], [
            _suspect(event, path, math.inf, is_cut=event.kind in _WORDS) for event in first[:1]
        ]

    gaps, cuts = set(shortfall.gaps), []
    joins = [event for event in on_path if event.kind == "join"]
    for gap in sorted(
        (gap for gap in gaps if gap.is_at_join and joins), key=lambda gap: gap.start_s
    ):
        gaps.remove(gap)
        cuts.append(_suspect(_nearest(joins, gap), path, gap.lost, is_cut=True))
    for event in _first_ups(on_path):
        if began := [gap for gap in gaps if gap.start_s < event.at_s]:
            gaps.remove(cut := max(began, key=lambda gap: gap.lost))
            words = f"the link had been down, and came up at {max(0, event.at_s):.2f} s"
            cuts.append(Suspect("link_down", *_place(event, path), words, cut.lost, cut.lost))
    cutting = [event for event in on_path if event.kind in _WORDS and event.kind != "join"]
    for event in cutting:
        near = [gap for gap in gaps if _is_at_onset(gap, event)]
        if plan.tunnels.resends_for_s:
            # A short failure may have been recovered from, and must not take the next one's gap.
            near = [gap for gap in near if _nearest(cutting, gap).at_s == event.at_s]
        if near:
            gaps.remove(cut := max(near, key=lambda gap: (gap.lost, -gap.start_s)))
            cuts.append(_suspect(event, path, cut.lost, is_cut=True))
    aftermath: Counter[int] = Counter()
    for gap in gaps:
        earlier = [
            index
            for index, event in enumerate(possible)
            if event.at_s <= gap.end_s and (gap.lost >= OUTAGE_PACKETS or _is_at_onset(gap, event))
        ]
        if earlier:
            begun = [index for index in earlier if possible[index].at_s <= gap.start_s]
            aftermath[begun[-1] if begun else earlier[0]] += gap.lost
    after = [
        _suspect(possible[index], path, lost, is_cut=False)
        for index, lost in sorted(aftermath.items())
    ]
    return _merged(cuts), _merged(after)
