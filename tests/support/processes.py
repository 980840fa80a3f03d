"""Starting, awaiting and ending the processes that a test needs."""

import contextlib
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_held = []


class MissingProgram(Exception):
    """A server's program is not installed. Tests skip on it, except in CI."""


def program(name, *folders):
    """Find a program in this Python's environment, in folders given as glob patterns, or on the PATH."""
    places = [found for pattern in folders for found in sorted(glob.glob(pattern), reverse=True)]
    path = os.pathsep.join([str(Path(sys.executable).parent), *places, os.environ["PATH"], "/usr/sbin"])
    if found := shutil.which(name, path=path):
        return found
    raise MissingProgram(f"{name} is not installed")


def free_port():
    """A port that stays bound: Linux gives it to nobody else, yet lets a server with SO_REUSEADDR listen on it.

    The holder must never listen: a child that another thread is starting shares our sockets, and would seem to serve.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    if sys.platform == "linux":  # elsewhere the holder would keep the server out too
        _held.append(holder.dup())
    with holder:
        return holder.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, timeout=30, every=0.01):
    """Return the first true result of `condition`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(every)
    return result


def unprivileged(name="nobody"):
    """Arguments for `subprocess` that drop root, as which database servers refuse to run."""
    if os.geteuid():
        return {}
    account = pwd.getpwnam(name)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def server_folder(prefix, user="nobody"):
    """A new folder that an `unprivileged` server can write."""
    folder = Path(tempfile.mkdtemp(prefix=f"exportjobs-{prefix}-"))
    if account := unprivileged(user):
        os.chown(folder, account["user"], account["group"])
    return folder


class Process:
    """A child in a process group of its own, with its output in a file. Leaving `with` kills the group."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def until(self, condition, timeout=60):
        """Wait for `condition`, and fail with the process's output if it ends first."""

        def reached():
            assert self.popen.poll() is None, f"{self.popen.args[0]} ended:\n{self.output}"
            return condition()

        return eventually(reached, timeout, every=0.02)

    def stop(self, signum=signal.SIGTERM, timeout=30):
        self.popen.send_signal(signum)
        return self.popen.wait(timeout)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
