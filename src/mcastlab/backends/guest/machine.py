"""Boots a guest, runs one command in it, and ends it.

virtme-ng does the like, but needs a /lib/modules on the host, truncates a redirected standard
output, passes on no signal, and leaves a file in /tmp when it is killed.
"""

import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mcastlab.backends.emulator.holder import Holder
from mcastlab.backends.guest.image import Kernel, find_kernel, initramfs
from mcastlab.errors import LabError, signal_of
from mcastlab.remote.channel import Channel, Disconnected
from mcastlab.remote.process import RemoteProcess, shell_status
from mcastlab.system import programs
from mcastlab.system.environment import GUEST_VARIABLE

_BOOT_TIMEOUT_S = {"kvm": 30.0, "emulated": 300.0}
_MOST_CPUS, _MOST_MEMORY_MIB = 8, 4096
# Programs that keep their addresses start faster, because QEMU finds their translated code again.
_FOR_EMULATION = " mitigations=off tsc=reliable norandmaps init_on_alloc=0"


@dataclass(frozen=True)
class Guest:
    kind: str
    kernel: Kernel
    channel: Channel
    console: IO[bytes]

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, Disconnected):
            return _failure("the guest ended before its command did", self.console)
        return error

    @contextmanager
    def running(
        self,
        argv: Sequence[str],
        streams: Sequence[int | None],
        job: object = None,
        env: Mapping[str, str] = {},
    ) -> Iterator[RemoteProcess]:
        """Starts a command, and waits for it after the block. It finds `job` in `agent.JOB_FILE`.

        The first Ctrl-C goes to the command, and a second ends the guest.
        """
        variables = {
            **programs.environment(),
            "PYTHONDONTWRITEBYTECODE": "1",
            # The home folder is read-only, of which matplotlib and fontconfig would complain.
            "MPLCONFIGDIR": "/run/cache/matplotlib",
            "XDG_CACHE_HOME": "/run/cache",
            GUEST_VARIABLE: self.kind,
            **env,
        }
        # Whatever it named is read-only here.
        variables.pop("TMPDIR", None)
        command = {"argv": argv, "cwd": str(Path.cwd()), "env": variables}
        connection = self.channel.request(
            "run", command | {"job": job, "host": socket.gethostname()}
        )
        process = RemoteProcess(connection, argv, streams, self._explain)
        try:
            yield process
            process.wait()
        except KeyboardInterrupt as stop:
            process.send_signal(signal_of(stop))
            process.wait()

    def run(
        self,
        argv: Sequence[str],
        *,
        job: object = None,
        env: Mapping[str, str] = {},
        stdin: bool = True,
    ) -> int:
        """Runs a command with this process's streams, and returns its status as a shell does."""
        sys.stdout.flush()
        streams = [0 if stdin and sys.stdin else None, sys.stdout.fileno(), sys.stderr.fileno()]
        with self.running(argv, streams, job, env) as process:
            pass
        return shell_status(process.wait())


def _failure(what: str, console: IO[bytes]) -> LabError:
    lines = os.pread(console.fileno(), 1 << 20, 0).decode(errors="replace").splitlines()
    # A panic's backtrace would push the cause out of sight.
    end = next(
        (index + 1 for index, line in enumerate(lines) if "Kernel panic" in line), len(lines)
    )
    return LabError(
        f"{what}. Its console ends:" + "".join(f"\n  | {line}" for line in lines[:end][-12:])
    )


def _may_have_kvm() -> bool:
    # /dev/kvm can exist on a CPU that cannot run a stock kernel with it.
    flags = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(flags) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _qemu(kind: str, kernel: Kernel, output: Path | None, initrd: int, port: int) -> list[str]:
    def share(tag: str, path: Path, options: str) -> list[str]:
        escaped = str(path).replace(",", ",,")
        return [
            "-virtfs",
            f"local,path={escaped},mount_tag={tag},security_model=none,multidevs=remap{options}",
        ]

    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    return [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-nic", "none"),
        *(
            ("-accel", "kvm", "-cpu", "host")
            if kind == "kvm"
            else ("-accel", "tcg", "-cpu", "Nehalem")
        ),
        *("-smp", str(min(len(os.sched_getaffinity(0)), _MOST_CPUS))),
        *(
            "-m",
            str(min(memory_mib // 2, _MOST_MEMORY_MIB)),
            "-display",
            "none",
            "-serial",
            "stdio",
        ),
        *("-kernel", str(kernel.image), "-initrd", f"/proc/self/fd/{initrd}"),
        *(
            "-append",
            "console=ttyS0 quiet panic=-1" + _FOR_EMULATION * (kind != "kvm"),
        ),
        *("-chardev", f"socket,id=agent,fd={port}", "-device", "virtio-serial-pci"),
        *("-device", "virtserialport,chardev=agent,name=mcastlab"),
        *share("host", Path("/"), ",readonly=on"),
        *(share("output", output, "") if output else ()),
    ]


def _memory_file(content: bytes = b"") -> IO[bytes]:
    file = os.fdopen(os.memfd_create("mcastlab"), "a+b")
    file.write(content)
    file.flush()
    return file


def _keep_our_priority(pid: int) -> None:
    """Gives a new session the caller's `nice`, for kernels that share the CPUs out by session."""
    with suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text(str(os.getpriority(os.PRIO_PROCESS, 0)))


def _boot(kind: str, kernel: Kernel, output: Path | None, resources: ExitStack) -> Guest:
    console = resources.enter_context(_memory_file())
    ours, theirs = socket.socketpair()
    resources.enter_context(ours)
    # In a holder, QEMU dies with us, and has no network of the host's to reach.
    holder = Holder()
    resources.callback(holder.close)
    holder.start()
    with theirs, _memory_file(initramfs(kernel, output)) as initrd:
        passed = initrd.fileno(), theirs.fileno()
        qemu = holder.spawn(
            _qemu(kind, kernel, output, *passed),
            None,
            pass_fds=passed,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=console,
            stderr=console,
        )
    _keep_our_priority(qemu.pid)
    ours.settimeout(_BOOT_TIMEOUT_S[kind])
    with suppress(TimeoutError, ConnectionError):
        # The agent's greeting.
        if ours.recv(1, socket.MSG_PEEK):
            return Guest(kind, kernel, resources.enter_context(Channel.over(ours)), console)
    raise _failure("the guest did not boot", console)


@contextmanager
def boot(output: Path | None, announce: Callable[[str], None]) -> Iterator[Guest]:
    """Boots a guest that sees the host's files read-only, but for `output`."""
    kernel = find_kernel()
    output = output and output.resolve()
    with ExitStack() as resources:
        guest = None
        if _may_have_kvm():
            announce(f"Booting Linux {kernel.version} as a guest, with KVM.")
            try:
                guest = _boot("kvm", kernel, output, resources)
            except LabError:
                resources.close()
        if guest is None:
            announce(
                f"Booting Linux {kernel.version} as a guest. KVM does not work here, so its CPU is emulated."
            )
            guest = _boot("emulated", kernel, output, resources)
        yield guest
