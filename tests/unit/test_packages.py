"""The wheel's packages are listed by hand, and an editable install hides one that is left out."""

import tomllib

from helpers import ROOT


def test_every_package_of_the_source_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    source = ROOT / "src"
    present = {".".join(path.parent.relative_to(source).parts) for path in source.rglob("*.py")}
    assert "mcastlab.measure" in present
    assert present - set(listed) == set()
