"""What programs may rely on, as plain data. Run it with a release's Python to freeze that release's."""

import argparse
import inspect
import json
from importlib import import_module

from pydantic import BaseModel

from mcastlab.report.summary_csv import SUMMARY_HEADER
from mcastlab.spec.catalog import shipped_folder

MODULES = ["", ".testing", ".results", ".forwarders.base", ".plan.model", ".pytest_plugin"]
VERBS = ["run", "study", "bench", "plan", "report", "inventory", "images", "doctor", "guest"]
PLAIN = (str, int, float, bool, tuple, type(None))


def parameters(owner, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        default = f"={each.default!r}" if isinstance(each.default, PLAIN) else ""
        where = f" at {place}" if each.kind == each.POSITIONAL_OR_KEYWORD else ""
        yield f"{owner}({each.name}{default}{where})"


def members(owner, thing, seen):
    yield owner
    if inspect.isfunction(thing):
        yield from parameters(owner, thing)
    elif inspect.isclass(thing) and thing not in seen:
        seen.add(thing)
        if issubclass(thing, BaseModel):
            yield from (f"{owner}.{name}" for name in thing.model_fields)
        for name, member in inspect.getmembers(thing):
            is_ours = any(
                name in vars(base) and base.__module__.startswith("mcastlab")
                for base in thing.__mro__
            )
            if is_ours and (name == "__init__" or not name.startswith(("_", "model_"))):
                yield from members(f"{owner}.{name}", getattr(member, "__func__", member), seen)


def names():
    for suffix in MODULES:
        module = import_module(f"mcastlab{suffix}")
        for name in getattr(module, "__all__", dir(module)):
            thing = getattr(module, name)
            is_own = getattr(thing, "__module__", module.__name__) == module.__name__
            is_offered = hasattr(module, "__all__") or (is_own and not inspect.ismodule(thing))
            if is_offered and not name.startswith("_") and name != "TYPE_CHECKING":
                yield from members(f"{module.__name__}.{name}", thing, set())


def flags():
    for verb in VERBS:
        parser = argparse.ArgumentParser()
        import_module(f"mcastlab.cli.{verb}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings:
                yield f"mcastlab {verb} {flag}"
                yield from (f"mcastlab {verb} {flag} {choice}" for choice in action.choices or ())


def interface():
    columns = enumerate(SUMMARY_HEADER.strip().split(","))
    return sorted(
        {
            *names(),
            *flags(),
            *(f"playbook {path.name}" for path in shipped_folder("playbooks").glob("*.yml")),
            *(f"summary.csv {name} at {place}" for place, name in columns),
        }
    )


if __name__ == "__main__":
    print(json.dumps(interface(), indent=0))
