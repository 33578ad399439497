"""A webhook's receiver, on loopback. What it does with a call is the first word of the path."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from mulligan.engine.job.record import Attempt, JobRecord
from mulligan.engine.model import moment
from mulligan.engine.reports.announcement import WebhookMessage, announcement_of

TOKEN = "s3cret-t0ken"


def stopped_job(job, reason, job_set="s"):
    return JobRecord(
        id=job, name="n", queue="q", job_set_id=job_set, state="Cancelled", reason=reason,
        message="It was stopped.", submitted_at=moment(0),
    )  # fmt: skip


def failed_job(job, job_set="s", error="broken"):
    attempt = Attempt(
        number=1, node="a", memory_bytes=1, exit_code=1, category="app", error=error, decision="fail_default"
    )
    fields = stopped_job(job, "fail_default", job_set).model_dump()
    return JobRecord.model_validate(fields | {"state": "Failed", "attempts": [attempt]})


def end_of(record):
    return WebhookMessage(delivery_id=f"to-{record.id}", announcement=announcement_of("p", record, moment(1)))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        kind = self.path.split("/")[1]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_first = body not in self.server.heard(kind)
        self.server.times.append((kind, time.time()))
        self.server.calls.append((kind, body))
        if kind == "hangs":
            self.server.closing.wait()
            return
        status, _, retry_after = kind.partition("-after-")
        statuses = {"moved": 307, "flaky": 500 if is_first else 200}
        self.send_response(int(status) if status.isdigit() else statuses.get(kind, 200))
        if retry_after:
            self.send_header("Retry-After", unquote(retry_after))
        self.send_header("Location", self.server.url("ok"))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


class _Receiver(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.times, self.closing = [], [], threading.Event()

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
