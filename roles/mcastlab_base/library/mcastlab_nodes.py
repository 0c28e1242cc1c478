"""Makes a host's nodes the given ones: each a network namespace that has been lent its NICs.

The host's own addresses, routes and sysctls are thus never touched. A node that differs in any way
from the one wanted is removed whole, so nothing of it lingers in the next.
"""

from __future__ import annotations

import os
import shutil
import signal
from contextlib import suppress
from typing import Any

from ansible.module_utils import mcastlab_host as host
from ansible.module_utils import mcastlab_nics as nics
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.mcastlab_host import NODES, namespace, run
from ansible.module_utils.mcastlab_processes import Helper, stop_daemons


def _build(name: str, node: dict[str, Any]) -> None:
    host.store(NODES / name / "digest", None)
    (NODES / name / "run").mkdir()
    run("ip", "netns", "add", namespace(name))
    host.set_sysctls(name, node["sysctls"])
    for port in node["ports"]:
        nics.lend(port["nic"], name, port["name"], port["mac"], port["mtu"])
    for program, script in (("ip", node["ip_script"]), ("bridge", node["bridge_script"])):
        if script:
            run(program, "-n", namespace(name), "-batch", "-", script=script)
    host.store(NODES / name / "digest", node["digest"])


def _remove(name: str) -> list[str]:
    """Returns what could not be put back."""
    stop_daemons(name)
    lost = [
        lost for note in sorted((NODES / name).glob("nic-*")) for lost in nics.give_back(name, note)
    ]
    if host.has_namespace(name):
        for pid in run("ip", "netns", "pids", namespace(name)).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        run("ip", "netns", "delete", namespace(name))
    shutil.rmtree(NODES / name)
    return lost


def _end_helpers() -> None:
    cabling = Helper("cabling")
    if cabling.get("process"):
        # It has NICs to take down again.
        cabling.put("finish", 0)
        with suppress(host.HostError):
            cabling.expect("ports", 10)
    Helper.stop_all()


def converge(module: AnsibleModule) -> dict[str, Any]:
    wanted = module.params["nodes"]
    kept = [
        name
        for name, node in wanted.items()
        if host.load(NODES / name / "digest") == node["digest"] and host.has_namespace(name)
    ]
    removed = [name for name in host.built_nodes() if name not in kept]
    built = [name for name in wanted if name not in kept]
    if not module.check_mode:
        _end_helpers()
        lost = [lost for name in removed for lost in _remove(name)]
        if not wanted:
            shutil.rmtree(host.STATE, ignore_errors=True)
        if lost:
            raise host.HostError(f"could not put back: {'; '.join(lost)}")
        for name in built:
            _build(name, wanted[name])
    return {"changed": bool(removed or built), "removed": removed, "built": built}


if __name__ == "__main__":
    host.serve({"nodes": {"type": "dict", "required": True}}, converge)
