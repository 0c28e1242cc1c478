"""Sentences on what a trial has beyond each receiver's loss and latency."""

from collections.abc import Callable, Iterator

from mcastlab.report.text.overlay_words import recovery_words
from mcastlab.results import Content, Spread, Trial, WatchedTrial
from mcastlab.results.labels import listing
from mcastlab.spec.units import show_rate, show_share

_MOST_HOSTS = 6


def _spread(spread: Spread, unit: str) -> str:
    return (
        f"{spread.p50:,.1f} {unit} at the median, {spread.p90:,.1f} at p90, "
        f"and from {spread.min:,.1f} to {spread.max:,.1f}"
    )


def _channel_changes(trial: Trial) -> Iterator[str]:
    if changes := trial.channel_changes:
        if changes.time_ms:
            mark = "" if trial.is_sound else " (not valid)"
            mean = " on average" if isinstance(trial, WatchedTrial) else ""
            yield (
                f"{changes.time_ms.count:,} channel changes took {_spread(changes.time_ms, 'ms')}{mark}. "
                f"Packets are {1e3 / trial.intended_pps:.3g} ms apart{mean}."
            )
        if changes.failed:
            yield f"{changes.failed:,} of {len(changes.changes):,} channel changes brought no packet."


def _crashes(trial: Trial) -> Iterator[str]:
    if (survivors := trial.survivors) and survivors.sent:
        yield (
            f"The receivers that never crashed ({len(survivors.names)} of {len(trial.receivers)}) lost "
            f"{survivors.lost:,} of {survivors.sent:,} packets ({show_share(survivors.lost / survivors.sent)})."
        )
    if joining := sum(receiver.join_lost or 0 for receiver in trial.receivers):
        lost = sum(receiver.lost for receiver in trial.receivers)
        yield f"Of {lost:,} packets lost, {joining:,} were missed while a receiver's own join took effect."


def _feeds(trial: Trial) -> Iterator[str]:
    """Tells of a feed's skew, and for the last feed of what all feeds lost."""
    if trial.feeds[-1:] == [trial.sender]:
        counts = (
            f"{receiver.name} {receiver.lost_on_all:,}"
            for receiver in trial.receivers
            if receiver.lost_on_all is not None
        )
        if told := listing(counts, _MOST_HOSTS):
            yield f"Lost on {'both' if len(trial.feeds) == 2 else 'all'} feeds: {told}."
    skews = (
        f"{receiver.name} {receiver.skew_us.p50:+,.0f} µs"
        for receiver in trial.receivers
        if receiver.skew_us
    )
    if told := listing(skews, _MOST_HOSTS):
        mark = "" if trial.is_sound else " (not valid)"
        yield f"Median skew against {trial.feeds[0]}{mark}: {told}."


def service_words(trial: Trial) -> list[str]:
    hit = [f"{name} {count:,}" for name, count in trial.unwanted().items() if count]
    unwanted = [f"Unwanted packets: {listing(hit, _MOST_HOSTS)}."] if hit else []
    return [
        *recovery_words(trial),
        *unwanted,
        *_channel_changes(trial),
        *_crashes(trial),
        *_feeds(trial),
    ]


def _worst(
    trial: WatchedTrial, words: str, read: Callable[[Content], float | None], form: str = ",.0f"
) -> Iterator[str]:
    known = [
        (value, receiver.name)
        for receiver in trial.receivers
        if (value := read(receiver)) is not None
    ]
    if known:
        value, name = max(known)
        at_sender = read(trial)
        own = f", and {at_sender:{form}} at the sender" if at_sender else ""
        yield f"{words} up to {value:{form}} ({name}){own}" if value else f"{words} 0"


def _unknown_rtp_loss(trial: WatchedTrial) -> list[str]:
    """Names the receivers that the worst loss leaves out, with the reason."""
    names_by_reason: dict[str, list[str]] = {}
    for receiver in trial.receivers:
        if reason := receiver.why_rtp_loss_is_unknown():
            names_by_reason.setdefault(reason, []).append(receiver.name)
    return [
        f"At {listing(names, _MOST_HOSTS)}, {reason}" for reason, names in names_by_reason.items()
    ]


def content_words(trial: Trial) -> list[str]:
    """Tells of a watched flow's peaks, and the worst of what its payload showed."""
    if not isinstance(trial, WatchedTrial):
        return []
    said = []
    if trial.peak_1ms_bps and trial.peak_100ms_bps:
        said.append(
            f"Sent at up to {show_rate(trial.peak_1ms_bps)} in 1 ms, and {show_rate(trial.peak_100ms_bps)} in 100 ms."
        )
    rtp = [*_worst(trial, "lost", lambda at: at.rtp.lost if at.rtp else None)]
    if any(receiver.rtp and receiver.rtp.repaired for receiver in trial.receivers):
        rtp += _worst(trial, "repaired", lambda at: at.rtp.repaired if at.rtp else None)
    ts = [
        *_worst(trial, "continuity errors", lambda at: at.ts.continuity_errors if at.ts else None)
    ]
    ts += _worst(
        trial, "media loss per second", lambda at: at.ts.media_loss_rate if at.ts else None, ",.2f"
    )
    if trial.is_sound:
        rtp += _worst(
            trial, "mean jitter in µs", lambda at: at.rtp.jitter_mean_us if at.rtp else None
        )
        ts += _worst(
            trial, "delay factor in ms", lambda at: at.ts.delay_factor_ms if at.ts else None, ",.1f"
        )
    said += [
        f"{name}: {'; '.join(parts)}." for name, parts in (("RTP", rtp), ("MPEG-TS", ts)) if parts
    ]
    return said + _unknown_rtp_loss(trial)
