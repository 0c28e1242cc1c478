from mcastlab import Study

study = Study(
    "killed",
    topologies=["chain_a"],
    variants={"overlay": {"mode": "overlay"}, "unicast": {"mode": "unicast"}},
    traffic=[{"payload": size, "pps": 1000, "count": 20} for size in (64, 128, 256, 512, 1024)],
    repeats=8,
)
