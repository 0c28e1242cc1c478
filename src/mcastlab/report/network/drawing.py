"""A plan as boxes and curves, in pixels, for the report's figure and for the picture."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcastlab.plan.model import Plan
from mcastlab.report.figures.charts import Point
from mcastlab.report.network.layout import lay_out

BOX_HEIGHT, CHARACTER, USUAL_GAP = 26, 7.6, 46
_MARGIN = 52
_BENDS = (0, 24, -24, 44, -44, 70, -70, 100, -100, 140, -140)
_TUNNEL_BEND = 26


def control_point(start: Point, end: Point, aside: float) -> Point:
    """Returns the point to the left of a line's middle, by a share of the line's length."""
    (x, y), (far_x, far_y) = start, end
    return (x + far_x) / 2 + aside * (far_y - y), (y + far_y) / 2 - aside * (far_x - x)


@dataclass(frozen=True)
class Box:
    name: str
    role: str
    x: float
    y: float
    width: float
    # Where a caption is clear of its first link: 1 below the box, and -1 above.
    caption_side: int

    def holds(self, point: Point, margin: float = 0) -> bool:
        x, y = point
        return (
            abs(x - self.x) < self.width / 2 + margin and abs(y - self.y) < BOX_HEIGHT / 2 + margin
        )


@dataclass(frozen=True)
class Curve:
    one: Box
    other: Box
    # How far its middle lies to the left of the straight line.
    bend: float = 0

    @cached_property
    def length(self) -> float:
        """The length of the straight line."""
        return math.hypot(self.other.x - self.one.x, self.other.y - self.one.y) or 1

    @cached_property
    def control(self) -> Point:
        """The control point of the quadratic Bézier curve."""
        one, other = self.one, self.other
        return control_point((one.x, one.y), (other.x, other.y), 2 * self.bend / self.length)

    def at(self, share: float) -> Point:
        (x, y), rest = self.control, 1 - share
        return (
            rest**2 * self.one.x + 2 * rest * share * x + share**2 * self.other.x,
            rest**2 * self.one.y + 2 * rest * share * y + share**2 * self.other.y,
        )

    def reversed(self) -> "Curve":
        return Curve(self.other, self.one, -self.bend)


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    is_layered: bool
    boxes: dict[str, Box]
    # One for each of the plan's links, in their order.
    cables: list[Curve]

    def tunnel(self, parent: str, child: str) -> Curve:
        one, other = self.boxes[parent], self.boxes[child]
        # Outwards from a fork, so that the tunnels of two children do not cross.
        is_left = (other.y <= one.y) == (other.x >= one.x)
        return Curve(one, other, _TUNNEL_BEND if is_left else -_TUNNEL_BEND)


def _cables(plan: Plan, boxes: dict[str, Box], size: Point) -> list[Curve]:
    """Returns a curve for each link, bent around any box at which it would seem to end."""
    names = np.array(list(boxes))
    centres = np.array([(box.x, box.y) for box in boxes.values()])
    reach = np.array([(box.width / 2 + 4, BOX_HEIGHT / 2 + 4) for box in boxes.values()])

    def hidden(curve: Curve) -> float:
        """Returns the share of a curve that lies behind other boxes than its own two."""
        steps = min(100, 2 + int(curve.length / 8))
        points = np.array([curve.at(step / steps) for step in range(steps + 1)])
        if (points < 0).any() or (points > size).any():
            return math.inf
        is_near = (centres + reach > points.min(axis=0)) & (centres - reach < points.max(axis=0))
        near = is_near.all(axis=1) & (names != curve.one.name) & (names != curve.other.name)
        return float((np.abs(points[:, None] - centres[near]) < reach[near]).all(2).any(1).mean())

    def cable(one: Box, other: Box) -> Curve:
        if not hidden(straight := Curve(one, other)):
            return straight
        return min((Curve(one, other, bend) for bend in _BENDS), key=hidden)

    return [cable(boxes[link.a], boxes[link.b]) for link in plan.links]


def draw(plan: Plan, gap: float = USUAL_GAP) -> Drawing:
    """Lays a plan out. `gap` is the room for a link between two boxes that lie side by side."""
    widths = {name: max(44.0, 18 + CHARACTER * len(name)) for name in plan.nodes}
    layout = lay_out(plan, widths, gap)
    left = min(x - widths[name] / 2 for name, (x, _) in layout.centres.items()) - _MARGIN
    top = min(y for _, y in layout.centres.values()) - BOX_HEIGHT / 2 - _MARGIN
    boxes = {}
    for name, node in plan.nodes.items():
        x, y = layout.centres[name]
        is_linked_below = layout.centres[node.interfaces[0].peer][1] > y + 1.9 * BOX_HEIGHT
        side = -1 if is_linked_below else 1
        boxes[name] = Box(name, node.role, x - left, y - top, widths[name], side)
    width = max(box.x + box.width / 2 for box in boxes.values()) + _MARGIN
    height = max(box.y for box in boxes.values()) + BOX_HEIGHT / 2 + _MARGIN
    return Drawing(width, height, layout.is_layered, boxes, _cables(plan, boxes, (width, height)))
