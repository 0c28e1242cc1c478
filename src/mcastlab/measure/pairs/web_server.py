"""A web server with one page of a given size, run as a bare script on a node.

http.server's own sends a page's head and body apart, which costs 40 ms on a kept connection.
"""

import socket
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer


class _OnePage(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    answer = b""

    def do_GET(self) -> None:
        self.wfile.write(self.answer)


if __name__ == "__main__":
    address, port, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    _OnePage.answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size)
    ThreadingTCPServer.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
    ThreadingTCPServer.allow_reuse_address = True
    ThreadingTCPServer((address, port), _OnePage).serve_forever()
