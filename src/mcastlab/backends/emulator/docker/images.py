"""The lab's own images. A tag is a digest of all that went in, so an outdated one is not found."""

import hashlib
import tarfile
import tempfile
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.emulator.docker.base_image import LABEL, find_base
from mcastlab.errors import LabError
from mcastlab.spec.catalog import shipped_folder
from mcastlab.system import programs

# By image: the lab's own programs that are copied into it.
NODE_IMAGES = {"router": (programs.FRR,), "overlay": ("mcastrelay",), "measure": ("mcastperf",)}
LAB_IMAGE = "lab"
# The programs that the images install from packages, which the host then need not have.
PACKAGED_PROGRAMS = ("smcrouted", "pimd", "iperf3", programs.FRR)
IMAGE_PROGRAMS = {"nft", *PACKAGED_PROGRAMS, *chain(*NODE_IMAGES.values())}


def _build(name: str, base: str, *arguments: str) -> list[str]:
    # The host's network, because that is where its package mirrors and proxies are known.
    return [
        *("docker", "build", "--force-rm", "--network=host", f"--build-arg=BASE={base}"),
        *(f"--label={LABEL}={name}", f"--tag=mcastlab-{name}", *arguments),
    ]


def node_image(name: str, progress: Callable[[str], None], base: str | None = None) -> str:
    """Returns the tag of a node image, and first builds the image if it is missing or outdated."""
    base = find_base(base, progress)
    programs.require(NODE_IMAGES[name])
    files = [shipped_folder("images") / name / "Dockerfile"]
    files += [Path(programs.find(program) or program) for program in NODE_IMAGES[name]]
    digest = hashlib.sha256(engine.inspect_image(base)["Id"].encode())
    for path in files:
        digest.update(path.read_bytes())
    tag = f"mcastlab-{name}:{digest.hexdigest()[:12]}"
    if not engine.inspect_image(tag):
        with tempfile.TemporaryFile() as context:
            with tarfile.open(
                fileobj=context, mode="w", format=tarfile.GNU_FORMAT, dereference=True
            ) as archive:
                for path in files:
                    archive.add(path, path.name)
            context.seek(0)
            argv = _build(name, base, f"--tag={tag}", "-")
            engine.follow(f"building the image {name}", argv, progress, context)
    return tag


def lab_image(progress: Callable[[str], None], base: str | None = None) -> str:
    """Builds the image of the whole lab, as far as Docker's cache is outdated, and returns its tag."""
    images = shipped_folder("images")
    if not (images.parent / "Cargo.toml").exists():
        raise LabError("the lab image is built from the source. Run this in a checkout.")
    dockerfile = f"--file={images / LAB_IMAGE / 'Dockerfile'}"
    argv = _build(LAB_IMAGE, find_base(base, progress), dockerfile, str(images.parent))
    engine.follow(f"building the image {LAB_IMAGE}", argv, progress)
    return f"mcastlab-{LAB_IMAGE}"
