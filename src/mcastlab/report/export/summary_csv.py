"""summary.csv: one row per receiver and trial."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest

from mcastlab.analysis import axes
from mcastlab.analysis.counters import metrics_of
from mcastlab.plan.model import Plan
from mcastlab.report.export.csv_text import csv_text
from mcastlab.results import AnyTrial, Latency, Notice
from mcastlab.results.labels import describe_links
from mcastlab.results.metrics import SUMMARY, field_reader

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
_OF_CONTENT = (
    *("rtp.expected", "rtp.lost", "rtp.repaired", "rtp.duplicates", "rtp.reordered"),
    *("rtp.restarts", "rtp.jitter_us", "ts.packet_bytes", "ts.continuity_errors"),
    *("ts.transport_errors", "ts.sync_errors", "ts.delay_factor_ms", "ts.media_loss_rate"),
)
_OF_NETWORK = (axes.GROUP_SIZE, axes.HOPS, *axes.LINK_AXES.values())
_OF_VARIANT = [
    axis for axis in axes.LAB_OPTIONS if axis.name in ("tree", "fanout", "timers", "rendezvous")
]
# The order of the columns. The metrics, counters and options that are not named here follow.
_LAYOUT = (
    # Which measurement a row is, and what was sent.
    *("trial", "receiver", *_OF_TRIAL, "test", *_OF_TRAFFIC, axes.LOAD.name, "together"),
    # What arrived.
    *_OF_RECEIVER,
    *(f"{kind}_{name}_us" for kind in ("latency", "rtt") for name in Latency.model_fields),
    *("skew_p50_us", "skew_p99_us", "delivery_spread_p50_us", "delivery_spread_p99_us"),
    *(path.replace(".", "_") for path in _OF_CONTENT),
    *("content_warnings", "expected_delay_us", "expected_loss"),
    # The network, the forwarder and the machine.
    *(axis.name for axis in _OF_NETWORK),
    *("impairments", "background", "routing", "reroute_s"),
    *("tree", "fanout", "auth", "timers", "rendezvous"),
    *(axis.name for axis in axes.forwarder_axes([], "s")),
    *("packets_per_datagram", "control_bps", "resent", "recovered", "unrecovered"),
    *("cpu_mean", "cpu_peak", "cpu_per_packet_us", "warnings", "links_note", "path_note"),
)


def _readers(*paths: str, **renamed: str) -> dict[str, Callable[[object], object]]:
    """Returns a reader for each stored field, by its column."""
    columns = {path.replace(".", "_"): path for path in paths} | renamed
    return {column: field_reader(path) for column, path in columns.items()}


_FROM_TRIAL = _readers(
    *(*_OF_TRIAL, *_OF_TRAFFIC, "cpu.mean", "cpu.peak", "links_note"),
    trial="id",
    test="title",
    routing="routing.method",
    reroute_s="routing.reroute_s",
)
_FROM_RECEIVER = _readers(
    *_OF_RECEIVER, *_OF_CONTENT, "expected.delay_us", "expected.loss", "path_note"
)


def _codes(notices: Iterable[Notice]) -> str:
    return " ".join(notice.code for notice in notices)


class SummaryTable:
    """The summary.csv of a run, whose plans decide which columns it has."""

    def __init__(self, plans: Mapping[str, Plan]) -> None:
        self._plans = plans
        options = axes.forwarder_axes(plans.values(), "s")
        self._axes = [axes.LOAD, *_OF_NETWORK, *_OF_VARIANT, *options]
        shown = metrics_of(plans.values(), SUMMARY)
        self._of_trial, self._of_receiver = dict(_FROM_TRIAL), dict(_FROM_RECEIVER)
        for metric in shown:
            (self._of_trial if metric.of_trial else self._of_receiver)[metric.name] = metric.read
        names = [*_LAYOUT, *(metric.name for metric in shown), *(axis.name for axis in options)]
        self.columns = list(dict.fromkeys(names))

    def _rows(self, trial: AnyTrial) -> Iterator[dict[str, object]]:
        common = {name: read(trial) for name, read in self._of_trial.items()} | {
            **axes.values_of(trial, self._plans[trial.plan], self._axes),
            "warnings": _codes(trial.warnings),
            "impairments": describe_links(trial.impairments),
            "background": "; ".join(trial.background),
            "together": " ".join(getattr(trial, "together", ())),
        }
        for figures, receiver in zip_longest(trial.figures(), getattr(trial, "receivers", [])):
            prefix = "rtt" if figures.is_round_trip else "latency"
            yield {
                **common,
                **{name: read(receiver) for name, read in self._of_receiver.items()},
                **{f"{prefix}_{name}_us": value for name, value in figures.latency_us},
                "receiver": figures.subject,
                "loss": figures.loss,
                "goodput_bps": figures.goodput_bps,
                "content_warnings": _codes(getattr(receiver, "content_warnings", ())),
            }

    def text(self, trials: Iterable[AnyTrial], *, has_header: bool = True) -> str:
        """Returns the trials' rows. A column that a kind of trial does not have stays empty."""
        rows = (row for trial in trials for row in self._rows(trial))
        return csv_text(self.columns, rows, has_header=has_header)
