"""Sentences on a single trial: what its tables do not show."""

from collections.abc import Iterator
from itertools import chain

from mcastlab.analysis.grouping import collect
from mcastlab.results import PairTrial, Spread, Trial, WatchedTrial, pairs
from mcastlab.results.labels import listing
from mcastlab.results.metrics import BY_NAME, Metric
from mcastlab.spec.units import show_number, show_rate, show_share, show_time

_MOST_HOSTS = 6
# For each kind of payload: its metrics, each with its words and its format.
_OF_CONTENT = {
    "RTP": [
        ("rtp_lost", "lost", ",.0f"),
        ("rtp_repaired", "repaired", ",.0f"),
        ("rtp_jitter_mean_us", "mean jitter in µs", ",.0f"),
    ],
    "MPEG-TS": [
        ("ts_continuity_errors", "continuity errors", ",.0f"),
        ("ts_media_loss_rate", "media loss per second", ",.2f"),
        ("ts_delay_factor_ms", "delay factor in ms", ",.1f"),
    ],
}


def _spread(spread: Spread, unit: str) -> str:
    return (
        f"{spread.p50:,.1f} {unit} at the median, {spread.p90:,.1f} at p90, "
        f"and from {spread.min:,.1f} to {spread.max:,.1f}"
    )


def _recovery(trial: Trial) -> Iterator[str]:
    if not ((overlay := trial.overlay) and overlay.recover_s and (done := overlay.recovery)):
        return
    fresh_bytes = (overlay.data_bytes or 0) - done.resent_bytes
    more = f" ({show_share(done.resent_bytes / fresh_bytes)} more data)" if fresh_bytes > 0 else ""
    refused = f" Their share refused {done.refused:,} resends." if done.refused else ""
    yield (
        f"Tunnels resent {done.resent:,} datagrams{more}, recovered {done.recovered:,}, and left "
        f"{done.unrecovered:,} unrecovered after {show_time(overlay.recover_s)}.{refused}"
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
    others = (*_channel_changes(trial), *_crashes(trial), *_feeds(trial))
    return [*_recovery(trial), *unwanted, *others]


def _worst(trial: WatchedTrial, metric: Metric, words: str, form: str) -> Iterator[str]:
    read = ((metric.read(receiver), receiver.name) for receiver in trial.receivers)
    known = [(value, name) for value, name in read if value is not None]
    if not known or (metric.is_timing and not trial.is_sound):
        return
    (value, name), at_sender = max(known), metric.read(trial)
    own = f", and {at_sender:{form}} at the sender" if at_sender else ""
    if value:
        yield f"{words} up to {value:{form}} ({name}){own}"
    elif metric.name != "rtp_repaired":
        yield f"{words} 0"


def _unknown_rtp_loss(trial: WatchedTrial) -> list[str]:
    """Names the receivers that the worst loss leaves out, with the reason."""
    reasons = collect((host.why_rtp_loss_is_unknown(), host.name) for host in trial.receivers)
    return [f"At {listing(names, _MOST_HOSTS)}, {why}" for why, names in reasons.items() if why]


def content_words(trial: Trial) -> list[str]:
    """Tells of a watched flow's peaks, and the worst of what its payload showed."""
    if not isinstance(trial, WatchedTrial):
        return []
    said = []
    if trial.peak_1ms_bps and trial.peak_100ms_bps:
        said.append(
            f"Sent at up to {show_rate(trial.peak_1ms_bps)} in 1 ms, and {show_rate(trial.peak_100ms_bps)} in 100 ms."
        )
    for payload, rows in _OF_CONTENT.items():
        worst = (_worst(trial, BY_NAME[name], words, form) for name, words, form in rows)
        if parts := "; ".join(chain(*worst)):
            said.append(f"{payload}: {parts}.")
    return said + _unknown_rtp_loss(trial)


def delivered_words(trial: Trial | pairs.UdpTrial) -> str:
    received = sum(receiver.received for receiver in trial.receivers)
    return f"{received:,} of {sum(receiver.sent for receiver in trial.receivers):,} delivered"


def _rate(trial: pairs.TcpTrial | pairs.Iperf3Trial) -> str:
    is_limited = any(warning.code == "machine_limited" for warning in trial.warnings)
    return ("at least " if is_limited else "") + show_rate(trial.goodput_bps)


def pair_details(trial: PairTrial) -> str:
    """Says what a test between a client and servers found."""
    match trial:
        case pairs.TcpTrial():
            path = f", MTU {trial.path.mtu:,}, MSS {trial.path.mss:,}" if trial.path else ""
            return (
                f"{_rate(trial)}, {'every byte' if trial.verified else 'not'} verified. Connections: "
                f"{trial.completed:,} completed, {trial.network_errors:,} network errors, "
                f"{trial.data_errors:,} data errors. {trial.retransmits:,} segments sent again{path}."
            )
        case pairs.UdpTrial():
            return f"{delivered_words(trial)}, at {show_number(trial.offered_pps, 1)} packets/s."
        case pairs.RequestTrial():
            answered = sum(case.answered for case in trial.cases)
            sent = sum(case.sent for case in trial.cases)
            return f"{answered:,} of {sent:,} answered, on {'a new' if trial.reconnect else 'a kept'} connection."
        case pairs.StreamTrial():
            return (
                f"frames of {trial.frame_bytes:,} B: {trial.completed:,} completed, {trial.dropped:,} dropped, "
                f"{trial.repeated:,} repeated, {trial.errors:,} errors."
            )
        case pairs.Iperf3Trial():
            return f"{_rate(trial)} over {trial.protocol.upper()}."
    raise TypeError(trial.kind)
