"""Processes that run a user's functions. They outlive a step, and are replaced when one hangs or dies."""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from rlvrlab.core.errors import UserError

IMPORT_SECONDS = 300  # a function's file may load a model


class Lost(Exception):
    """The worker hung or died. The message says which."""


class Worker:
    """Not a multiprocessing.Process, which would import the parent's main module again, and torch with it."""

    def __init__(self, build: Callable[[], Any], name: str) -> None:
        self.connection, theirs = Pipe()
        start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import main; main()"
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", start, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _end, self.process, os.getpid())
        try:
            error = self.exchange(build, IMPORT_SECONDS)
        except Lost as lost:
            raise UserError(f"cannot import {name}: {lost}. Check what its file does when imported.") from None
        if error:
            self.stop()
            raise error

    def exchange(self, message: object, timeout: float | None) -> Any:
        try:
            self.connection.send(message)
            if self.connection.poll(timeout):
                return self.connection.recv()
        except (EOFError, OSError):
            self.stop()
            raise Lost(f"its process died with status {self.process.returncode}") from None
        self.stop()
        raise Lost(f"timed out after {timeout:g} s")


class Pool:
    """Starts a worker whenever a thread calls and none is idle. Each holds the object that `build` makes there."""

    def __init__(self, build: Callable[[], Any], name: str) -> None:
        self.build, self.name = build, name
        self.idle: list[Worker] = []

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        """Raises Lost, or UserError if the object cannot be built."""
        try:
            worker = self.idle.pop()
        except IndexError:
            worker = Worker(self.build, self.name)
        reply = worker.exchange((method, arguments), timeout)
        self.idle.append(worker)
        return reply


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with all that the function started
        process.communicate()


def main() -> None:
    # Our stdin closes when the parent ends, however it ends. A thread could not act on that while the function
    # holds the interpreter lock, so a process waits for it, and ends this whole process group.
    guard = subprocess.Popen(["/bin/sh", "-c", "read _; kill -KILL 0"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    parent = Connection(int(sys.argv[1]))
    os.set_inheritable(parent.fileno(), False)
    with suppress(EOFError, ConnectionError):
        try:
            held = parent.recv()()
        except UserError as error:
            parent.send(error)
        else:
            parent.send(None)
            while True:
                method, arguments = parent.recv()
                reply = getattr(held, method)(*arguments)
                sys.stdout.flush()
                parent.send(reply)
    guard.wait()
