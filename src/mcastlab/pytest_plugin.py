"""Fixtures that give a test a live lab. pytest loads this in every project, so it imports nothing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mcastlab.lab import Lab

Starter = Callable[..., "Lab"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "mcastlab(topology, mode, **options): what the live_lab fixture builds"
    )


def _starting() -> Iterator[Starter]:
    from mcastlab.errors import InputError, LabError
    from mcastlab.lab import Lab

    with ExitStack() as labs:

        def start(*arguments: Any, **options: Any) -> Lab:
            try:
                return labs.enter_context(Lab(*arguments, **options))
            except (InputError, LabError) as error:
                reason = f"mcastlab: {error}"
            pytest.fail(reason, pytrace=False)

        yield start


@pytest.fixture
def start_lab() -> Iterator[Starter]:
    """A function that takes the arguments of `Lab`. Its labs close after the test."""
    yield from _starting()


@pytest.fixture(scope="module")
def start_module_lab() -> Iterator[Starter]:
    """Starts labs that a module's tests share, and that end with the module."""
    yield from _starting()


@pytest.fixture
def live_lab(request: pytest.FixtureRequest, start_lab: Starter) -> "Lab":
    """The lab that the test's mcastlab marker describes. An indirect parameter is its mode."""
    if (marker := request.node.get_closest_marker("mcastlab")) is None:
        pytest.fail(
            'live_lab needs a marker, such as @pytest.mark.mcastlab("tree_e", mode="overlay")',
            pytrace=False,
        )
    mode = {"mode": request.param} if hasattr(request, "param") else {}
    return start_lab(*marker.args, **{**marker.kwargs, **mode})
