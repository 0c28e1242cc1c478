"""The flags that impair a link."""

import argparse

from mcastlab.spec.impairment import SETTINGS


def add_impairment_arguments(group: argparse._ActionsContainer) -> None:
    for name, (_, _, summary) in SETTINGS.items():
        group.add_argument(f"--{name}", help=summary.replace("%", "%%"))
