"""This machine, as a run stores it."""

import os
import platform
import socket
from contextlib import suppress

from mcastlab.results import Environment
from mcastlab.system.environment import (
    cpu_model,
    guest_kind,
    is_emulated_cpu,
    own_command,
    package_version,
    program_version,
)
from mcastlab.system.kernel_limits import kernel_limits
from mcastlab.system.privileges import has_root


def describe_machine(
    runtime: str, impairer: str, seed: int, command: list[str] | None = None
) -> Environment:
    system = platform.system()
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return Environment(
        kernel="guest" if guest_kind() else "host",
        runtime=runtime,
        impairer=impairer,
        machine=socket.gethostname(),
        system=system,
        cpu_model=cpu_model(),
        cpus=len(os.sched_getaffinity(0)),
        emulated_cpu=is_emulated_cpu(),
        root=has_root(),
        versions={
            "mcastlab": package_version("mcastlab"),
            "linux": platform.release(),
            "python": platform.python_version(),
            "mininet": package_version("mininet"),
            "ip": program_version("ip", "-V"),
            "mcastperf": program_version("mcastperf"),
        },
        kernel_limits=kernel_limits(),
        seed=seed,
        # A file's name need not be text, and JSON holds nothing else.
        command=[os.fsencode(word).decode(errors="replace") for word in command or own_command()],
    )
