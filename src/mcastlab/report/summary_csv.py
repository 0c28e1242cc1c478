"""summary.csv: one row per receiver and trial."""

from collections.abc import Iterator
from itertools import zip_longest

from mcastlab.plan.model import Plan
from mcastlab.report import axes
from mcastlab.report.csv_text import csv_text
from mcastlab.report.words import describe_links
from mcastlab.results import AnyTrial, Latency, PairTrial, Trial

_OF_TRIAL = (
    *("kind", "repeat", "topology", "mode", "forwarder", "sender", "group", "payload_bytes"),
    *("intended_pps", "offered_pps", "failed_sends", "valid", "timing_valid"),
    *("machine", "plan", "groups", "step_of"),
)
_OF_RECEIVER = (
    *("hops", "sent", "received", "lost", "loss", "late", "duplicates", "reordered", "corrupt"),
    *("foreign", "receiver_drops", "checksum_errors", "loss_periods", "goodput_bps", "jitter_us"),
    *("jitter_mean_us", "link_stress", "delay_stretch", "outage_s", "repair_s"),
)
_ADDED_OF_RECEIVER = ("label", "unwanted", "join_lost", "lost_on_all")
_OF_WATCHED = ("ambiguous", "uncountable", "peak_1ms_bps", "peak_100ms_bps")
_OF_CONTENT = {
    "rtp": ("lost", "duplicates", "reordered", "jitter_us"),
    "ts": ("continuity_errors", "delay_factor_ms", "media_loss_rate"),
}
_OF_OVERLAY = ("tunnel", "packing", "packets_per_datagram", "control_bps")
_ADDED_OF_OVERLAY = ("datapath", "recover_s")
_OF_RECOVERY = ("resent", "recovered", "unrecovered")
_OF_AXES = (
    *(axes.GROUP_SIZE, axes.HOPS, *axes.LINK_AXES.values(), axes.LOAD),
    *(
        axis
        for axis in axes.OPTIONS
        if axis.name in ("tree", "fanout", "auth", "timers", "rendezvous")
    ),
)
_HEADER = (
    *("trial", *_OF_TRIAL, "receiver", *_OF_RECEIVER),
    *(f"latency_{name}_us" for name in Latency.model_fields),
    *("expected_delay_us", "expected_loss", "cpu_mean", "cpu_peak", "cpu_per_packet_us"),
    *(
        *_OF_OVERLAY,
        "impairments",
        "background",
        "test",
        *(f"rtt_{name}_us" for name in Latency.model_fields),
        "warnings",
        "variant",
        *_ADDED_OF_RECEIVER,
        *("longest_outage_s", "skew_p50_us", "skew_p99_us", "routing", "reroute_s", "together"),
        *("delivery_spread_p50_us", "delivery_spread_p99_us", "source", "port"),
        *_OF_WATCHED,
        *(f"{part}_{name}" for part, names in _OF_CONTENT.items() for name in names),
        *(*_ADDED_OF_OVERLAY, *_OF_RECOVERY),
        *(axis.name for axis in _OF_AXES),
    ),
)


SUMMARY_HEADER = csv_text(_HEADER, [])


def _rows(trial: AnyTrial, plan: Plan) -> Iterator[dict[str, object]]:
    """A column that a kind of trial does not have stays empty."""
    common = {name: getattr(trial, name, None) for name in (*_OF_TRIAL, "source", "port")}
    common |= axes.values_of(trial, plan, _OF_AXES)
    if isinstance(trial, Trial) and (overlay := trial.overlay):
        common |= {name: getattr(overlay, name) for name in (*_OF_OVERLAY, *_ADDED_OF_OVERLAY)}
        common |= {name: getattr(overlay.recovery, name, None) for name in _OF_RECOVERY}
    common |= {
        f"cpu_{name}": getattr(trial.cpu, name) for name in ("mean", "peak", "per_packet_us")
    }
    common |= {
        "trial": trial.id,
        "variant": trial.variant,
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
        row = common | {
            name: getattr(receiver, name, None)
            for name in (*_OF_RECEIVER, *_ADDED_OF_RECEIVER, *_OF_WATCHED)
        }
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
            if spread := trial.delivery_spread_us:
                row |= {"delivery_spread_p50_us": spread.p50, "delivery_spread_p99_us": spread.p99}
            if skew := receiver.skew_us:
                row |= {"skew_p50_us": skew.p50, "skew_p99_us": skew.p99}
        yield row


def summary_rows(trial: AnyTrial, plan: Plan) -> str:
    return csv_text(_HEADER, _rows(trial, plan), has_header=False)
