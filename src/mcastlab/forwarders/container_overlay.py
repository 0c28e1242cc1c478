"""A user's own overlay: each peer's container runs it, on the TAP that the plan prepares."""

from mcastlab.forwarders.base import Forwarder

# Not offered as FORWARDER, because the topology chooses it and no option does.
CONTAINER_OVERLAY = Forwarder(
    name="own overlay",
    mode="overlay",
    setup=lambda plan, node: None,
    needs=("tap",),
    follows_joins=True,
    converges_within_s=60.0,
)
