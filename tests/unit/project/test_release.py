"""scripts/release refuses before it installs or builds anything."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.fixture(autouse=True)
def _copy_without_setup():
    Path("scripts").mkdir()
    for name in ("scripts/release", "scripts/common.sh", "pyproject.toml", "Cargo.toml"):
        shutil.copy(ROOT / name, name)


def refusal(*arguments):
    done = subprocess.run(["scripts/release", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


@pytest.mark.parametrize("tag", ["v99.0.0", VERSION, f"v{VERSION}-rc1", "v*", ""])
def test_a_tag_that_differs_from_the_version_is_refused(tag):
    assert f"the tag is '{tag}', but the version is {VERSION}" in refusal(tag)


def test_the_two_manifests_must_have_one_version():
    manifest = Path("Cargo.toml")
    manifest.write_text(manifest.read_text().replace(f'"{VERSION}"', '"99.0.0"', 1))
    assert "Cargo.toml has 99.0.0" in refusal(f"v{VERSION}")


@pytest.mark.parametrize("arguments", [["--help"], [f"v{VERSION}", "arm64"]])
def test_other_arguments_get_the_usage(arguments):
    assert "usage: scripts/release [TAG]" in refusal(*arguments)
