"""What each node's container is made of, and the arguments that make it."""

import csv
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.emulator.docker.images import node_image
from mcastlab.backends.emulator.host_names import named_addresses
from mcastlab.errors import InputError, LabError
from mcastlab.forwarders.base import CONFIG_FOLDER
from mcastlab.plan.model import Node, Plan
from mcastlab.spec.container import LAB_FOLDER, Container
from mcastlab.system import programs

RUN_LABEL = "org.mcastlab.run"
# They are static, so they run in any image.
MOUNTED_PROGRAMS = ("mcastpause", "mcastperf", "mcastrelay")
PROGRAM_FOLDER, SCRATCH_FOLDER = f"{LAB_FOLDER}/bin", f"{LAB_FOLDER}/scratch"
# FRR's daemons ask for all of these at their start, and end if one is refused.
_OF_FRR = ["NET_ADMIN", "NET_RAW", "NET_BIND_SERVICE", "SYS_ADMIN", "SETUID", "SETGID"]


@dataclass(frozen=True)
class Recipe:
    settings: Container
    image_id: str
    is_the_labs: bool
    # What to start once the network is up.
    command: list[str]


def _image_for(node: Node) -> str:
    return "measure" if node.role != "router" else "overlay" if node.relay else "router"


def _users_image(name: str, settings: Container) -> Any:
    if not (image := engine.inspect_image(settings.image)):
        raise LabError(
            f"{name}: Docker has no image {settings.image}. Build it, or run: docker pull {settings.image}"
        )
    for volume in settings.volumes:
        if not Path(volume.source).exists():
            raise InputError(f"{name}: the volume {volume.source} does not exist.")
    return image


def needs_docker(plan: Plan, runtime: str) -> bool:
    return runtime == "docker" or any(node.container for node in plan.nodes.values())


def make_recipes(plan: Plan, runtime: str, progress: Callable[[str], None]) -> dict[str, Recipe]:
    """Returns a recipe for each node that is to be a container, and builds missing images."""
    if not needs_docker(plan, runtime):
        return {}
    engine.require_root()
    engine.version()
    programs.require(MOUNTED_PROGRAMS)
    recipes = {}
    for name, node in plan.nodes.items():
        if settings := node.container:
            image = _users_image(name, settings)
            config = image.get("Config") or {}
            words = (config.get("Cmd") or []) if settings.command is None else settings.command
            is_idle = settings.command == [] or (settings.overlay and plan.mode != "overlay")
            command = [] if is_idle else [*(config.get("Entrypoint") or []), *words]
            recipes[name] = Recipe(settings, image["Id"], False, command)

    @cache
    def own(image: str) -> Recipe:
        tag = node_image(image, progress)
        return Recipe(Container(image=tag), engine.inspect_image(tag)["Id"], True, [])

    for name, node in plan.nodes.items():
        # A LAN is a cable, and runs nothing.
        if runtime == "docker" and name not in recipes and node.role != "lan":
            recipes[name] = own(_image_for(node))
    return recipes


def _bind(source: str, target: str, read_only: bool) -> str:
    """Returns the flag for a bind mount, whose fields Docker reads as CSV."""
    fields, text = ["type=bind", f"source={source}", f"target={target}"], io.StringIO()
    csv.writer(text, lineterminator="").writerow([*fields, "readonly"] if read_only else fields)
    return f"--mount={text.getvalue()}"


def _capabilities(plan: Plan, node: Node) -> list[str]:
    """Returns the capabilities that a node needs for routing, a TAP or large socket buffers."""
    if node.role == "router" and plan.routing == "ospf" and not (node.relay or node.container):
        return _OF_FRR
    if node.role == "router" and plan.mode == "native":
        return ["NET_ADMIN", "NET_RAW"]
    if node.relay and not node.container:
        return ["NET_ADMIN", *plan.tunnels.capabilities]
    return ["NET_ADMIN"] if node.relay or node.role in ("sender", "receiver") else []


def _variables(plan: Plan, node: Node) -> dict[str, str]:
    """Returns the environment variables that tell a user's program its place in the network."""
    variables = {"NODE": node.name, "MODE": plan.mode, "GROUP": plan.groups[0]}
    variables["ADDRESS"] = plan.address(node.name)
    if relay := node.relay:
        variables["TAP"] = relay.tap
        variables["PARENT"] = plan.address(relay.parent) if relay.parent else ""
        variables["CHILDREN"] = " ".join(map(plan.address, plan.children(node.name)))
    return {f"MCASTLAB_{name}": value for name, value in variables.items()}


def run_arguments(plan: Plan, node: Node, recipe: Recipe, run: str, name: str) -> list[str]:
    settings = recipe.settings
    argv = ["docker", "run", "--interactive", "--rm", "--pull=never", "--sig-proxy=false"]
    argv += [f"--name={name}", f"--hostname={node.name}", f"--label={RUN_LABEL}={run}"]
    argv += ["--network=none", "--log-driver=none", "--no-healthcheck"]
    argv += [f"--add-host={other}:{address}" for other, address in named_addresses(plan)]
    argv += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
    capabilities = [*_capabilities(plan, node), *settings.capabilities]
    argv += [f"--cap-add={capability}" for capability in capabilities]
    if node.relay:
        argv.append("--device=/dev/net/tun")
    argv += [f"--cpus={settings.cpus:.3f}"] if settings.cpus else []
    if size := settings.memory_bytes:
        argv += [f"--memory={size}", f"--memory-swap={size}"]
    variables = _variables(plan, node) | settings.environment
    argv += [f"--env={variable}={value}" for variable, value in variables.items()]
    argv += [f"--tmpfs={CONFIG_FOLDER}", f"--mount=type=volume,target={SCRATCH_FOLDER}"]
    for program in MOUNTED_PROGRAMS:
        source = os.path.realpath(programs.find(program) or program)
        argv.append(_bind(source, f"{PROGRAM_FOLDER}/{program}", read_only=True))
    argv += [_bind(volume.source, volume.target, volume.read_only) for volume in settings.volumes]
    return [*argv, f"--entrypoint={PROGRAM_FOLDER}/mcastpause", recipe.image_id, name]
