"""Makes one of each node's services, as the plan has it: folders, files, commands, then daemons."""

from __future__ import annotations

import subprocess
import time
from typing import Any

from ansible.module_utils import mcastlab_host as host
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.mcastlab_host import NODES
from ansible.module_utils.mcastlab_processes import (
    is_alive,
    running_daemons,
    start_daemon,
    stop_daemons,
    wait_until,
)

# A daemon that cannot run at all has ended by then.
_SETTLING_S = 0.3


def _start(node: str, place: int, daemon: dict[str, Any]) -> None:
    name, within_s = daemon["name"] or daemon["argv"][0], daemon["ready_within_s"]
    identity = start_daemon(node, place, daemon["argv"])

    def is_ready_or_dead() -> bool:
        test = host.on_node(node, daemon["ready"])
        done = subprocess.run(test, input=b"", capture_output=True, timeout=within_s)
        return done.returncode == 0 or not is_alive(identity)

    if not daemon["ready"]:
        time.sleep(_SETTLING_S)
    elif not wait_until(is_ready_or_dead, within_s):
        raise host.node_failure(node, f"{name} is not ready after {within_s:g} s")
    if not is_alive(identity):
        raise host.node_failure(node, f"{name} ended at once")
    for command in daemon["then"]:
        host.run(*host.on_node(node, command))


def _make(node: str, service: dict[str, Any], key: str, is_first_time: bool) -> None:
    if service["folders"]:
        host.make_private(node, service["folders"])
    for path, text in service["files"].items():
        host.write_on(node, path, text)
    if service["key_file"]:
        host.write_on(node, service["key_file"], key)
    for command in service["commands"] if is_first_time else ():
        host.run(*host.on_node(node, command))
    if service["daemons"]:
        stop_daemons(node)
    for place, daemon in enumerate(service["daemons"]):
        _start(node, place, daemon)


def set_up(module: AnsibleModule) -> dict[str, Any]:
    part, key, changed = module.params["part"], module.params["key"], []
    for name, node in module.params["nodes"].items():
        service, marker = node[part], NODES / name / f"{part}-done"
        if service is None:
            continue
        state = [node["digest"], service["key_file"] and key]
        if host.load(marker) == state and running_daemons(name) >= len(service["daemons"]):
            continue
        changed.append(name)
        if not module.check_mode:
            _make(name, service, key, host.load(marker) is None)
            host.store(marker, state)
    return {"changed": bool(changed), "nodes": changed}


if __name__ == "__main__":
    host.serve(
        {
            "nodes": {"type": "dict", "required": True},
            "part": {"choices": ["forwarder", "netem"], "required": True},
            "key": {"no_log": True},
        },
        set_up,
    )
