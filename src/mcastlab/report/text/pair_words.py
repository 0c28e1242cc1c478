"""What a test between a client and servers found, in a sentence."""

from mcastlab.results import Iperf3Trial, PairTrial, RequestTrial, StreamTrial, TcpTrial, UdpTrial
from mcastlab.spec.units import show_number, show_rate


def _rate(trial: TcpTrial | Iperf3Trial) -> str:
    is_limited = any(warning.code == "machine_limited" for warning in trial.warnings)
    return ("at least " if is_limited else "") + show_rate(trial.goodput_bps)


def pair_details(trial: PairTrial) -> str:
    match trial:
        case TcpTrial():
            path = f", MTU {trial.path.mtu:,}, MSS {trial.path.mss:,}" if trial.path else ""
            return (
                f"{_rate(trial)}, {'every byte' if trial.verified else 'not'} verified. Connections: "
                f"{trial.completed:,} completed, {trial.network_errors:,} network errors, "
                f"{trial.data_errors:,} data errors. {trial.retransmits:,} segments sent again{path}."
            )
        case UdpTrial():
            received = sum(receiver.received for receiver in trial.receivers)
            sent = sum(receiver.sent for receiver in trial.receivers)
            return f"{received:,} of {sent:,} delivered, at {show_number(trial.offered_pps, 1)} packets/s."
        case RequestTrial():
            answered = sum(case.answered for case in trial.cases)
            sent = sum(case.sent for case in trial.cases)
            return f"{answered:,} of {sent:,} answered, on {'a new' if trial.reconnect else 'a kept'} connection."
        case StreamTrial():
            return (
                f"frames of {trial.frame_bytes:,} B: {trial.completed:,} completed, {trial.dropped:,} dropped, "
                f"{trial.repeated:,} repeated, {trial.errors:,} errors."
            )
        case Iperf3Trial():
            return f"{_rate(trial)} over {trial.protocol.upper()}."
    raise TypeError(trial.kind)
