"""A webhook's receiver, on loopback. What it does with a call is the first word of the path."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "s3cret-t0ken"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        kind = self.path.split("/")[1]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_first = body not in self.server.heard(kind)
        self.server.calls.append((kind, body))
        if kind == "hangs":
            self.server.closing.wait()
            return
        self.send_response({"moved": 307, "flaky": 500 if is_first else 200}.get(kind, 200))
        self.send_header("Location", self.server.url("ok"))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


class _Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.closing = [], threading.Event()

    def url(self, kind):
        return f"http://127.0.0.1:{self.server_port}/{kind}/{TOKEN}"

    def heard(self, kind):
        return [body for each, body in self.calls if each == kind]


@contextmanager
def webhook_receiver():
    with _Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
