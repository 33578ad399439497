"""Writes an attempt's curve on threads, since a folder may hang while the attempt has to be watched."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from mulligan.activities.node.files.attempt_dir import AttemptDir, Launch, read_json, write_json
from mulligan.activities.node.files.use_files import GPU_ANSWER_SECONDS, curve_file, gpu_file
from mulligan.engine.attempt.gpu_use import GpuUse, devices_in, gpu_use_in
from mulligan.engine.attempt.use_stretches import UseSoFar

_OWN_INTERVAL = 2.0
# A log's folder may be on a file server.
_SHARED_INTERVAL = 60.0
_CLOSING_SECONDS = 1.0


class CurveWriter:
    def __init__(self, folder: AttemptDir, launch: Launch) -> None:
        self._folder, self._env, self._log_dir = folder, launch["env"], Path(launch["log_dir"])
        self._has_gpus = bool(devices_in(self._env))
        self.gpus = GpuUse()
        self._use: UseSoFar | None = None
        self._has_begun, self._is_over = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        is_apart = self._log_dir != folder.path
        for work in (self._keep_writing, self._keep_copying) if is_apart else (self._keep_writing,):
            with suppress(RuntimeError):
                (thread := threading.Thread(target=work, daemon=True)).start()
                self._threads.append(thread)

    def offer(self, use: UseSoFar) -> None:
        self._use = use
        self._has_begun.set()

    def close(self) -> None:
        """Write the last that was offered, unless a folder hangs."""
        self._is_over.set()
        self._has_begun.set()
        give_up = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(give_up - time.monotonic(), 0))

    def _keep_writing(self) -> None:
        self._has_begun.wait()
        while not self._is_over.is_set():
            self._write_own()
            if self._has_gpus:
                self.gpus = self._read_gpus()
            self._is_over.wait(_OWN_INTERVAL)
        self._write_own()

    def _keep_copying(self) -> None:
        while not self._is_over.wait(_SHARED_INTERVAL):
            _write(self._log_dir, self._use)
        _write(self._log_dir, self._use)

    def _write_own(self) -> None:
        _write(self._folder.path, self._use)
        if pack := self._folder.pack:
            # What a pack uses now is what its index does.
            _write(pack.path, self._use)

    def _read_gpus(self) -> GpuUse:
        with suppress(OSError):
            at, answer = read_json(gpu_file(self._folder.path)) or (float("-inf"), "")
            if time.monotonic() - at < GPU_ANSWER_SECONDS:
                return gpu_use_in(answer, self._env)
        return GpuUse()


def _write(folder: Path, use: UseSoFar | None) -> None:
    with suppress(OSError):
        if use:
            write_json(curve_file(folder), use.as_stored())
