"""Channel changes during a watch. One ends with the new group's first packet, on any port."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.stream import channels
from mcastlab.measure.stream.records import read_records
from mcastlab.measure.watching.flow_trial import WatchEvidence
from mcastlab.measure.watching.matching import FlowFiles
from mcastlab.results import ChannelChange, Event, WatchedTrial
from mcastlab.spec.event import ON_MEMBERS

MeasuredFlow = tuple[WatchedTrial, FlowFiles]


@dataclass(frozen=True)
class _Viewer:
    """One receiver, and the flows of one group. Times count from when the watch began."""

    watch: WatchEvidence
    name: str
    flows: Sequence[MeasuredFlow]

    def _steps(self, key: FlowKey) -> list[Event]:
        watch = self.watch
        events = [event for event in watch.observed.events if event.node == self.name]
        if watch.absent is None:
            steps = watch.memberships[self.name].changes(key, events)[1]
        else:
            steps = [
                event for event in events if event.kind in ON_MEMBERS and watch.is_for(event, key)
            ]
        steps += [event for event in events if event.kind == "crash"]
        return sorted(steps, key=lambda step: step.at_s)

    def _stays(self) -> dict[float, tuple[str, float]]:
        """Returns, by the time of each change, the group that was left and when the stay ended."""
        found = {}
        for key in {files.key.source: files.key for _, files in self.flows}.values():
            steps, memberships = self._steps(key), self.watch.owed_by(self.name)
            for step, then in zip(steps, [*steps[1:], None], strict=False):
                if step.kind == "join" and (left := memberships.left_for(key, step.at_s)):
                    found[step.at_s] = left, then.at_s if then else inf
        return found

    def _arrivals_s(self) -> list[float]:
        return sorted(
            (record.received_ns - self.watch.memberships[trial.sender].began_ns) / 1e9
            for trial, files in self.flows
            for record in read_records(files.paths[self.name])
        )

    def _has_true_times(self) -> bool:
        return all(
            receiver.clock and not receiver.clock_was_set
            for receiver in (trial.receiver(self.name) for trial, _ in self.flows)
        )

    def changes(self, main: WatchedTrial, first_s: float, last_s: float) -> Iterator[ChannelChange]:
        """Yields the changes between two times, counted from the first packet of `main`."""
        stays = {at_s: stay for at_s, stay in self._stays().items() if first_s <= at_s < last_s}
        if not (stays and self._has_true_times()):
            return
        arrivals_s = [*self._arrivals_s(), inf]
        for joined_s, (left, gone_s) in stays.items():
            came_s = arrivals_s[bisect_left(arrivals_s, joined_s)]
            yield ChannelChange(
                receiver=self.name,
                at_s=round(joined_s - main.began_s, 6),
                left=left,
                joined=main.group,
                time_ms=round(1e3 * (came_s - joined_s), 6) if came_s < gone_s else None,
            )


def note_channel_changes(watch: WatchEvidence, flows: Sequence[MeasuredFlow]) -> None:
    """Gives each group's largest flow the changes to that group, while anything was being sent."""
    first_s = min((trial.began_s for trial, _ in flows), default=0)
    last_s = max((trial.began_s + trial.duration_s for trial, _ in flows), default=0)
    for group in {trial.group for trial, _ in flows}:
        own = [flow for flow in flows if flow[0].group == group]
        main = max((trial for trial, _ in own), key=lambda trial: trial.sent)
        main.channel_changes = channels.summarise(
            change
            for receiver in main.receivers
            for change in _Viewer(watch, receiver.name, own).changes(main, first_s, last_s)
        )
