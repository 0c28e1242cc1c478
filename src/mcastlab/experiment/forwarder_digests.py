"""Hashes of what each forwarder is, so that trials from before and after a change are not pooled."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mcastlab.backends.emulator.docker import engine
from mcastlab.backends.network import Blueprint
from mcastlab.errors import InputError
from mcastlab.forwarders.base import Forwarder
from mcastlab.forwarders.choice import substitute_for, wanted_forwarder
from mcastlab.forwarders.files import file_digests, file_words, files_used, is_input
from mcastlab.plan.model import Plan
from mcastlab.results.run import ForwarderDigests
from mcastlab.spec.container import Container
from mcastlab.system import programs


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _candidates(blueprint: Blueprint) -> Iterator[Forwarder]:
    """The forwarder that is asked for, and the one that may stand in for it."""
    yield (wanted := wanted_forwarder(blueprint.plan, blueprint.forwarder))
    if other := substitute_for(wanted, blueprint.forwarder):
        with suppress(InputError):
            yield wanted_forwarder(blueprint.plan, other)


def _mounted_files(container: Container) -> Iterator[Path]:
    """Those that are volumes by themselves, or that its command names in a volume."""
    words = {word for argument in container.command or () for word in file_words(argument)}
    for volume in container.volumes:
        yield Path(volume.source)
        for inside in (path for path in map(Path, words) if path.is_relative_to(volume.target)):
            yield volume.source / inside.relative_to(volume.target)


def _digest(uses: list[tuple[Forwarder, Plan]]) -> ForwarderDigests:
    setups, files, containers = list[str](), dict[str, Path](), list[Container]()
    for forwarder, plan in uses:
        services = forwarder.services(plan)
        files |= files_used(forwarder, services.values())
        for name, service in services.items():
            given = [name, service.all_commands(), service.files]
            setups.append(_hash(json.dumps(given, sort_keys=True)))
        for node in plan.nodes.values():
            if node.container and node.container.overlay and plan.has_own_overlay:
                containers.append(node.container)
    mounted = (path for container in containers for path in _mounted_files(container))
    contents = file_digests(files | {str(path): path for path in mounted if is_input(path)})
    for image in {container.image for container in containers} if programs.find("docker") else ():
        if found := engine.inspect_image(image):
            contents[f"the image {image}"] = found["Id"]
    return ForwarderDigests(setup=_hash(" ".join(setups)), contents=dict(sorted(contents.items())))


def forwarder_digests(blueprints: Iterable[Blueprint]) -> dict[str, ForwarderDigests]:
    """By name, for each forwarder that may run one of those networks."""
    uses = defaultdict[str, list[tuple[Forwarder, Plan]]](list)
    for blueprint in blueprints:
        for forwarder in _candidates(blueprint):
            uses[forwarder.name].append((forwarder, blueprint.plan))
    return {name: _digest(used) for name, used in uses.items()}
