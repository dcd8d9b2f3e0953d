"""A web server that is also a proxy for CONNECT. It prints its port, and logs each request line."""

import select
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ADDRESS, LOG = sys.argv[1], Path(sys.argv[2])


class Listener(BaseHTTPRequestHandler):
    def accept(self) -> None:
        with LOG.open("a") as log:
            print(self.command, self.path, *self.headers.get_all("proxy-authorization", []), file=log)
        self.send_response(200)
        self.end_headers()

    def do_GET(self) -> None:
        self.accept()
        self.wfile.write(f"served {self.path}\n".encode())

    def do_CONNECT(self) -> None:
        host, port = self.path.split(":")
        with socket.create_connection((host, int(port))) as onward:
            self.accept()
            other = {onward: self.connection, self.connection: onward}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


server = ThreadingHTTPServer((ADDRESS, 0), Listener)
print(server.server_port, flush=True)
print("listening", file=sys.stderr)
server.serve_forever()
