"""Runs `streamd` commands in forks of one process that has done the imports.

Those take most of a small command's time, and the tests run thousands. From the fork on, a command is a
process like any other, with its own pipes, folder and environment.
"""

import atexit
import functools
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_MOST_SECONDS = 300


def run(args: list[str], input: bytes, cwd: Path) -> subprocess.CompletedProcess[bytes]:
    (stdin, feed), *outputs = (os.pipe() for _ in range(4))
    theirs = [stdin, *(end for _, end in outputs)]
    os.umask(umask := os.umask(0o022))
    socket.send_fds(_server(), [json.dumps([args, str(cwd), dict(os.environ), umask]).encode()], theirs)
    for descriptor in theirs:
        os.close(descriptor)
    with ThreadPoolExecutor(len(outputs)) as pool:
        results = pool.map(_read_all, [start for start, _ in outputs])
        with suppress(BrokenPipeError), os.fdopen(feed, "wb") as file:
            file.write(input)
        stdout, stderr, code = results
    return subprocess.CompletedProcess(args, int(code), stdout, stderr)


def _read_all(descriptor: int) -> bytes:
    with os.fdopen(descriptor, "rb") as file:
        return file.read()


@functools.cache
def _server() -> socket.socket:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)  # as a command's will be
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **pipes)
    atexit.register(lambda: (ours.close(), process.communicate()))
    return ours


def _become_a_command(requests: socket.socket) -> None:
    """Returns in a new process for each request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 4)
        if not request:
            sys.exit()
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    requests.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, exit_code = descriptors
    if command := os.fork():
        for descriptor in streams:
            os.close(descriptor)
        os.write(exit_code, b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
        os._exit(0)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    args, cwd, environment, umask = json.loads(request)
    sys.argv = ["streamd", *args]
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    signal.alarm(_MOST_SECONDS)


if __name__ == "__main__":
    import gc

    import streamd.cli

    for module in pkgutil.iter_modules(streamd.cli.__path__, "streamd.cli."):
        importlib.import_module(module.name)
    for name in ("streamd_dna", "streamd_sensor", "streamd_text", "streamd_zstd"):
        importlib.import_module(name)
    gc.freeze()  # or each fork would copy all pages as it exits
    _become_a_command(socket.socket(fileno=int(sys.argv[1])))
    sys.exit(streamd.cli.main(prog_name="streamd"))
