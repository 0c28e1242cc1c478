"""Where the lab keeps its things on a host, and how it runs commands there."""

from __future__ import annotations

import ctypes
import json
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

# A reboot removes the namespaces, and with them all that is noted here.
STATE = Path("/run/mcastlab")
NODES = STATE / "nodes"
# Not in /run, where programs often may not be executed.
PROGRAMS = Path("/opt/mcastlab-node/bin")
SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CLONE_NEWNET = 0x40000000
_COMMAND_S = 120

libc = ctypes.CDLL(None, use_errno=True)


class HostError(Exception):
    """Fails the task with its message, and without a traceback."""


def serve(arguments: dict[str, Any], work: Callable[[AnsibleModule], dict[str, Any]]) -> None:
    """Runs an Ansible module, whose result `work` returns."""
    module = AnsibleModule(argument_spec=arguments, supports_check_mode=True)
    os.environ["PATH"] = f"{os.environ.get('PATH', '')}:{SEARCH_PATH}"
    try:
        result = work(module)
    except (HostError, OSError, subprocess.SubprocessError) as error:
        module.fail_json(msg=str(error))
    module.exit_json(**result)


def run(*argv: str, script: Sequence[str] = ()) -> str:
    text = "".join(f"{line}\n" for line in script)
    done = subprocess.run(argv, input=text, capture_output=True, text=True, timeout=_COMMAND_S)
    if done.returncode:
        raise HostError(f"{shlex.join(argv)} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def namespace(node: str) -> str:
    return f"mcastlab-{node}"


def has_namespace(node: str) -> bool:
    return Path("/run/netns", namespace(node)).exists()


def on_node(node: str, argv: Sequence[str]) -> list[str]:
    return [str(PROGRAMS / "mcastlab-exec"), node, *argv]


def check_call(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def coming_back() -> Iterator[None]:
    """Returns to this network namespace from whichever the block enters."""
    with Path("/proc/thread-self/ns/net").open() as home:
        try:
            yield
        finally:
            check_call(libc.setns(home.fileno(), CLONE_NEWNET))


@contextmanager
def inside(node: str | None) -> Iterator[None]:
    """Enters a node's network namespace, or for `None` the host's."""
    with coming_back():
        if node:
            with Path("/run/netns", namespace(node)).open() as target:
                check_call(libc.setns(target.fileno(), CLONE_NEWNET))
        yield


def set_sysctls(node: str, settings: dict[str, str]) -> None:
    with inside(node):
        for path, value in settings.items():
            # A kernel without IPv6 or br_netfilter has nothing there to turn off.
            with suppress(FileNotFoundError):
                Path("/proc/sys", path).write_text(value)


def own_path(node: str, path: str) -> Path:
    """Returns where the host keeps what the node has below /run, or below one of its private folders."""
    real = os.path.normpath(path) if path.startswith("/run/") else os.path.realpath(path)
    return Path(f"{NODES / node}{real if real.startswith('/run/') else '/private' + real}")


def make_private(node: str, folders: Sequence[str]) -> None:
    """Makes a node's own folders, which mcastlab-exec mounts over those outside /run."""
    covered = [real for real in map(os.path.realpath, folders) if not real.startswith("/run/")]
    for folder in covered:
        if not Path(folder).is_dir():
            raise HostError(f"{node}: a private {folder} needs a folder of that name to cover.")
    for folder in folders:
        own_path(node, folder).mkdir(parents=True, exist_ok=True)
    (NODES / node / "folders").write_text("".join(f"{folder}\n" for folder in covered))


def write_on(node: str, path: str, text: str) -> None:
    target = own_path(node, path)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch(mode=0o600)
    target.write_bytes(text.encode())


def load(path: Path) -> Any:
    """Reads a JSON file, or returns `None` if there is none."""
    with suppress(FileNotFoundError):
        return json.loads(path.read_text())
    return None


def store(path: Path, value: Any) -> None:
    STATE.mkdir(mode=0o700, exist_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def built_nodes() -> list[str]:
    return sorted(path.name for path in NODES.glob("*"))


def lent_nics() -> dict[str, tuple[str, str]]:
    """Maps each lent NIC's name on the host to its node and its name there."""
    saved = ((node, load(path)) for node in built_nodes() for path in (NODES / node).glob("nic-*"))
    return {nic["name"]: (node, nic["lent_as"]) for node, nic in saved if has_namespace(node)}


def log_tail(node: str) -> str:
    path = NODES / node / "log"
    return path.read_bytes()[-20_000:].decode(errors="replace") if path.exists() else ""


def node_failure(node: str, what: str) -> HostError:
    lines = log_tail(node).splitlines()[-12:]
    return HostError(f"{node}: {what}. Its log ends:" + "".join(f"\n  | {line}" for line in lines))
