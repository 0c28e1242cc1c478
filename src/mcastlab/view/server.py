"""Serves the live view: on loopback, only to be read, and only to the user who started it."""

import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from socketserver import TCPServer
from typing import Any, NoReturn

from mcastlab.errors import InputError, LabError
from mcastlab.plan.model import Plan
from mcastlab.results.labels import upper_first
from mcastlab.results.snapshot import Snapshot
from mcastlab.system.loopback import peer_uid
from mcastlab.view.page import ViewPage

_ADDRESS = "127.0.0.1"
# With any port, as a tunnel of ssh's may have another. A name that DNS points here is refused.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?")
_PAUSE_S, _OVERDUE_S = 1.0, 10.0
# A lab that is slow to read is asked less often: for a fifth of the time at most.
_PAUSE_PER_READING = 4
# In a row. Meanwhile open pages learn that the lab has gone, and one that was only busy may answer.
_MOST_FAILURES = 3
# Connections of other users that are told why they are refused. Any more are closed at once.
_MOST_STRANGERS = 8
# Each static file, with the package that has it and its type.
_FILES = {
    "view.js": ("mcastlab.view", "text/javascript"),
    "view.css": ("mcastlab.view", "text/css"),
    "style.css": ("mcastlab.report", "text/css"),
    "picture.css": ("mcastlab.report", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def _own_uids() -> set[int]:
    """Returns the users who may look: this one, sudo's caller, and root, who could anyway."""
    caller = os.environ.get("SUDO_UID", "") if os.geteuid() == 0 else ""
    return {0, os.geteuid(), int(caller) if caller.isdecimal() else 0}


class _Handler(BaseHTTPRequestHandler):
    server: "ViewServer"
    server_version, sys_version = "mcastlab", ""
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing. Each request has the token."""

    def _answer(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode()
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | own).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _is_from_another_origin(self) -> bool:
        host = self.headers.get("Host", "")
        if not _OWN_HOST.fullmatch(host):
            return True
        if self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            return True
        # A link to the page may be followed from anywhere, such as a terminal in a browser.
        is_own = self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        return not (is_own or self.headers.get("Sec-Fetch-Dest") == "document")

    def _refusal(self, token: str) -> str | None:
        if self.connection in self.server.strangers:
            return "This view is only for the user who started it."
        if self._is_from_another_origin():
            return "This view is closed to other origins."
        if not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return "Open the whole address that mcastlab view printed. It is new each time."
        return None

    def do_GET(self) -> None:
        token, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        if refusal := self._refusal(token if slash else ""):
            self._answer(HTTPStatus.FORBIDDEN, f"{refusal}\n")
        elif not name:
            self._answer(HTTPStatus.OK, self.server.page(), "text/html")
        elif name in _FILES:
            package, kind = _FILES[name]
            text = (files(package) / "templates" / name).read_text(encoding="utf-8")
            self._answer(HTTPStatus.OK, text, kind)
        elif name != "snapshot.json":
            self._answer(HTTPStatus.NOT_FOUND, "There is no such page.\n")
        elif notice := self.server.notice():
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{notice}\n")
        else:
            self._answer(HTTPStatus.OK, self.server.latest.model_dump_json(), "application/json")


class ViewServer(ThreadingHTTPServer):
    """Requests are answered from the latest snapshot, so none of them reaches the lab."""

    request_queue_size = 64

    def __init__(self, page: ViewPage, first: Snapshot, port: int) -> None:
        self.token, self._page = secrets.token_urlsafe(24), page
        self.strangers: set[object] = set()
        self.show(first, _PAUSE_S)
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}. Without --port, a free one is taken."
            ) from error

    def server_bind(self) -> None:
        # HTTPServer's own would ask DNS for this machine's name.
        TCPServer.server_bind(self)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Keeps other users from taking the threads and descriptors that the view needs."""
        if peer_uid(request) not in _own_uids():
            self.strangers.add(request)
            return len(self.strangers) <= _MOST_STRANGERS
        return True

    def close_request(self, request: Any) -> None:
        self.strangers.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A browser that closes a tab may leave in mid-answer.
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)

    @property
    def url(self) -> str:
        return f"http://{_ADDRESS}:{self.server_address[1]}/{self.token}/"

    def show(self, snapshot: Snapshot, next_in_s: float) -> None:
        self.latest, self._overdue_at_s = snapshot, time.monotonic() + next_in_s + _OVERDUE_S
        # Why there has been no snapshot since.
        self.failure = ""

    def notice(self) -> str:
        """Returns why the latest snapshot is stale, or an empty text."""
        is_overdue = time.monotonic() > self._overdue_at_s
        return upper_first(self.failure) or ("The lab does not answer." if is_overdue else "")

    def page(self) -> str:
        return self._page.render(self.latest, self.notice())


def _follow(server: ViewServer, snapshot: Callable[[], Snapshot]) -> NoReturn:
    pause_s, failures = _PAUSE_S, 0
    while True:
        time.sleep(pause_s)
        start_s = time.monotonic()
        try:
            latest = snapshot()
        except LabError as error:
            if (failures := failures + 1) > _MOST_FAILURES:
                raise
            server.failure, pause_s = str(error), _PAUSE_S
        else:
            pause_s, failures = max(_PAUSE_S, _PAUSE_PER_READING * (time.monotonic() - start_s)), 0
            server.show(latest, pause_s)


def serve(
    plan: Plan,
    snapshot: Callable[[], Snapshot],
    *,
    title: str | None = None,
    port: int = 0,
    announce: Callable[[str], None] = print,
) -> NoReturn:
    """Gives `announce` the page's address, and serves it. Raises LabError once the lab has gone."""
    with ViewServer(ViewPage(plan, title or plan.topology), snapshot(), port) as server:
        threading.Thread(target=server.serve_forever, name="view", daemon=True).start()
        try:
            announce(server.url)
            _follow(server, snapshot)
        finally:
            server.shutdown()
