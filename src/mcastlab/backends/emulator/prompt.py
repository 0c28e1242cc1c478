"""Mininet's prompt, with those of its commands replaced that would break a lab or touch the host."""

import sys
from typing import Any, Protocol

from mcastlab.backends.emulator.mininet_parts import MininetPrompt, print_error, print_output
from mcastlab.backends.emulator.node import LiveNode
from mcastlab.errors import InputError, LabError
from mcastlab.plan.model import Plan
from mcastlab.results import Iperf3Trial
from mcastlab.spec import units
from mcastlab.system.privileges import can_make_namespaces

_IPERF_SECONDS = 5
# Each would end the shell that holds a node's namespaces.
_ENDING_A_SHELL = ("exit", "logout", "exec")


class RunningLab(Protocol):
    """What the prompt needs of a `Lab`."""

    plan: Plan

    @property
    def mininet(self) -> Any: ...

    def __getitem__(self, name: str) -> LiveNode: ...

    def iperf3(self, client: str, server: str, **options: object) -> Iperf3Trial: ...


class Prompt(MininetPrompt):  # type: ignore[misc]
    identchars = MininetPrompt.identchars + "-"

    def __init__(self, lab: RunningLab) -> None:
        self._lab = lab
        super().__init__(lab.mininet, stdin=sys.stdin)

    @classmethod
    def initReadline(cls) -> None:
        """Does nothing. Mininet's version would leave a history file in root's home."""

    def getLocals(self) -> Any:
        self.locals.setdefault("lab", self._lab)
        return super().getLocals()

    def onecmd(self, line: str) -> Any:
        try:
            return super().onecmd(line)
        except (InputError, LabError) as error:
            print_error(f"{error}\n")
        except (Exception, SystemExit) as error:
            # Mininet calls exit() where it finds a program missing.
            print_error(f"That command failed: {error!r}\n")
        return None

    def default(self, line: str) -> None:
        node, *words = line.split()
        if node in self.mn and words and words[0] in _ENDING_A_SHELL:
            raise InputError(f"{words[0]} would end {node}. To leave this prompt, type exit alone.")
        super().default(line)

    def _iperf3(self, names: list[str], **options: object) -> None:
        # Mininet's own needs telnet and iperf 2, and first kills every iperf in the lab.
        if len(names) not in (0, 2):
            raise InputError("name two nodes, or none.")
        plan = self._lab.plan
        client, server = names or (plan.named("sender")[0], plan.named("receiver")[-1])
        trial = self._lab.iperf3(client, server, time=_IPERF_SECONDS, **options)
        lost = "" if trial.lost is None else f", {trial.lost:,} of {trial.packets:,} packets lost"
        print_output(f"{client} to {server}: {units.show_rate(trial.goodput_bps)}{lost}\n")
        for warning in trial.warnings:
            print_output(f"{warning.message}\n")

    def do_iperf(self, line: str) -> None:
        """Measure TCP with iperf3, as a trial. Usage: iperf [node1 node2]"""
        self._iperf3(line.split())

    def do_iperfudp(self, line: str) -> None:
        """Measure UDP with iperf3, as a trial. Usage: iperfudp [rate [node1 node2]]"""
        rate, *names = line.split() or ["10M"]
        self._iperf3(names, udp=True, bitrate=rate)

    def do_switch(self, line: str) -> None:
        """Not for the lab's LANs."""
        raise InputError(
            "a LAN is a plain bridge, with nothing to start or stop. Try: link A B down"
        )

    def do_dpctl(self, line: str) -> None:
        """Not for the lab's LANs."""
        raise InputError("a LAN is a plain bridge, without OpenFlow. Try: LAN bridge fdb")

    def do_x(self, line: str, term: str = "") -> None:
        """Say how to get another terminal on a node."""
        # Mininet's version would open the user's X server to root, and leave it so.
        pid = self._lab[line.split()[0]].pid if line.split() else "PID"
        enter = "sudo nsenter" if can_make_namespaces() else "nsenter --user --preserve-credentials"
        raise InputError(
            f"in another terminal, run: {enter} --target {pid} --net --mount --pid --uts"
        )

    do_xterm = do_x
