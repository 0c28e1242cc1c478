"""Finds the packages, and builds the Rust programs. All else is in pyproject.toml."""

import os
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools_rust import RustBin
from setuptools_rust.rustc_info import get_rust_host

# Linked statically, so that the programs run in any image and on any host of their architecture.
# Naming the target keeps that flag from procedural macros, which cannot be static.
os.environ["RUSTFLAGS"] = f"{os.environ.get('RUSTFLAGS', '')} -C target-feature=+crt-static"
os.environ.setdefault("CARGO_BUILD_TARGET", get_rust_host(None))


class PortableWheel(bdist_wheel):
    """Static programs depend on no version of Python and on no C library, and the tags say so."""

    def get_tag(self) -> tuple[str, str, str]:
        machine = os.environ["CARGO_BUILD_TARGET"].partition("-")[0]
        if machine in ("x86_64", "aarch64"):
            return "py3", "none", f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
        return "py3", "none", super().get_tag()[2]


crates = sorted(main.parents[1] for main in Path("crates").glob("*/src/main.rs"))
# Built one by one, each would compile the common libraries again, with its own features.
together = ["--locked", "--workspace"]
# The folders beside src/ that are installed inside the package.
shipped = [f"mcastlab.{folder}" for folder in ("images", "playbooks", "studies", "topologies")]
setup(
    packages=[*find_packages("src"), *shipped],
    cmdclass={"bdist_wheel": PortableWheel},
    rust_extensions=[
        RustBin(crate.name, path=str(crate / "Cargo.toml"), args=together, debug=False)
        for crate in crates
    ],
)
