"""Where a serving process sends its logs and its metrics."""

import logging
import socket
from typing import Literal

from pythonjsonlogger.json import JsonFormatter
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from mulligan.engine.errors import InputError
from mulligan.engine.model import Model
from mulligan.engine.words import printable
from mulligan.workflows.telemetry import BUCKETS


class TelemetryOptions(Model):
    log_format: Literal["text", "json"] = "text"
    log_level: str = "warning"
    metrics: str | None = None


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def metrics_address(written: str) -> str:
    """Resolve the address given to `--metrics`. A port alone is on loopback."""
    host, _, port = written.rpartition(":")
    try:
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise InputError(f"--metrics: {written!r} has no port. Write it like 9464 or 0.0.0.0:9464.")
        family, *_, address = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", port)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--metrics: cannot find {host}: {error}.") from None
    return f"[{address[0]}]:{port}" if family == socket.AF_INET6 else f"{address[0]}:{port}"


def start_telemetry(how: TelemetryOptions) -> None:
    """Set up logs and metrics. Call this before the first connection to Temporal."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            timestamp="time",
        )
        if how.log_format == "json"
        else _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("mulligan").setLevel(how.log_level.upper())
    core = LoggingConfig(
        TelemetryFilter("WARN", "WARN"), LogForwardingConfig(logging.getLogger("temporalio.core"))
    )
    metrics = PrometheusConfig(how.metrics, histogram_bucket_overrides=BUCKETS) if how.metrics else None
    try:
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=core, metrics=metrics)))
    except (ValueError, RuntimeError) as error:
        raise InputError(f"--metrics: cannot listen on {how.metrics}: {error}") from None
