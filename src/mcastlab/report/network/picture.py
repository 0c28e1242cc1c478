"""One picture of a network as SVG: as planned, or as a snapshot found it."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment

from mcastlab.plan.model import Node, Plan
from mcastlab.report.figures.charts import Point
from mcastlab.report.figures.svg_text import printable
from mcastlab.report.network.drawing import BOX_HEIGHT, Box, Curve, draw
from mcastlab.report.templating import templates
from mcastlab.results import LinkState
from mcastlab.results.snapshot import LiveLink, Rate, Snapshot
from mcastlab.spec import units

# Room for a rate between two boxes.
_GAP = 92
# Below this, a link most likely has only hellos and heartbeats. The tables still show it.
_LEAST_SHOWN_BPS = 8e3
# With more links, or on a shorter one, a label says only what is wrong with it.
_MOST_DESCRIBED_LINKS, _LEAST_LABELLED_LENGTH = 60, 75
_ARROW, _LABEL_WIDTH = 10, 64


def _show_bps(rate: Rate | None) -> str:
    """Formats a rate to three digits, as more would only flicker."""
    if rate is None:
        return "n/a"
    return units.show_rate(float(f"{rate.bps:.3g}")) if rate.bps else "0"


def _finalized(value: object) -> object:
    if isinstance(value, float):
        return round(value, 1)
    return printable(value) if type(value) is str else value


@cache
def picture_templates(package: str = "mcastlab.report") -> Environment:
    environment = templates(package, _finalized)
    environment.filters["bps"] = _show_bps
    return environment


@dataclass(frozen=True)
class _DrawnLink:
    curve: Curve
    label_at: Point
    classes: str
    # An outline for each direction in which the tree crosses it.
    arrows: str
    # Each line, with its class.
    label: list[tuple[str, str]]
    tip: str


@dataclass(frozen=True)
class _DrawnNode:
    box: Box
    classes: str
    caption: str
    tip: str


def _classes(**applies: object) -> str:
    return " ".join(name for name, is_so in applies.items() if is_so)


def _arrow(curve: Curve) -> str:
    """Returns a head that touches the box at the curve's end."""
    outside, inside = 0.0, 1.0
    for _ in range(10):
        share = (outside + inside) / 2
        is_inside = curve.other.holds(curve.at(share), margin=1)
        outside, inside = (outside, share) if is_inside else (share, inside)
    (x, y), (behind_x, behind_y) = curve.at(outside), curve.at(outside - 0.01)
    back = math.atan2(behind_y - y, behind_x - x)
    corners = (
        f"L{x + _ARROW * math.cos(angle):.1f} {y + _ARROW * math.sin(angle):.1f}"
        for angle in (back - 0.5, back + 0.5)
    )
    return f"M{x:.1f} {y:.1f}{''.join(corners)}Z"


def _range(values: Iterable[str]) -> str:
    return " / ".join(dict.fromkeys(values))


def _busier(both: Sequence[LinkState]) -> Rate | None:
    rates = (way.rate for way in both if isinstance(way, LiveLink) and way.rate)
    shown = (rate for rate in rates if rate.bps >= _LEAST_SHOWN_BPS)
    return max(shown, key=lambda rate: rate.bps, default=None)


def _label_spot(cable: Curve, boxes: Collection[Box]) -> Point | None:
    """Finds a place near a cable's middle where a label covers no box, if there is one."""
    for x, y in map(cable.at, (0.5, 0.4, 0.6, 0.3, 0.7)):
        level = (box for box in boxes if abs(box.y - y) < BOX_HEIGHT)
        is_clear = all(abs(box.x - x) > (box.width + _LABEL_WIDTH) / 2 for box in level)
        if is_clear and cable.length >= _LEAST_LABELLED_LENGTH:
            return x, y
    return None


def _label(
    both: Sequence[LinkState], *, has_room: bool, is_described: bool
) -> Iterator[tuple[str, str]]:
    if any(way.down for way in both):
        yield "down", "fault"
        return
    if has_room and (rate := _busier(both)):
        yield _show_bps(rate), "rate"
    settings = [way.impairment for way in both]
    if lost := max((way.loss or 0 for way in both if isinstance(way, LiveLink)), default=0):
        yield f"lost {units.show_share(lost)}", "fault"
    elif any(way.loss for way in settings):
        yield f"loss {_range(units.show_share(way.loss) for way in settings)}", "set"
    if has_room and is_described and any(way.delay_s for way in settings):
        delays_s = (float(f"{way.delay_s:.3g}") for way in settings)
        yield _range(map(units.show_time, delays_s)), "set"


def _link_tip(link: LinkState) -> str:
    words = ["down" if link.down else "", str(link.impairment)]
    if isinstance(link, LiveLink) and link.rate:
        words.append(f"carries {_show_bps(link.rate)}")
    return f"{link.source} → {link.target}: {', '.join(filter(None, words))}"


def _node_tip(node: Node) -> str:
    addresses = node.addresses.each() if node.addresses else []
    return " ".join([node.role, node.label or node.name, *addresses])


def _faults(snapshot: Snapshot) -> dict[str, str]:
    """Returns what is wrong with a node, by its name."""
    arriving: dict[tuple[str, str], float] = {}
    for flow in snapshot.flows or ():
        for name in flow.arriving_pps.keys() & snapshot.members(flow.group):
            arriving[name, flow.group] = (
                arriving.get((name, flow.group), 0) + flow.arriving_pps[name]
            )
    cut_off = (name for (name, _), pps in arriving.items() if not pps)
    return dict.fromkeys(cut_off, "no packets") | dict.fromkeys(snapshot.killed, "killed")


class Picture:
    """Lays the plan out once, so that nothing moves from one snapshot to the next."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._drawing = plan, draw(plan, _GAP)
        boxes = self._drawing.boxes.values()
        self._label_spots = [_label_spot(cable, boxes) for cable in self._drawing.cables]

    def _links(
        self, states: Iterable[LinkState], in_tree: Collection[tuple[str, str]]
    ) -> Iterator[_DrawnLink]:
        by_ends = {(state.source, state.target): state for state in states}
        for cable, spot in zip(self._drawing.cables, self._label_spots, strict=True):
            ways = {(way.one.name, way.other.name): way for way in (cable, cable.reversed())}
            both = [by_ends[ends] for ends in ways]
            arrows = "".join(_arrow(way) for ends, way in ways.items() if ends in in_tree)
            is_described = len(self._plan.links) <= _MOST_DESCRIBED_LINKS
            yield _DrawnLink(
                cable,
                spot or cable.at(0.5),
                _classes(tree=arrows, busy=_busier(both), down=any(way.down for way in both)),
                arrows,
                list(_label(both, has_room=spot is not None, is_described=is_described)),
                "; ".join(map(_link_tip, both)),
            )

    def _nodes(self, rates: Mapping[str, str], faults: Mapping[str, str]) -> Iterator[_DrawnNode]:
        for name, node in self._plan.nodes.items():
            classes = _classes(peer=node.relay, fault=name in faults)
            caption = faults.get(name) or rates.get(name, "")
            yield _DrawnNode(self._drawing.boxes[name], classes, caption, _node_tip(node))

    def _render(self, parents: Mapping[str, str | None], **parts: object) -> str:
        drawing = self._drawing
        # A relay may name a parent that a user has started, outside the plan.
        tunnels = [
            drawing.tunnel(parent, child)
            for child, parent in parents.items()
            if parent and parent in drawing.boxes
        ]
        template = picture_templates().get_template("picture.svg")
        return template.render(
            plan=self._plan, drawing=drawing, box_height=BOX_HEIGHT, tunnels=tunnels, **parts
        )

    def as_planned(self) -> str:
        """Returns the planned network as a whole SVG file."""
        plan = self._plan
        states = (
            LinkState(source=source, target=target, impairment=impairment)
            for (source, target), impairment in plan.impairments().items()
        )
        links = list(self._links(states, {ends for path in plan.paths for ends in path.links()}))
        return self._render(plan.parents(), links=links, nodes=self._nodes({}, {}), is_file=True)

    def as_found(self, snapshot: Snapshot) -> str:
        """Returns a snapshot's network as an element for a page that has picture.css."""
        carrying = (link for flow in snapshot.flows or () for link in flow.links or ())
        links = list(self._links(snapshot.links, {(link.source, link.target) for link in carrying}))
        hosts = (*snapshot.senders, *snapshot.receivers)
        rates = {host.name: _show_bps(host.rate) for host in hosts if host.rate and host.rate.bps}
        nodes = self._nodes(rates, _faults(snapshot))
        return self._render(snapshot.parents or {}, links=links, nodes=nodes, is_file=False)
