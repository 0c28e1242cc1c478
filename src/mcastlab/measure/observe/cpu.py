"""What a trial cost in CPU time."""

from mcastlab.backends.network import MachineLoad
from mcastlab.results import CpuLoad

_TOOLS = ("/tcpdump", "/mcastperf", "/iperf3")
_NOT_FORWARDING = ("/mcastwire", *_TOOLS)
BEHIND_AN_IMPAIRER = (
    "Behind an impairer, the kernel's forwarding cannot be told from the impairer's own work."
)
IN_KERNEL_THREADS = "The kernel's worker threads carry the packets, and serve the whole machine."


def trial_load(machine: MachineLoad, sent: int, send_cpu_us: float | None) -> CpuLoad:
    """Returns a trial's load. Each of the `sent` packets took the sender itself `send_cpu_us`."""
    load = machine.cpu.model_copy()
    load.busy_daemons = [name for name in load.busy_daemons if not name.endswith(_TOOLS)]
    if sent and send_cpu_us is not None and machine.interrupts_s is not None:
        # Impairers, captures and background traffic are no cost of forwarding.
        others_s = machine.interrupts_s + sum(
            used_s
            for name, used_s in load.daemon_cpu_s.items()
            if not name.endswith(_NOT_FORWARDING)
        )
        load.per_packet_us = round(send_cpu_us + 1e6 * others_s / sent, 3)
    return load
