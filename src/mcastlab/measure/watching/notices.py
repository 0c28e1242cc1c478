"""What a watch has to say of a flow, and of traffic that it could not measure."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from mcastlab.errors import InputError
from mcastlab.measure.mcastperf import FlowKey
from mcastlab.measure.watching.taps import Tap
from mcastlab.plan.groups import check_group
from mcastlab.plan.model import Path, Plan
from mcastlab.results import Event, Finding, Notice, WatchedReceiver, WatchedTrial
from mcastlab.results.labels import listing
from mcastlab.spec import limits


def _is_routable(group: str) -> bool:
    try:
        return bool(check_group(group))
    except InputError:
        return False


def unwatched(
    plan: Plan,
    taps: Sequence[Tap],
    groups: Collection[str],
    measured: Collection[tuple[str, FlowKey]],
) -> Iterator[Notice]:
    for tap in taps:
        counts = Counter[str]()
        for key, tally in tap.departures.items():
            if (tap.name, key) not in measured:
                counts[key.group] += tally.packets
        told: dict[str, list[str]] = {}
        past_limit = f"That is past a watch's limit of {limits.MAX_WATCHED_FLOWS} flows"
        for group, count in counts.most_common():
            if not _is_routable(group):
                why = "No router forwards a link-local group"
            elif group not in groups:
                why = (
                    "That is not measured, because nobody named it. Give it to --watch or lab.watch"
                )
            elif plan.nodes[tap.name].role != "sender":
                why = "That is not measured, because it is none of the topology's senders"
            else:
                why = past_limit
            told.setdefault(why, []).append(f"{count:,} packets to {group}")
        for why, what in told.items():
            message = f"{tap.name} sent {listing(what, 4)}. {why}."
            if why == past_limit:
                yield Notice(code="flow_limit", subject=tap.name, message=message)
            else:
                yield Notice(code="unwatched", message=message)


def _notice_of_counts(code: str, words: str, counts: Mapping[str, int | None]) -> Iterator[Notice]:
    if found := [f"{name} {count:,}" for name, count in counts.items() if count]:
        yield Notice(code=code, message=f"{words}: {listing(found)}.")


def of_the_sender(
    plan: Plan,
    paths: Sequence[Path],
    key: FlowKey,
    ttl: int,
    events: Sequence[Event],
    down: Collection[tuple[str, str]],
) -> Iterator[Notice]:
    sender, farthest = paths[0].sender, max(paths, key=lambda path: path.hops)
    if plan.mode == "native" and ttl <= farthest.hops:
        usual = ", which is a socket's default" if ttl == 1 else ""
        yield Notice(
            code="low_ttl",
            message=f"{sender} sends with a TTL of {ttl}{usual}. To reach {farthest.receiver} it "
            f"takes {farthest.hops + 1}: set IP_MULTICAST_TTL, or the program's own option.",
        )
    if key.source != (planned := plan.address(sender, like=key.group)):
        yield Notice(
            code="other_source",
            message=f"It comes from {key.source}, and paths and routes are planned for {planned}.",
        )
    ends = {*down, *(event.link for event in events if event.kind == "link_down" and event.link)}
    port = plan.nodes[sender].interfaces[0].peer
    if not plan.nodes[sender].relay and ends & {(sender, port), (port, sender)}:
        yield Notice(
            code="sender_link_down",
            message=f"{sender}'s own link was down, so what its program could not send is not counted.",
        )


def of_the_receivers(receivers: Sequence[WatchedReceiver]) -> Iterator[Notice]:
    yield from _notice_of_counts(
        "uncountable",
        "Of packets with the same bytes, it cannot be told how many came",
        {receiver.name: receiver.uncountable for receiver in receivers},
    )
    yield from _notice_of_counts(
        "ambiguous",
        "Packets with the same bytes are counted, but cannot be told apart. No timing rests on "
        "them, and the place of a loss among them is only the likeliest",
        {receiver.name: receiver.ambiguous for receiver in receivers},
    )
    yield from _notice_of_counts(
        "unmatched",
        "Packets came that are like none that was sent, and may be those that count as lost",
        {receiver.name: receiver.foreign for receiver in receivers if receiver.lost},
    )
    yield from _notice_of_counts(
        "no_socket",
        "Packets count as received that no program got, because no socket was bound to their port",
        {receiver.name: receiver.no_socket for receiver in receivers},
    )
    if not any(receiver.sent or receiver.uncountable for receiver in receivers):
        yield Notice(
            code="no_member", message="No program on a receiver had joined while it was sent."
        )


def findings_without_socket(trial: WatchedTrial) -> Iterator[Finding]:
    """Names each host that accepted packets which no socket wanted. They are not lost."""
    for receiver in trial.receivers:
        if packets := receiver.no_socket:
            yield Finding(
                cause="no_socket",
                node=receiver.name,
                packets=packets,
                message=f"{receiver.name}: the host had joined {trial.group}, but no socket was "
                f"bound to port {trial.port} ({packets:,} packet{'' if packets == 1 else 's'}).",
            )


def of_the_hosts(still_members: Sequence[str]) -> Iterator[Notice]:
    if still_members:
        yield Notice(
            code="still_member",
            message=f"A program on {listing(still_members)} held the group while a timed event had "
            "it leave, so what it was owed is unknown.",
        )


def of_the_sockets(drops: Mapping[str, int | None], on_port: Mapping[str, int]) -> Iterator[Notice]:
    words = (
        "The network delivered packets that the program was too slow to take. Its socket dropped"
    )
    yield from _notice_of_counts("slow_program", words, drops)
    shared = {name: count for name, count in on_port.items() if drops[name] is None}
    yield from _notice_of_counts(
        "slow_program", f"{words} these, some of which may be of other flows or times", shared
    )
