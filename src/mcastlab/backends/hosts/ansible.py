"""Runs the playbooks through ansible-runner, and turns their failures into errors that name the host."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from threading import Event
from typing import Any

import ansible_runner
import yaml
from ansible.config.manager import ConfigManager

from mcastlab.backends.hosts.inventory import GROUP
from mcastlab.errors import InputError, LabError
from mcastlab.results.folder import make_folders
from mcastlab.spec.catalog import shipped_folder
from mcastlab.system import programs

_MOST_FORKS = 50
_YAML_SUFFIXES = (".yml", ".yaml", ".json")


class HostLost(LabError):
    """A host does not answer."""


def _why_unreadable(path: Path, said: str) -> str:
    """Explains in one line why Ansible, which has `said` much more, cannot read an inventory."""
    if path.is_file() and path.suffix.lower() in _YAML_SUFFIXES:
        try:
            yaml.compose(content := path.read_bytes())
        except yaml.MarkedYAMLError as error:
            number = error.problem_mark.line if error.problem_mark else 0
            has_tab = b"\t" in b"".join(content.splitlines()[number : number + 1])
            problem = "it has a tab, where YAML takes only spaces" if has_tab else error.problem
            return f"line {number + 1}: {problem}."
        except yaml.YAMLError:
            return "it is not text in UTF-8."
    reasons = re.findall(r"Failed to parse inventory with '(?:yaml|ini)' plugin: (.*)", said)
    return str(reasons[0] if reasons else said.strip().partition("\n")[0])


def read_inventory(path: Path) -> dict[str, dict[str, Any]]:
    """Returns the variables of each host in the lab's group."""
    if not path.exists():
        raise InputError(
            f"{path}: there is no such inventory. mcastlab inventory writes one to start from."
        )
    done = subprocess.run(
        [sys.executable, "-m", "ansible", "inventory", "--list", f"--inventory={path.absolute()}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=_environment(path) | {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1"},
    )
    if done.returncode:
        raise InputError(f"Ansible cannot read {path}: {_why_unreadable(path, done.stderr)}")
    listed, hosts, groups = json.loads(done.stdout), [], [GROUP]
    for group in groups:
        hosts += listed.get(group, {}).get("hosts", [])
        groups += listed.get(group, {}).get("children", [])
    if not hosts:
        raise InputError(f"{path} has no host in a group named {GROUP}.")
    return {host: listed["_meta"]["hostvars"].get(host, {}) for host in hosts}


def _environment(inventory: Path) -> dict[str, str]:
    # Ansible refuses to run in any other encoding.
    variables = programs.environment() | {"LC_ALL": "C.UTF-8"}
    files = list(inventory.rglob("*")) if inventory.is_dir() else [inventory]
    spellings = {path.suffix for path in files if path.suffix.lower() in _YAML_SUFFIXES}
    # Ansible knows these only in lower case, and would read HOSTS.YML as an INI file.
    if unknown := spellings.difference(_YAML_SUFFIXES):
        variables["ANSIBLE_INVENTORY_PLUGIN_EXTS"] = ",".join([*_YAML_SUFFIXES, *sorted(unknown)])
    return variables


def _host_key_checking() -> dict[str, str]:
    """Returns the user's setting for host keys. Without it, ansible-runner turns checking off."""
    is_on = ConfigManager().get_config_value("HOST_KEY_CHECKING")
    return {"ANSIBLE_HOST_KEY_CHECKING": str(is_on)}


def _fault(event: Mapping[str, Any]) -> str:
    data = event["event_data"]
    result = data.get("res") or {}
    if event["event"] == "runner_on_unreachable":
        return f"{data['host']} does not answer: {str(result.get('msg', '')).strip()}"
    # The controller's own steps say where the fault lies.
    if (said := str(result.get("stderr", ""))).startswith("mcastlab: "):
        return said.removeprefix("mcastlab: ")
    failed = [item for item in result.get("results", []) if item.get("failed")] or [result]
    details = (str(failed[0].get(name, "")).strip() for name in ("msg", "stderr", "module_stderr"))
    return f"{data['host']}: {data.get('task')}: {' '.join(filter(None, details))}"


def play(
    playbook: str,
    inventory: Path,
    logs: Path,
    *,
    variables: Mapping[str, str] = {},
    on_task: Callable[[Mapping[str, Any]], None] = lambda task: None,
    on_result: Callable[[str, Mapping[str, Any]], None] = lambda host, result: None,
    limit: str | None = None,
    stop: Event | None = None,
) -> None:
    """Runs a playbook. `variables` go into its environment, where no text is taken for a template."""
    make_folders(logs)
    faults: list[Mapping[str, Any]] = []
    stop = stop or Event()

    def on_event(event: Mapping[str, Any]) -> bool:
        if event["event"] == "playbook_on_task_start":
            on_task(event["event_data"])
        elif event["event"] == "runner_on_ok":
            on_result(event["event_data"]["host"], event["event_data"].get("res") or {})
        elif event["event"] in ("runner_on_failed", "runner_on_unreachable"):
            faults.append(event)
        return False

    thread, runner = ansible_runner.run_async(
        private_data_dir=str(logs),
        project_dir=str(Path.cwd()),
        playbook=str(shipped_folder("playbooks") / playbook),
        inventory=str(inventory.absolute()),
        limit=limit,
        forks=min(_MOST_FORKS, 4 * len(os.sched_getaffinity(0))),
        envvars=_environment(inventory)
        | {"ANSIBLE_NOCOLOR": "1", **_host_key_checking(), **variables},
        # ssh would wait for an answer on a terminal that nobody sees. Refused, it says what it wanted.
        passwords={r"continue connecting \(yes/no.*\? $": "no", r"(?i)pass(word|phrase).*: $": ""},
        settings={"pexpect_timeout": 0.2},
        # The environment may hold secrets.
        suppress_env_files=True,
        event_handler=on_event,
        cancel_callback=stop.is_set,
        quiet=True,
    )
    try:
        while thread.is_alive():
            thread.join(0.2)
    except BaseException:
        stop.set()
        thread.join()
        raise
    finally:
        Path(runner.config.artifact_dir, "command").unlink(missing_ok=True)
    if faults:
        is_lost = any(fault["event"] == "runner_on_unreachable" for fault in faults)
        raise (HostLost if is_lost else LabError)("\n".join(dict.fromkeys(map(_fault, faults))))
    if runner.rc:
        with runner.stdout as output:
            raise LabError(f"ansible-playbook {playbook} failed:\n{output.read()[-1500:].strip()}")
