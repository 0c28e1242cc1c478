"""What can be said of the manual without a lab. tests/lab/test_manual.py runs its commands."""

import ast
import re
import shlex
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import manual
import pytest
import yaml
from helpers import BIN, ROOT, call, wait_for
from output_shape import differences

from mcastlab import cli, load

README = ROOT / "README.md"
EVERY_PAGE = [README, *sorted(ROOT.glob("docs/**/*.md"))]


def steps_of(pages, kind):
    steps = (step for page in pages for step in manual.steps(page.read_text()))
    return [step for step in steps if isinstance(step, kind)]


def test_every_block_of_the_readme_and_the_tutorials_is_run_or_named():
    left_out = {name for page in manual.PAGES for name in manual.left_out(page.read_text())}
    assert left_out == manual.NOT_RUN.keys()
    for _, test in manual.NOT_RUN.values():
        path, name = test.split("::")
        assert f"def {name}(" in (ROOT / path).read_text()


@pytest.mark.parametrize(
    ("block", "name"),
    [
        ("```sh\nmcastlab ls\nsudo apt install x  # first\n```", "sudo apt install x"),
        ("```console\n$ make \\\n  all\ndone\n```", "make all"),
        ("```console\nmcastlab ls\n```", "mcastlab ls"),
        ("```bash\nmcastlab ls\n```", "mcastlab ls"),
        ("- Then:\n\n  ```sh\n  make\n  ```", "make"),
        ("```yaml\nsenders: [tx]\n```", "senders: [tx]"),
        ("```python\n# unused.py\nprint()\n```", "unused.py"),
    ],
)
def test_a_block_that_would_not_run_is_found(block, name):
    assert manual.left_out(f"# Title\n\n{block}\n") == [name]


def test_shown_output_may_differ_in_its_figures_but_not_in_its_words():
    shown = " receiver  lost  p50 µs\n rx1  3  41.5\nIt took 950 µs.\n"
    assert differences(shown, " receiver lost p50 µs\n rx1 1,200 7.0*\nIt took 1.2 ms.\n") == []
    assert differences(shown, shown.replace("lost", "loss")) == [
        "-  receiver  lost  p50 µs",
        "+  receiver  loss  p50 µs",
    ]
    assert len(differences("", shown)) == 2


def test_the_command_line_takes_every_command_of_the_manual():
    ours = re.compile(r"(?:sudo )?(?:(?:\.venv/bin/)?mcastlab|python topologies/(\w+)\.py) (.*)")
    found = [ours.fullmatch(command.name) for command in steps_of(EVERY_PAGE, manual.Command)]
    commands = [match.groups() for match in found if match]
    assert len(commands) > 50
    for topology, arguments in commands:
        cli._parse(topology and load(topology), shlex.split(arguments.partition(" > ")[0]))


def test_every_python_block_of_the_manual_is_python():
    scripts = steps_of(EVERY_PAGE, manual.Script)
    assert len(scripts) > 10
    for script in scripts:
        ast.parse(script.text)


def test_the_tutorials_workflow_fits_githubs_schema():
    (workflow,) = (file for file in steps_of(manual.PAGES, manual.File) if ".github" in file.name)
    Path("workflow.yml").write_text(workflow.text)
    call(BIN / "check-jsonschema", "--builtin-schema", "vendor.github-workflows", "workflow.yml")


def test_the_readme_links_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/\S+?\.md)\)", README.read_text())}
    assert linked == set(EVERY_PAGE) - {README}


def test_a_broken_link_or_anchor_or_an_unlisted_page_fails_the_site():
    config = yaml.safe_load((ROOT / "mkdocs.yml").read_text())
    config |= {"nav": ["README.md"], "hooks": [str(ROOT / hook) for hook in config["hooks"]]}
    Path("mkdocs.yml").write_text(yaml.safe_dump(config))
    Path("README.md").write_text("[a](docs/absent.md) [b](docs/unlisted.md#nowhere)")
    Path("docs").mkdir()
    Path("docs/unlisted.md").write_text("# Here")
    done = subprocess.run([BIN / "mkdocs", "build"], capture_output=True, text=True)
    assert done.returncode == 1
    for fault in ("absent.md", "#nowhere", "not included in the"):
        assert re.search(f"WARNING .*{fault}", done.stderr), done.stderr


@pytest.fixture
def site_address():
    call(BIN / "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", Path("site").absolute())
    handler = partial(SimpleHTTPRequestHandler, directory=Path("site").absolute())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_site_and_its_search_need_no_other_host(site_address, browser):
    outside = re.compile(r"""(<(?!a )\w+ [^>]*\b(src|href)=|url\(|@import )["']?(https?:)?//""")
    files = [*Path("site").rglob("*.html"), *Path("site").rglob("*.css")]
    assert len(files) > len(EVERY_PAGE)
    assert [path for path in files if outside.search(path.read_text())] == []

    browser.set_window_size(1200, 800)
    browser.get(site_address)
    browser.find_element("css selector", "[name=q]").send_keys("failover\n")
    wait_for(
        lambda: browser.find_elements(
            "css selector", "#mkdocs-search-results [href*=iptv-failover]"
        )
    )
    fetched = browser.execute_script("return performance.getEntriesByType('resource')")
    assert [each["name"] for each in fetched if not each["name"].startswith(site_address)] == []
    assert [entry for entry in browser.get_log("browser") if entry["level"] != "INFO"] == []
