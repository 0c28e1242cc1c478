"""`mcastlab view` in a real browser, beside a lab that other processes change."""

import json
import os
import resource
import secrets
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from helpers import BIN, cli, wait_for

from mcastlab import Lab

TITLE = '</title><script>x()</script>"&網'
DIAMOND = f"""
from mcastlab import Topology
topology = net = Topology({TITLE!r}, groups=["239.1.1.1"], routing="delay", reroute="100ms")
top, near, far, edge = map(net.router, ("top", "near", "far", "edge"))
net.link(net.sender("tx"), top)
net.chain(top, near, edge, cost=10)
net.chain(top, far, edge, cost=20)
net.link(edge, net.receiver("rx"))
"""
READING = """
const [selector, what] = arguments;
return [...document.querySelectorAll(selector)].map(each => each.getAttribute(what) ?? each[what]);
"""
NOBODY, CALLER = 65534, 4321


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen([BIN / "mcastlab", *arguments], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def viewed(tmp_path_factory):
    """A lab's name, its view's address, and the view's process. The last test ends the lab."""
    name, folder = f"view-{secrets.token_hex(4)}", tmp_path_factory.mktemp("view")
    Path(folder, "diamond.py").write_text(DIAMOND)
    done = cli("up", "diamond.py", "--name", name, "--retries", 0, cwd=folder)
    assert done.returncode == 0, done.stderr
    as_by_sudo = os.environ | {"SUDO_UID": str(CALLER)}
    try:
        with running(
            "view", name, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=as_by_sudo
        ) as view:
            yield name, view.stdout.readline().strip(), view
    finally:
        cli("down", name)


def ask(url, path=None, method="GET", **headers):
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc, timeout=60)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path or address.path, headers=named)
        answer = connection.getresponse()
        return answer.status, answer.read().decode(), answer.headers


def test_the_view_is_only_read_and_only_by_its_own_origin_with_the_token(viewed):
    _, url, _ = viewed
    address = urlsplit(url)
    status, page, headers = ask(url)
    assert (status, "edge" in page) == (200, True)
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert [name for name in headers if name.startswith("Access-Control")] == []
    assert len(json.loads(ask(f"{url}snapshot.json")[1])["links"]) == 12
    # As through a tunnel of ssh's, and by a link in another page.
    assert ask(url, Host="localhost:8000")[0] == 200
    assert ask(url, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200
    refused = [
        ask(url, "/"),
        ask(url, "/snapshot.json"),
        ask(url, f"{address.path[:-2]}/"),
        ask(url, Host=f"127.0.0.1.example.test:{address.port}"),
        ask(url, Origin="http://127.0.0.1:1"),
        ask(url, Origin="null"),
        ask(url, Sec_Fetch_Site="same-site", Sec_Fetch_Dest="script"),
    ]
    assert [(status, "edge" in text) for status, text, _ in refused] == [(403, False)] * 7
    assert [ask(f"{url}{name}")[0] for name in ("view.html", "../view_server.py")] == [404, 404]
    assert {ask(url, method=method)[0] for method in ("POST", "PUT", "DELETE", "OPTIONS")} == {501}
    listening = subprocess.check_output(["ss", "-Hltn", f"sport = :{address.port}"], text=True)
    assert {line.split()[3] for line in listening.splitlines()} == {f"127.0.0.1:{address.port}"}


@pytest.mark.parametrize(("user", "status"), [(NOBODY, "403"), (CALLER, "200")])
def test_even_with_the_token_no_user_gets_in_but_the_one_who_called_sudo(viewed, user, status):
    address = urlsplit(viewed[1])
    script = r'exec 3<>/dev/tcp/127.0.0.1/$0; printf "GET $1 HTTP/1.0\r\nHost: localhost\r\n\r\n" >&3; cat <&3'
    argv = ["bash", "--norc", "-c", script, str(address.port), address.path]
    assert subprocess.check_output(argv, user=user, cwd="/", text=True).split()[1] == status


def test_another_users_connections_do_not_end_the_view(viewed):
    name, _, _ = viewed
    # More than it may have descriptors.
    script = "for _ in {1..100}; do exec {fd}<>/dev/tcp/127.0.0.1/$0; done; echo held; read -r"
    with running("view", name, stdout=subprocess.PIPE) as view:
        url = view.stdout.readline().strip()
        resource.prlimit(view.pid, resource.RLIMIT_NOFILE, (40, 40))
        argv = ["bash", "--norc", "-c", script, str(urlsplit(url).port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, user=NOBODY, cwd="/", **pipes) as stranger:
            assert stranger.stdout.readline() == b"held\n"
            first = ask(f"{url}snapshot.json")[:2]
            assert first[0] == 200
            wait_for(lambda: (later := ask(f"{url}snapshot.json")[:2]) != first and later[0] == 200)
        assert (ask(url)[0], view.poll()) == (200, None)


def test_a_port_that_cannot_be_had_is_bad_input(viewed):
    name, url, _ = viewed
    for port, cause in ((urlsplit(url).port, "already in use"), (70000, "from 1 to 65535")):
        done = cli("view", name, "--port", port)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_stream_moves_when_another_process_fails_a_link(viewed, browser):
    name, url, view = viewed

    def read(selector, what="textContent"):
        return browser.execute_script(READING, selector, what)

    def takes(core):
        way = ["tx top", f"top {core}", f"{core} edge", "edge rx"]
        return read(".link.tree", "data-ends") == read(".link.busy", "data-ends") == way

    def arrives():
        (pps,) = read("#receivers .pps")
        return pps not in ("n/a", "0")

    browser.get(url)
    assert TITLE in read("h1 + p")[0]
    assert (len(read("script")), read("#receivers .trial")) == (1, ["none yet"])
    receiving = f"exec {name} rx -- mcastperf recv 239.1.1.1:5000"
    sending = f"exec {name} tx -- mcastperf send 239.1.1.1:5000 --pps 100 --count 25000 --ttl 16"
    with running(*receiving.split()), running(*sending.split()):
        wait_for(lambda: takes("near") and arrives())
        assert cli("link", name, "near", "edge", "down").returncode == 0
        wait_for(lambda: takes("far") and arrives())
        assert read(".link.down", "data-ends") == ["near edge"]
        wait_for(lambda: read("#receivers .path") == ["tx top far edge rx (239.1.1.1)"])
        assert read("#groups .members") == ["rx"]
        wait_for(lambda: read('[data-ends="far edge"] .flows')[0].startswith("tx to 239.1.1.1: "))
        lab = Lab.attach(name)
        lab.link_down("edge", "rx")
        wait_for(lambda: read(".node.fault .caption") == ["no packets"])
        lab.link_up("edge", "rx")
    wait_for(lambda: read("#receivers .path") == ["none"] and not read(".link.tree"))
    trial = lab.measure(pps=500, count=50)
    wait_for(lambda: read("#receivers .lost") == [f"{trial.receiver('rx').lost} of 50"])

    browser.set_window_size(400, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {each["name"].startswith(url) for each in loaded} == {True}
    assert browser.get_log("browser") == []

    notice = browser.find_element("id", "notice")
    assert not notice.is_displayed()
    lab.down()
    assert view.wait(120) == 3
    for said in (view.stderr.read(), wait_for(lambda: notice.text)):
        assert "has ended" in said or "is being taken down" in said
