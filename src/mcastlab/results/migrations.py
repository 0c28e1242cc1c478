"""Reads what earlier releases stored in another shape."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from mcastlab.plan.model import Plan
from mcastlab.spec.options import OptionLabel
from mcastlab.spec.units import show_time

# The first release kept these options of mcastrelay in every overlay's plan, whoever ran it. Its
# CSV files have their columns in every run, and so do today's.
FIRST_OPTIONS = {
    "tunnel": OptionLabel(title="Tunnel"),
    "packing": OptionLabel(title="Packing"),
    "auth": OptionLabel(title="Key"),
    "datapath": OptionLabel(title="Data path"),
    "recover": OptionLabel(title="Time to recover", kind="time"),
}
_DEFAULTS = {"tunnel": "udp", "packing": True, "auth": True, "datapath": "user", "recover": None}
_OBEYED = {"mcastrelay": tuple(FIRST_OPTIONS), "tinc": ("tunnel", "auth")}
_OF_THE_FORWARDER = {
    "options",
    "option_labels",
    "counter_titles",
    "tunnels",
}


def _words(values: dict[str, Any]) -> dict[str, str]:
    words = {"tunnel": f"over {values['tunnel'].upper()}", "datapath": "in the kernel"}
    if values["datapath"] == "kernel":
        return words
    recover_s = values["recover"]
    return words | {
        "datapath": "in user space",
        "packing": "with packing" if values["packing"] else "without packing",
        "auth": "with a key" if values["auth"] else "without a key",
        "recover": f"recovering for {show_time(recover_s)}" if recover_s else "without recovery",
    }


def _upgrade_plan(plan: dict[str, Any], forwarders: set[str]) -> None:
    if "tunnels" in plan or "tunnel" not in (overlay := plan.get("overlay") or {}):
        return
    values = {
        name: overlay.get(label.stored_name(name), _DEFAULTS[name])
        for name, label in FIRST_OPTIONS.items()
    }
    obeyed = max((_OBEYED.get(name, ()) for name in forwarders), key=len, default=())
    words = _words(values)
    plan["options"] = {name: values[name] for name in obeyed}
    plan["option_labels"] = {
        name: FIRST_OPTIONS[name].model_dump()
        | {"words": words.get(name), "is_default": values[name] == _DEFAULTS[name]}
        for name in obeyed
    }
    plan["tunnels"] = {
        "over_tcp": values["tunnel"] == "tcp",
        "in_kernel": values["datapath"] == "kernel",
        "resends_for_s": values["recover"],
    }


def upgrade(stored: dict[str, Any]) -> None:
    """Adds to a run's parsed results.json what it stored elsewhere. Its validation reports any damage."""
    with suppress(AttributeError, KeyError, TypeError):
        forwarders = defaultdict(set)
        for trial in (*stored["trials"], *stored.get("superseded", [])):
            forwarders[trial["plan"]].add(trial["forwarder"])
            if trial["forwarder"] == "mcastrelay" and trial.get("overlay"):
                trial["overlay"].setdefault("datapath", "user")
            if trial["forwarder"] in ("pimd", "frr") and "rendezvous" not in trial:
                trial["rendezvous"] = stored["plans"][trial["plan"]]["rendezvous"]["router"]
        for name, plan in stored["plans"].items():
            _upgrade_plan(plan, forwarders[name])


def plan_for_digest(plan: Plan) -> str:
    """A plan in the first release's shape, so that the digests in stored runs still match.

    Options at their defaults are left out, so that a forwarder may gain one.
    """
    shaped = plan.model_dump(mode="json", exclude=_OF_THE_FORWARDER)
    changed = {
        name: value
        for name, value in plan.options.items()
        if not plan.option_labels[name].is_default
    }
    if overlay := plan.overlay:
        first = {name: changed.pop(name, default) for name, default in _DEFAULTS.items()}
        later = {
            "tree_function": overlay.tree_function,
            "recover_s": first.pop("recover"),
            "datapath": None if (datapath := first.pop("datapath")) == "user" else datapath,
        }
        shaped["overlay"] = {"tree": overlay.tree, "fanout": overlay.fanout, **first}
        shaped["overlay"] |= {name: value for name, value in later.items() if value is not None}
    return to_json(shaped | ({"options": changed} if changed else {})).decode()


def is_same_plan(stored: Plan, plan: Plan) -> bool:
    """Whether they are equal, apart from what the release that stored the first did not store."""
    is_upgraded = stored.overlay and stored.overlay.model_extra
    return plan_for_digest(stored) == plan_for_digest(plan) if is_upgraded else stored == plan
