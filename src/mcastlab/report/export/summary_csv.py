"""summary.csv: one row per receiver and trial."""

from collections.abc import Iterator
from itertools import zip_longest

from mcastlab.analysis import axes
from mcastlab.analysis.words import describe_links
from mcastlab.plan.model import Plan
from mcastlab.report.export.csv_text import csv_text
from mcastlab.results import AnyTrial, Latency, PairTrial, Trial

_OF_TRIAL = (
    *("kind", "repeat", "topology", "variant", "mode", "forwarder", "valid", "timing_valid"),
    *("machine", "plan", "step_of"),
)
_OF_TRAFFIC = (
    *("sender", "source", "group", "groups", "port", "payload_bytes"),
    *("intended_pps", "offered_pps", "failed_sends"),
)
_OF_RECEIVER = (
    *("label", "hops", "sent", "received", "lost", "loss", "join_lost", "lost_on_all", "late"),
    *("duplicates", "reordered", "corrupt", "foreign", "unwanted", "ambiguous", "uncountable"),
    *("receiver_drops", "checksum_errors", "loss_periods", "outage_s", "longest_outage_s"),
    *("repair_s", "goodput_bps", "peak_1ms_bps", "peak_100ms_bps", "link_stress", "delay_stretch"),
    *("jitter_us", "jitter_mean_us"),
)
_OF_CONTENT = {
    "rtp": ("expected", "lost", "repaired", "duplicates", "reordered", "restarts", "jitter_us"),
    "ts": (
        *("packet_bytes", "continuity_errors", "transport_errors", "sync_errors"),
        *("delay_factor_ms", "media_loss_rate"),
    ),
}
_OF_OVERLAY = ("packets_per_datagram", "control_bps")
_OF_RECOVERY = ("resent", "recovered", "unrecovered")
_OF_NETWORK = (axes.GROUP_SIZE, axes.HOPS, *axes.LINK_AXES.values())
_OF_OPTIONS = (
    *(axis for axis in axes.LAB_OPTIONS if axis.name in ("tree", "fanout", "timers", "rendezvous")),
    *axes.forwarder_axes([], "s"),
)
_OF_AXES = (axes.LOAD, *_OF_NETWORK, *_OF_OPTIONS)
_HEADER = (
    # Which measurement a row is, and what was sent.
    *("trial", "receiver", *_OF_TRIAL, "test", *_OF_TRAFFIC, axes.LOAD.name, "together"),
    # What arrived.
    *_OF_RECEIVER,
    *(f"{kind}_{name}_us" for kind in ("latency", "rtt") for name in Latency.model_fields),
    *("skew_p50_us", "skew_p99_us", "delivery_spread_p50_us", "delivery_spread_p99_us"),
    *(f"{part}_{name}" for part, names in _OF_CONTENT.items() for name in names),
    "content_warnings",
    *("expected_delay_us", "expected_loss"),
    # The network, the forwarder and the machine.
    *(axis.name for axis in _OF_NETWORK),
    *("impairments", "background", "routing", "reroute_s"),
    *(axis.name for axis in _OF_OPTIONS),
    *(*_OF_OVERLAY, *_OF_RECOVERY),
    *("cpu_mean", "cpu_peak", "cpu_per_packet_us", "warnings"),
)


SUMMARY_HEADER = csv_text(_HEADER, [])


def _rows(trial: AnyTrial, plan: Plan) -> Iterator[dict[str, object]]:
    """A column that a kind of trial does not have stays empty."""
    common = {name: getattr(trial, name, None) for name in (*_OF_TRIAL, *_OF_TRAFFIC)}
    common |= axes.values_of(trial, plan, _OF_AXES)
    if isinstance(trial, Trial) and (overlay := trial.overlay):
        common |= {name: getattr(overlay, name) for name in _OF_OVERLAY}
        common |= {name: getattr(overlay.recovery, name, None) for name in _OF_RECOVERY}
    common |= {
        f"cpu_{name}": getattr(trial.cpu, name) for name in ("mean", "peak", "per_packet_us")
    }
    common |= {
        "trial": trial.id,
        "warnings": " ".join(warning.code for warning in trial.warnings),
    }
    common |= {
        "impairments": describe_links(trial.impairments),
        "background": "; ".join(trial.background),
    }
    if isinstance(trial, PairTrial):
        common |= {"test": trial.title}
    if isinstance(trial, Trial) and trial.routing:
        common |= {"routing": trial.routing.method, "reroute_s": trial.routing.reroute_s}
        common |= {"together": " ".join(trial.together)}
    for figures, receiver in zip_longest(trial.figures(), getattr(trial, "receivers", [])):
        row = common | {name: getattr(receiver, name, None) for name in _OF_RECEIVER}
        row |= {
            "receiver": figures.subject,
            "loss": figures.loss,
            "goodput_bps": figures.goodput_bps,
        }
        prefix = "rtt" if figures.is_round_trip else "latency"
        row |= {f"{prefix}_{name}_us": value for name, value in figures.latency_us}
        if expected := getattr(receiver, "expected", None):
            row |= {"expected_delay_us": expected.delay_us, "expected_loss": expected.loss}
        if isinstance(trial, Trial) and receiver:
            row["longest_outage_s"] = receiver.longest_outage_s
            for part, names in _OF_CONTENT.items():
                content = getattr(receiver, part, None)
                row |= {f"{part}_{name}": getattr(content, name, None) for name in names}
            notices = getattr(receiver, "content_warnings", [])
            row["content_warnings"] = " ".join(notice.code for notice in notices)
            if spread := trial.delivery_spread_us:
                row |= {"delivery_spread_p50_us": spread.p50, "delivery_spread_p99_us": spread.p99}
            if skew := receiver.skew_us:
                row |= {"skew_p50_us": skew.p50, "skew_p99_us": skew.p99}
        yield row


def summary_rows(trial: AnyTrial, plan: Plan) -> str:
    return csv_text(_HEADER, _rows(trial, plan), has_header=False)
