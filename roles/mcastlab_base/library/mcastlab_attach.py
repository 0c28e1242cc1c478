"""Starts the agent through which the controller runs trials on this host's nodes."""

from __future__ import annotations

import secrets
import socket
import sys
from typing import Any

from ansible.module_utils import mcastlab_host as host
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.mcastlab_agent import serve_one_controller
from ansible.module_utils.mcastlab_processes import Helper


def attach(module: AnsibleModule) -> dict[str, Any]:
    if module.check_mode:
        return {"skipped": True}
    name, token = f"mcastlab-{secrets.token_hex(16)}", secrets.token_hex(32)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        Helper("agent").start(lambda: serve_one_controller(listener, token))
    return {"agent": {"python": sys.executable, "socket": name, "token": token}}


if __name__ == "__main__":
    host.serve({}, attach)
