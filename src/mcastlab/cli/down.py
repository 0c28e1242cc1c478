"""mcastlab down"""

import argparse
from contextlib import suppress
from pathlib import Path

from mcastlab.cli.console import Terminal
from mcastlab.cli.lab_name import add_lab_name
from mcastlab.cli.outcome import point_to
from mcastlab.control.client import LabClient
from mcastlab.errors import LabError
from mcastlab.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lab_name(parser)


def execute(arguments: argparse.Namespace) -> int:
    client, terminal, folder = LabClient(arguments.lab), Terminal(), None
    # It may be going down already.
    with suppress(LabError):
        folder = client.describe().get("folder")
    terminal.status(f"taking {client.name} down")
    client.end()
    terminal.print(f"{client.name} is down.")
    if folder and Path(folder).exists():
        point_to(Path(folder), terminal)
        if (results := Results.read(folder)).status != "complete":
            raise LabError(results.error or f"its process died. See {folder}/lab.log.")
    return 0
