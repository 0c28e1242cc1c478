"""Jinja, as every page and picture uses it."""

from collections.abc import Callable

from jinja2 import Environment, PackageLoader, StrictUndefined

from mcastlab.spec import units


def templates(
    package: str = "mcastlab.report", finalize: Callable[[object], object] | None = None
) -> Environment:
    """Returns an environment that escapes all text. `finalize` is given each value first."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=finalize,
    )
    environment.filters |= {"number": units.show_number, "share": units.show_share}
    return environment
