"""Ties Triton's life to its model's.

Triton outlives the process that runs a Python model, and then fails every request for good. So that
process holds a named pipe open, and `supervise` ends Triton when the pipe closes.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from forewarn.schemas.errors import ForewarnError

_VARIABLE = "FOREWARN_LIFELINE"
_READY = b"ready\n"
_SET_PARENT_DEATH_SIGNAL = 1
_LOOK_SECONDS = 0.2
_STOP_SECONDS = 30


class ParentWatch:
    """The model's end. Under a Triton that someone else started, it does nothing."""

    def __init__(self) -> None:
        path = os.environ.get(_VARIABLE)
        self._pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK) if path else None

    def ready(self) -> None:
        if self._pipe is not None:
            os.write(self._pipe, _READY)

    def give_up(self, cause: str) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.write(pipe, cause.encode(errors="replace")[:2_000])
            os.close(pipe)


def supervise(
    command: Sequence[str], environment: Mapping[str, str], on_ready: Callable[[], None]
) -> None:
    """Returns after SIGINT or SIGTERM, and raises if Triton or its model ends by itself."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        os.mkfifo(path := Path(scratch, "lifeline"))
        pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        triton = subprocess.Popen(
            command,
            env={**environment, _VARIABLE: str(path)},
            stdout=2,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
        )
        try:
            cause = _watch(triton, pipe, on_ready)
        except KeyboardInterrupt:
            return
        finally:
            os.close(pipe)
            triton.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                triton.wait(_STOP_SECONDS)
            triton.kill()
            triton.wait()
    raise ForewarnError(cause)


def _watch(triton: "subprocess.Popen[bytes]", pipe: int, on_ready: Callable[[], None]) -> str:
    said = b""
    while (readable := select.select([pipe], [], [], _LOOK_SECONDS)[0]) or triton.poll() is None:
        if not readable:
            continue
        if not (more := os.read(pipe, 4_096)):
            return said.decode(errors="replace") or "the model's process has ended"
        if (said := said + more).startswith(_READY):
            said = said.removeprefix(_READY)
            on_ready()
    return f"Triton ended with status {triton.returncode}"
