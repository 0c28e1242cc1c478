"""mcastlab ls"""

import argparse
import json
import os
from datetime import UTC, datetime
from typing import Any

from rich.table import Table

from mcastlab.cli.console import Terminal
from mcastlab.control import address
from mcastlab.control.client import labs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="a list of objects, for programs")


def _row(lab: dict[str, Any]) -> list[str]:
    if "started" not in lab:
        return [lab["name"]]
    minutes = int((datetime.now(UTC) - datetime.fromisoformat(lab["started"])).total_seconds() / 60)
    return [
        lab["name"],
        lab["topology"],
        f"{lab['mode']} by {lab['forwarder']}",
        "guest" if lab["kernel"] == "guest" else lab["runtime"],
        f"{minutes // 60}:{minutes % 60:02} h",
        f"{lab['trials']}{', measuring' * lab['measuring']}",
    ]


def execute(arguments: argparse.Namespace) -> int:
    found, terminal = labs(), Terminal()
    if arguments.json:
        print(json.dumps(found, indent=1))
        return 0
    table = Table(box=None, pad_edge=False)
    for heading in ("Lab", "Topology", "Mode", "In", "Up for", "Trials"):
        table.add_column(heading, overflow="fold", no_wrap=heading == "Lab")
    for lab in found:
        table.add_row(*_row(lab))
    terminal.print(table if found else "You have no lab that is up.")
    for lab in (lab for lab in found if lab["problem"]):
        terminal.notice(f"{lab['name']}: {lab['problem']}")
    if os.geteuid() and address.names_of_root():
        terminal.print("For root's labs: sudo mcastlab ls")
    return 0
