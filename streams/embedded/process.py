"""Starts the broker as a child process, follows its status, and stops it."""

import contextlib
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.streams.embedded.config import Config, Status

log = logging.getLogger(__name__)

START_SECONDS = 60
STOP_SECONDS = 60


class Child:
    def __init__(self) -> None:
        self.status = Status(refusal=f"it gave no answer within {START_SECONDS} s")
        self.answered = threading.Event()

    def follow(self, process: "subprocess.Popen[bytes]") -> None:
        for line in process.stdout or ():
            self.status = msgspec.json.decode(line, type=Status)
            self.answered.set()
            if not self.status.port:
                return
            if self.status.refusal:
                log.warning("no events are taken for now: %s", self.status.refusal)
        self.status = Status(refusal="the embedded broker's process has ended")
        self.answered.set()


@contextlib.contextmanager
def started(config: Config) -> Iterator[Child]:
    child = Child()
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __package__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "SQLITE_TMPDIR": config.folder},
        start_new_session=True,
        umask=0o077,
    ) as process:
        assert process.stdin is not None
        follower = threading.Thread(target=child.follow, args=[process], daemon=True)
        follower.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(msgspec.json.encode(config) + b"\n")
            child.answered.wait(START_SECONDS)
            if not child.status.port:
                cause = child.status.refusal
                raise ForewarnError(f"cannot start the broker in {config.folder}: {cause}")
            try:
                yield child
            finally:
                with contextlib.suppress(BrokenPipeError, subprocess.TimeoutExpired):
                    process.stdin.write(b"\n")
                    process.wait(STOP_SECONDS)
        finally:
            process.kill()
            follower.join(STOP_SECONDS)
