"""Stress and stretch against group size on SNDlib's GEANT, as the package topohub has it."""

from importlib.resources import files

from mcastlab import Study, Topology

geant = files("topohub") / "data/sndlib/geant.json"

study = Study(
    "group_size",
    topologies=[
        Topology.from_graph(geant, sender="uk1.uk", receivers=size, peers="hosts", seed=seed)
        for size in (2, 5, 10, 15)
        for seed in (1, 2, 3)
    ],
    variants={
        "native": {"mode": "native"},
        "overlay": {"mode": "overlay", "tree": "measured", "fanout": 3},
        "unicast": {"mode": "unicast"},
    },
    traffic=[{"payload": 512, "pps": 100, "duration": "1s"}],
)
