"""Gives each measurement on a live network its own draw of the plan's random schedules."""

from mcastlab.plan import Plan
from mcastlab.plan.events import drawn_events, mean_downtimes_s
from mcastlab.results import Draw
from mcastlab.spec.event import ON_MEMBERS, TimedEvent
from mcastlab.spec.random_schedules import draw_name


class Draws:
    def __init__(self) -> None:
        # Both are of the measurement under way. An attempt that is made again has the same.
        self.events: list[TimedEvent] = []
        self.current: Draw | None = None
        self._count = 0
        self._chosen: str | None = None

    def choose_next(self, name: str) -> None:
        """Names the next draw, so that it is the same wherever and whenever a cell runs."""
        self._chosen = name

    def draw(self, plan: Plan) -> None:
        name = self._chosen or draw_name(self._count)
        self._count, self._chosen = self._count + 1, None
        self.events = drawn_events(plan, name)
        downtimes_s = mean_downtimes_s(plan.schedules)
        self.current = Draw(name=name, mean_downtime_s=downtimes_s) if plan.schedules else None

    def changing_members(self) -> set[str]:
        """Returns the hosts that join, leave or crash in the present draw."""
        return {event.nodes[0] for event in self.events if event.action in (*ON_MEMBERS, "crash")}
