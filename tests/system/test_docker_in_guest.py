"""The router image's own smcroute and pimd, which takes a kernel that routes multicast.

A guest has no engine, so these tests start one. It runs under cgroup v2.
"""

import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import PPS, docker, losses, wait_for
from in_guest import preparations, shared_folder

from mcastlab import Lab, Topology
from mcastlab.backends.emulator.docker import base_image, images
from mcastlab.system import syscalls
from mcastlab.system.environment import guest_kind

ARCHIVE = "router.tar"


def save_router_image(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base_image, "STANDARD", "127.0.0.1:9/debian")
        container = docker("create", images.node_image("router", print)).strip()
    docker("export", "-o", folder / ARCHIVE, container)
    docker("rm", container)


preparations[Path(__file__).name] = save_router_image


@pytest.fixture(scope="module")
def router_image(request):
    if not guest_kind():
        request.getfixturevalue("docker_base")
        yield images.node_image("router", print)
        return
    syscalls.mount("cgroup2", "/sys/fs/cgroup", "cgroup2")
    argv = [
        "dockerd",
        "--data-root=/run/engine",
        "--iptables=false",
        "--bridge=none",
        "--config-file=/run/engine.json",
    ]
    Path("/run/engine.json").write_text("{}")
    with tempfile.TemporaryFile() as log, subprocess.Popen(argv, stdout=log, stderr=log) as engine:
        try:
            wait_for(lambda: engine.poll() is not None or Path("/run/docker.sock").exists(), 300)
            assert docker("info", "--format", "{{.CgroupVersion}}").strip() == "2"
            docker("import", shared_folder() / ARCHIVE, "router")
            yield "router"
        finally:
            engine.terminate()


@pytest.mark.real_kernel
@pytest.mark.parametrize(("router", "program"), [("smcroute", "smcrouted"), ("pimd", "pimd")])
def test_the_router_image_routes(router_image, router, program, monkeypatch):
    # The testers need no image of their own, as every container has mcastperf.
    monkeypatch.setattr(
        "mcastlab.backends.emulator.docker.recipes.node_image", lambda name, progress: router_image
    )
    net = Topology("one")
    net.chain(net.sender("tx"), net.router("p1"), net.receiver("rx"))
    with Lab(net, router=router, runtime="docker") as lab:
        (daemon,) = lab["p1"].daemons
        assert str(Path(f"/proc/{daemon.pids[0]}/exe").readlink()) == f"/usr/local/sbin/{program}"
        trial = lab.measure(pps=PPS, count=200)
    assert (trial.forwarder, losses(trial)) == (router, {"rx": 0})
