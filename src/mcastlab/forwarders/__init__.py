"""The ways to get a packet to every receiver, and all that a plug-in needs to declare its own."""

from mcastlab.forwarders.base import (
    CONFIG_FOLDER,
    KEY_FILE,
    Forwarder,
    Service,
    ServiceDaemon,
    Setup,
)
from mcastlab.forwarders.registry import forwarders, option_schemas
from mcastlab.plan.model import Tunnels
from mcastlab.spec.options import Option, Time

__all__ = [
    "CONFIG_FOLDER",
    "KEY_FILE",
    "Forwarder",
    "Option",
    "Service",
    "ServiceDaemon",
    "Setup",
    "Time",
    "Tunnels",
    "forwarders",
    "option_schemas",
]
