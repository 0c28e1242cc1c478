"""What scripts/release builds works outside the checkout, on a Debian that has nothing else."""

import json
import os
import platform
import re
import secrets
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, SHORT, call, copy_checkout, docker

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

# The container has no sudo, and nobody to answer apt. Its files need not outlast a crash.
PRELUDE = """
sudo() { env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"; }
echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/quick
export DEBIAN_FRONTEND=noninteractive PIP_CERT=/etc/ssl/certs/ca-certificates.crt PIP_CONSTRAINT=/constraints.txt
export PIP_NO_CACHE_DIR=1
"""


@pytest.fixture
def bare_debian(docker_base, dist):
    """Runs scripts in one container. It has the host's network, where package mirrors are known."""
    name = f"mcastlab-test-{secrets.token_hex(4)}"
    flags = ["--network=host", "--workdir=/root", "--device=/dev/net/tun"]
    flags += ["--cap-add=SYS_ADMIN", "--cap-add=NET_ADMIN", "--security-opt=apparmor=unconfined"]
    flags += ["--tmpfs=/opt:exec", "--tmpfs=/tmp:exec"]
    docker("run", "--detach", "--rm", f"--name={name}", *flags, docker_base, "sleep", "900")
    docker("cp", f"{dist}/.", f"{name}:/root")
    docker("cp", ROOT / "constraints.txt", f"{name}:/")

    def run(script, online=False):
        apart = [] if online else ["unshare", "--net"]
        return docker("exec", name, *apart, "bash", "-ec", PRELUDE + script)

    yield run
    docker("rm", "--force", name)


@pytest.fixture
def wheel(dist):
    (path,) = dist.glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_manuals_commands_lead_from_the_wheel_to_a_report(bare_debian):
    manual = (ROOT / "docs/install.md").read_text()
    *installing, running = re.search(r"```sh\n(.*?)\n```", manual, re.DOTALL)[1].splitlines()
    assert bare_debian("type -p python3 cargo gcc clang ip || true") == ""
    bare_debian("\n".join(installing), online=True)

    bare_debian(f"{running} {' '.join(SHORT)} --delay 1ms --out run")
    trials = json.loads(bare_debian("cat run/results.json"))["trials"]
    assert [rx["received"] for trial in trials for rx in trial["receivers"]] == [100] * 8
    assert "<svg" in bare_debian("cat run/report.html")
    assert "150 trials" in bare_debian("mcastlab study thesis --dry-run")


def test_the_package_needs_nothing_else_and_is_purged_without_a_trace(bare_debian):
    listing = "find /etc /usr /var/lib/dpkg/info | sort"
    before = bare_debian(listing)
    bare_debian("sha256sum --check SHA256SUMS-*; dpkg --install ./*.deb")
    # The base image leaves out manuals.
    assert bare_debian(r"dpkg --verify mcastlab-tools | sed '/^missing .*\.md$/d'") == ""
    version = bare_debian("dpkg-query -Wf '${Version}' mcastlab-tools")
    for program in ("mcastperf", "mcastrelay"):
        assert bare_debian(f"{program} --version") == f"{program} {version}\n"
    copyright_file = bare_debian("cat /usr/share/doc/mcastlab-tools/copyright")
    assert copyright_file.startswith((ROOT / "LICENSE").read_text())
    assert re.search(r"^  ring v[\d.]+: .*ISC", copyright_file, re.MULTILINE)

    # A module of another glibc would kill a static program, so this file must not be followed.
    bare_debian("echo 'hosts: absent' >/etc/nsswitch.conf; echo '127.0.0.9 hub' >>/etc/hosts")
    assert "127.0.0.9:" in bare_debian("mcastperf tcp hub 2>&1 || true")

    bare_debian("dpkg --purge mcastlab-tools")
    assert bare_debian(listing) == before


def test_the_wheels_programs_need_no_library_as_its_tags_say(wheel, tmp_path):
    machine = platform.machine()
    tags = f"py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    assert wheel.filename.endswith(f"-{tags}.whl")
    scripts = {name.split("/")[-1]: name for name in wheel.namelist() if ".data/scripts/" in name}
    assert wheel.read(scripts.pop("mcastlab-frr")) == (ROOT / "scripts/mcastlab-frr").read_bytes()
    assert sorted(scripts) == ["mcastpause", "mcastperf", "mcastrelay", "mcastwire"]
    for program, name in scripts.items():
        (tmp_path / program).write_bytes(wheel.read(name))
        (tmp_path / program).chmod(0o755)
        call("chroot", tmp_path, f"/{program}", "--help", stdin=subprocess.DEVNULL)


def test_the_wheel_holds_every_file_of_the_lab_and_the_licences(wheel):
    places = {"src/": "", "roles/": "mcastlab/playbooks/roles/"}
    places |= {f"{name}/": f"mcastlab/{name}/" for name in ("images", "studies", "topologies")}
    wanted = {"mcastlab/playbooks/run.yml"}
    for folder, place in places.items():
        tracked = call("git", "-c", "safe.directory=*", "ls-files", cwd=ROOT / folder)
        wanted |= {place + name for name in tracked.splitlines()}
    assert wanted - set(wheel.namelist()) == set()
    licences = {name.split("/")[-1] for name in wheel.namelist() if ".dist-info/licenses/" in name}
    assert licences == {"LICENSE", "NOTICE"}


def test_a_program_that_is_not_static_stops_the_release():
    source = copy_checkout(Path("source"))
    (source / ".venv").symlink_to(sys.prefix)
    (source / "target").mkdir()
    (source / "target/rust").symlink_to(ROOT / "target/rust")
    # One empty program in place of ours, which would take minutes to compile with other flags.
    shutil.rmtree(source / "crates")
    (source / "crates/tiny/src").mkdir(parents=True)
    (source / "crates/tiny/src/main.rs").write_text("fn main() {}")
    (source / "crates/tiny/Cargo.toml").write_text('package = {name = "tiny", edition = "2024"}')
    (source / "Cargo.lock").write_text(
        'version = 4\n[[package]]\nname = "tiny"\nversion = "0.0.0"\n'
    )

    overriding = os.environ | {"CARGO_ENCODED_RUSTFLAGS": ""}
    done = subprocess.run(
        [source / "scripts/release"], env=overriding, capture_output=True, text=True
    )
    assert (done.returncode, (source / "dist").exists()) == (3, False)
    assert "tiny is not linked statically" in done.stderr
