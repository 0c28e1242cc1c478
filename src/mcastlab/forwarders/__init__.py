"""The ways to get a packet to every receiver. Each module here offers one as FORWARDER."""

import pkgutil
from functools import cache
from importlib import import_module

from mcastlab.forwarders.base import Forwarder
from mcastlab.spec.modes import Mode


@cache
def _offered() -> list[Forwarder]:
    modules = (
        import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return [module.FORWARDER for module in modules if hasattr(module, "FORWARDER")]


def forwarders(mode: Mode | None = None) -> dict[str, Forwarder]:
    return {forwarder.name: forwarder for forwarder in _offered() if mode in (None, forwarder.mode)}
