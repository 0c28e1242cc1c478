"""Starts a host's agent, and adds the command by which the controller reaches it."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

# Gives the agent this login's standard input and output, and waits until it has done with them.
_BRIDGE = (
    "import array, socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(chr(0) + sys.argv[1]); "
    "s.sendmsg([bytes(1)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array(sys.argv[2], [0, 1]))]); "
    "s.recv(1)"
)


def _ssh(connection: Any) -> list[str]:
    """Returns the ssh command, with Ansible's options. Of two settings, ssh takes the first."""
    option = connection.get_option
    argv = [option("ssh_executable"), "-T", *shlex.split(option("ssh_args") or "")]
    key = option("private_key_file")
    settings = {
        "StrictHostKeyChecking": None if option("host_key_checking") else "no",
        "Port": option("port"),
        "IdentityFile": key and f'"{Path(key).expanduser()}"',
        "User": option("remote_user") and f'"{option("remote_user")}"',
        "ConnectTimeout": option("timeout"),
    }
    argv += [f"-o{name}={value}" for name, value in settings.items() if value]
    argv += shlex.split(f"{option('ssh_common_args') or ''} {option('ssh_extra_args') or ''}")
    if shared := getattr(connection, "control_path", None):
        # Ansible's connection is logged in already, whatever that took.
        folder = Path(os.path.expandvars(option("control_path_dir"))).expanduser()
        argv.append(f'-oControlPath="{shared % {"directory": folder}}"')
    return [*argv, "-oBatchMode=yes", "--", option("host")]


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: Any = None, task_vars: Any = None) -> Any:
        transport = self._connection.transport
        if transport not in ("ssh", "local"):
            raise AnsibleActionFail(
                f"measuring takes the connection ssh or local, not {transport}."
            )
        result = super().run(tmp, task_vars)
        result.update(self._execute_module(task_vars=task_vars))
        if agent := result.pop("agent", None):
            bridge = [agent["python"], "-I", "-S", "-c", _BRIDGE, agent["socket"], "i"]
            command = (
                bridge if transport == "local" else [*_ssh(self._connection), shlex.join(bridge)]
            )
            result["handover"] = {"command": list(map(str, command)), "token": agent["token"]}
        return result
