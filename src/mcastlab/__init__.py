"""Measure what overlay multicast costs against native IP multicast."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcastlab.cli import main as main
    from mcastlab.errors import InputError as InputError
    from mcastlab.errors import LabError as LabError
    from mcastlab.lab import Lab as Lab
    from mcastlab.plan.loading import load as load
    from mcastlab.results import Results as Results
    from mcastlab.spec.study import Study as Study
    from mcastlab.spec.topology import Topology as Topology
    from mcastlab.spec.trees import Peers as Peers

# Imported on first use, so that a helper process pays only for the module that it runs.
_HOMES = {
    "InputError": "errors",
    "Lab": "lab",
    "LabError": "errors",
    "Peers": "spec.trees",
    "Results": "results",
    "Study": "spec.study",
    "Topology": "spec.topology",
    "load": "plan.loading",
    "main": "cli",
}
__all__ = ["InputError", "Lab", "LabError", "Peers", "Results", "Study", "Topology", "load", "main"]

if "SUDO_UID" in os.environ:
    import_module("mcastlab.system.ownership").hand_over_caches_at_exit()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'mcastlab' has no attribute {name!r}")
    return getattr(import_module(f"mcastlab.{_HOMES[name]}"), name)
