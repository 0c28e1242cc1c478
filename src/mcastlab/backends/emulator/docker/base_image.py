"""The Debian that the lab's images are built on: from a registry, or from this machine's apt."""

import os
import platform
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from mcastlab.backends.emulator.docker import engine
from mcastlab.errors import LabError
from mcastlab.system import programs

VARIABLE = "MCASTLAB_BASE"
STANDARD, BOOTSTRAPPED = "debian:bookworm-slim", "mcastlab-base"
LABEL = "org.mcastlab.image"
_PULL_S = 600
# What lets this machine reach its packages from behind a company's proxy.
_CERTIFICATES = Path("/usr/local/share/ca-certificates")


def find_base(named: str | None, progress: Callable[[str], None]) -> str:
    """Returns the name of a base image that Docker has. A name that the user gave is kept."""
    named = named or os.environ.get(VARIABLE)
    for name in [named] if named else [STANDARD, BOOTSTRAPPED]:
        if engine.inspect_image(name):
            return name
    if named != BOOTSTRAPPED:
        wanted = named or STANDARD
        progress(f"pulling {wanted}")
        pulled = engine.call("pull", "--quiet", "--", wanted, timeout_s=_PULL_S)
        if not pulled.returncode:
            return wanted
        if named:
            raise LabError(
                f"cannot pull the base image {named}: {pulled.stderr.strip()}\n"
                f"Without a registry, name {BOOTSTRAPPED}, which is made from this machine's apt sources."
            )
    _bootstrap(progress)
    return BOOTSTRAPPED


def _output(*argv: str) -> list[str]:
    in_english = os.environ | {"LC_ALL": "C"}
    return subprocess.run(argv, capture_output=True, text=True, env=in_english).stdout.splitlines()


def _sources(suite: str) -> list[str]:
    """Returns the distribution's own apt sources, without those of third parties."""
    form = "$(ORIGIN) $(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = map(
        str.split, _output("apt-get", "indextargets", "--format", form, "Created-By: Packages")
    )
    suites = (suite, f"{suite}-updates", f"{suite}-security")
    ours = (
        target[1:] for target in targets if len(target) == 4 and target[0] in ("Debian", "Ubuntu")
    )
    return list(dict.fromkeys(" ".join(["deb", *source]) for source in ours if source[1] in suites))


def _bootstrap(progress: Callable[[str], None]) -> None:
    if lack := programs.missing(["mmdebstrap"]):
        raise LabError(f"no registry can be reached, so the base image is made here, but {lack}")
    suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
    if not (sources := _sources(suite)):
        raise LabError(
            f"apt knows no source of {suite} to make a base image from. Run: sudo apt update"
        )
    argv = ["mmdebstrap", "--variant=apt", "--include=ca-certificates"]
    argv += [
        f"--dpkgopt=path-exclude=/usr/share/{folder}/*"
        for folder in ("doc", "man", "info", "locale")
    ]
    argv += ["--dpkgopt=path-include=/usr/share/doc/*/copyright"]
    argv += [f'--aptopt=Dir::Cache::{cache} ""' for cache in ("pkgcache", "srcpkgcache")]
    argv += ['--aptopt=Acquire::Languages "none"']
    argv += [
        f"--aptopt={line}" for line in _output("apt-config", "dump") if "::proxy " in line.lower()
    ]
    if any(_CERTIFICATES.glob("*")):
        argv += [f"--customize-hook=sync-in {_CERTIFICATES} {_CERTIFICATES}"]
        argv += ['--customize-hook=chroot "$1" update-ca-certificates']
    importing = ["docker", "import", f"--change=LABEL {LABEL}=base", "-", BOOTSTRAPPED]
    # In namespaces of its own, whatever it mounts and writes goes when it does.
    making = shlex.join([*argv, suite, "base.tar", *sources])
    script = "mount -t tmpfs tmpfs /var/tmp && cd /var/tmp && export TMPDIR=/var/tmp"
    script += f" && {making} && {shlex.join(importing)} <base.tar"
    apart = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    engine.follow("making a base image from apt's sources", [*apart, "sh", "-c", script], progress)
