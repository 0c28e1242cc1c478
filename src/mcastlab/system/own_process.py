"""Starts a function of the lab in a process of its own."""

import sys
from collections.abc import Callable


def command_calling(function: Callable[[], object]) -> list[str]:
    """Returns that process's command. As in `main`, the garbage collector is spared the imports."""
    importing = f"from {function.__module__} import {function.__name__} as start"
    code = f"import gc; gc.disable(); {importing}; gc.freeze(); gc.enable(); start()"
    return [sys.executable, "-P", "-c", code]
