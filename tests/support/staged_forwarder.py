"""mcastrelay as the last of three daemons, the second of which needs the first to be ready."""

from dataclasses import replace

from mcastlab.forwarders.base import ServiceDaemon
from mcastlab.forwarders.mcastrelay import FORWARDER as RELAY

FOLDER = "/var/tmp"


def _setup(plan, node):
    if (service := RELAY.service(plan, node)) is None:
        return None
    slow = f"sleep 1; cp {FOLDER}/name {FOLDER}/ready; exec sleep 900"
    impatient = f"echo found $(ls {FOLDER}) of $(cat {FOLDER}/ready); exec sleep 900"
    return replace(
        service,
        folders=[FOLDER],
        files=service.files | {f"{FOLDER}/name": node.name},
        daemons=[
            ServiceDaemon(["sh", "-ec", slow], ready=["test", "-s", f"{FOLDER}/ready"]),
            ServiceDaemon(["sh", "-ec", impatient]),
            *service.daemons,
        ],
    )


FORWARDER = replace(RELAY, name="staged", setup=_setup, is_usual=False)
