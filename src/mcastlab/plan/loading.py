"""Loads a topology for a user's program, which may never plan it."""

from os import PathLike

from mcastlab.plan.build import make_plan
from mcastlab.spec import catalog
from mcastlab.spec.topology import Topology


def load(source: str | PathLike[str]) -> Topology:
    """A built-in name, a file's path, chain:N or tree:DEPTH,FANOUT."""
    topology = catalog.load(source)
    if topology.origin.faults:
        # This raises them, with all else that is wrong.
        make_plan(topology)
    return topology
