"""The pytest plugin, in a project that does not use it."""

from other_project import run


def test_an_unrelated_suite_imports_nothing_of_the_lab(pytester):
    result = run(
        pytester,
        """
        import sys

        def test_modules():
            ours = {name for name in sys.modules if name.partition(".")[0] in ("mcastlab", "pydantic", "mininet")}
            assert ours == {"mcastlab", "mcastlab.pytest_plugin"}
        """,
    )
    result.assert_outcomes(passed=1)
