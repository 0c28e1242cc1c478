"""What an overlay can gain: loss against link loss, where tunnels resend and where nothing does."""

from mcastlab import Study

study = Study(
    "recovery",
    topologies=["chain_c"],
    impairments=[
        {"delay": "5ms", "loss": f"{percent}%"} for percent in (0, 1, 2, 5, 10, 15, 20, 25)
    ],
    variants={
        "native": {"mode": "native"},
        "overlay": {"mode": "overlay"},
        "recovering overlay": {"mode": "overlay", "recover": "250ms"},
    },
    traffic=[{"payload": 1316, "pps": 1000, "duration": "10s"}],
)
