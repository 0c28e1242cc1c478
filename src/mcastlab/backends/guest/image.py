"""Finds a kernel, and packs what it needs to mount the host's files."""

import os
import platform
import re
import shlex
import stat
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mcastlab.errors import LabError
from mcastlab.system import programs

_BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")
_UNPACKERS = {".xz": "xz", ".zst": "zstd", ".gz": "gzip"}
_ROOTS = (programs.PRIVATE_FOLDER, Path("/"))


@dataclass(frozen=True)
class Kernel:
    image: Path
    version: str
    # The folder that holds lib/modules.
    root: Path
    busybox: Path


def _static_busybox() -> Path | None:
    shells = (root / folder / "busybox" for root in _ROOTS for folder in ("usr/bin", "bin"))
    # A program that is linked dynamically names its loader.
    return next(
        (
            path
            for path in shells
            if path.is_file() and b"/ld-linux" not in path.read_bytes()[:4096]
        ),
        None,
    )


def _images() -> Iterator[tuple[Path, str, Path]]:
    """Yields each kernel that would do, the best first, with its version and its modules' root."""
    for root in _ROOTS:
        images = root.glob("boot/vmlinuz-*")
        for image in sorted(
            images, key=lambda image: [int(n) for n in re.findall(r"\d+", image.name)], reverse=True
        ):
            version = image.name.removeprefix("vmlinuz-")
            # Cloud kernels have no 9p, and so no way to the host's files.
            if any(root.glob(f"lib/modules/{version}/kernel/fs/9p/9p.ko*")):
                yield image, version, root


def missing_packages() -> list[str]:
    """Returns what apt must install before a guest can boot."""
    if platform.machine() != "x86_64":
        return []
    packages = programs.missing_packages(["qemu-system-x86_64", "modprobe"])
    if not _static_busybox():
        packages.append("busybox-static")
    if not any(_images()):
        is_ubuntu = Path("/etc/dpkg/origins/ubuntu").exists()
        packages.append("linux-image-generic" if is_ubuntu else "linux-image-amd64")
    return packages


def find_kernel() -> Kernel:
    if platform.machine() != "x86_64":
        raise LabError(
            f"a guest kernel is offered on x86_64 only, and this is {platform.machine()}."
        )
    if (packages := missing_packages()) or not (busybox := _static_busybox()):
        raise LabError(
            "a guest needs QEMU, modprobe, a static busybox and a kernel with 9p. In a checkout "
            f"run sudo scripts/setup; elsewhere, {programs.install_command(packages)}"
        )
    kernels = [Kernel(*found, busybox) for found in _images()]
    for kernel in kernels:
        if os.access(kernel.image, os.R_OK):
            return kernel
    raise LabError(
        f"a guest needs {kernels[0].image}, which only root may read, as on Ubuntu. Run the same "
        f"command with sudo, or have an administrator run: sudo chmod a+r {kernels[0].image}"
    )


def _output(*argv: str | Path) -> bytes:
    done = subprocess.run(argv, capture_output=True, env=programs.environment())
    if done.returncode:
        raise LabError(
            f"cannot prepare the guest: {argv[0]}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout


def _modules(kernel: Kernel) -> Iterator[bytes]:
    """Yields the kernel modules, in the order in which they must be loaded."""
    listing = _output(
        "modprobe", "-d", kernel.root, "-S", kernel.version, "-a", "--show-depends", *_BOOT_MODULES
    )
    for name in dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", listing.decode(), re.MULTILINE)):
        path = Path(name)
        yield (
            _output(_UNPACKERS[path.suffix], "-dc", path)
            if path.suffix in _UNPACKERS
            else path.read_bytes()
        )


def _cpio_entry(number: int, name: str, mode: int, content: bytes) -> bytes:
    fields = (number, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)


def initramfs(kernel: Kernel, output: Path | None) -> bytes:
    settings = {
        "output": output or "",
        "python": Path(sys.executable).resolve(),
        "packages": Path(__file__).parents[3],
        "modules": kernel.root,
        "modprobe": programs.find("modprobe"),
    }
    script = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in settings.items())
    files = {
        "init": Path(__file__).with_name("init.sh").read_bytes(),
        "busybox": kernel.busybox.read_bytes(),
        "settings": script.encode(errors="surrogateescape"),
        **{f"modules/{number:02}.ko": module for number, module in enumerate(_modules(kernel))},
    }
    entries = [("modules", stat.S_IFDIR | 0o755, b"")]
    entries += [(name, stat.S_IFREG | 0o755, content) for name, content in files.items()]
    entries += [("TRAILER!!!", 0, b"")]
    return b"".join(_cpio_entry(number, *entry) for number, entry in enumerate(entries, 1))
