"""Builds a plan on this machine, from namespaces or containers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from mcastlab.backends import selection
from mcastlab.backends.description import describe_machine
from mcastlab.backends.emulator import open_files
from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.emulator.docker.recipes import Recipe, make_recipes
from mcastlab.backends.emulator.network import EmulatedNetwork
from mcastlab.backends.impairers.netem import NetemImpairer
from mcastlab.backends.impairers.userspace import UserspaceImpairer, require_taps
from mcastlab.backends.network import Blueprint, BuildContext, Built
from mcastlab.errors import LabError
from mcastlab.forwarders.base import Forwarder
from mcastlab.results import Environment, Substitute
from mcastlab.system import abilities, environment, programs

PROGRAMS = ("mcastperf", "mnexec", "bash", "ip", "bridge", "tc", "ifconfig")


def check_machine() -> None:
    programs.require(PROGRAMS)
    if reason := abilities.obstacle("namespaces"):
        raise LabError(
            f"cannot make namespaces and links ({reason}). In a container, that takes --privileged."
        )


def _describe(
    machine: Environment, network: EmulatedNetwork, recipes: Mapping[str, Recipe]
) -> None:
    """Adds to `machine` what only a live network can tell: offloads, images and versions."""
    first = next(iter(network.nodes.values()))
    machine.offloads = first.in_network(
        partial(environment.offloads, first.planned.interfaces[0].name)
    )
    machine.images |= {recipe.settings.image: recipe.image_id for recipe in recipes.values()}
    machine.versions |= {"docker": engine.version()} if recipes else {}
    own_images = {name for name, recipe in recipes.items() if recipe.is_the_labs}
    routers = [name for name in network.plan.named("router") if name in own_images]
    for program in network.forwarder.programs:
        argv = network.forwarder.version_command(program)
        if routers:
            done = network.nodes[routers[0]].run(argv)
            machine.versions[program] = environment.version_in(done.stdout + done.stderr)
        else:
            machine.versions[program] = environment.program_version(*argv)


@dataclass(frozen=True)
class _Choices:
    forwarder: Forwarder
    substitute: Substitute | None
    recipes: Mapping[str, Recipe]
    descriptors: int


@dataclass(frozen=True)
class Emulator:
    runtime: str = "netns"
    impairer: str = "auto"

    def _choose(self, blueprint: Blueprint, progress: Callable[[str], None]) -> _Choices:
        check_machine()
        plan = blueprint.plan
        programs.require(["tcpdump"] if blueprint.captures else [])
        forwarder, substitute = selection.choose_forwarder(plan, blueprint.forwarder, self.runtime)
        impairer, _ = selection.choose_impairer(self.impairer)
        if impairer == "userspace" and any(plan.impairments().values()):
            require_taps()
        recipes = make_recipes(plan, self.runtime, progress)
        descriptors = open_files.needed(
            plan,
            follows_joins=forwarder.follows_joins or plan.has_snooping,
            containers=len(recipes),
            captures=blueprint.captures,
            wires=impairer == "userspace",
        )
        open_files.check(plan, descriptors)
        return _Choices(forwarder, substitute, recipes, descriptors)

    def check(self, blueprint: Blueprint, progress: Callable[[str], None]) -> None:
        self._choose(blueprint, progress)

    def describe(self, seed: int, command: list[str] | None = None) -> Environment:
        impairer, _ = selection.choose_impairer(self.impairer)
        return describe_machine(self.runtime, impairer, seed, command)

    def build(self, blueprint: Blueprint, context: BuildContext) -> Built:
        plan, choices = blueprint.plan, self._choose(blueprint, context.progress)
        if limit := context.resources.enter_context(open_files.allowing(plan, choices.descriptors)):
            context.results.environment.lab_settings["processes"] = {"open_files": str(limit)}
        context.progress(f"building {len(plan.nodes)} nodes and {len(plan.links)} links")
        network = EmulatedNetwork(plan, choices.forwarder, context.open_log)
        context.resources.callback(network.close)
        network.build(choices.recipes, context.progress)
        _describe(machine := context.results.environment, network, choices.recipes)
        if (for_root := selection.substitute_for_root()) and for_root not in machine.substitutes:
            machine.substitutes.append(for_root)
            context.announce(for_root.message)
        name, substitute = selection.choose_impairer(self.impairer)
        impairer = NetemImpairer() if name == "netem" else UserspaceImpairer(machine.seed)
        return Built(network, impairer, choices.substitute, substitute)
