import sys

import pytest
from helpers import ROOT, call, copy_checkout

from mcastlab.backends.emulator.docker import base_image


@pytest.fixture(scope="session")
def docker_base():
    """The base image, made as on a machine that reaches no registry."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base_image, "STANDARD", "127.0.0.1:9/debian")
        patch.setenv(base_image.VARIABLE, name := base_image.find_base(None, print))
        yield name


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """The folder that scripts/release has filled, in a copy of the checkout."""
    source = copy_checkout(tmp_path_factory.mktemp("release") / "source")
    (source / ".venv").symlink_to(sys.prefix)
    # What set-up has compiled serves again, if the archive has all the files that went into it.
    (source / "target").mkdir()
    compiled = [ROOT / "target/release", *ROOT.glob("target/*-linux-*"), *ROOT.glob("target/rust")]
    call("cp", "-a", *compiled, source / "target")
    call(source / "scripts/release")
    return source / "dist"
