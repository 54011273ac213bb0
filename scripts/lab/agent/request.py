# SPDX-License-Identifier: GPL-2.0
"""Usage: request.py DIRECTORY SECONDS stdin|no-stdin COMMAND...

Runs one command through the relay in DIRECTORY, and exits with its status. If
this process or its parent ends first, the command is ended too.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time

import frames

TIMED_OUT = 124
GUEST_GONE = 125


def emit(fd: int, data: bytes) -> None:
    # "on ... | grep -q" must not fail under pipefail when grep leaves early.
    with contextlib.suppress(BrokenPipeError):
        while data:
            data = data[os.write(fd, data) :]


def collect(relay: socket.socket, limit: float) -> int:
    """Pass on the command's output and return its status."""
    deadline = time.monotonic() + limit
    # "kill $!" reaches only the subshell that started us.
    parent = os.pidfd_open(os.getppid())
    decoder = frames.Decoder()
    while True:
        left = max(deadline - time.monotonic(), 0) if limit else None
        ready, _, _ = select.select([relay.fileno(), parent], [], [], left)
        if parent in ready:
            return 128 + signal.SIGHUP
        if not ready or left == 0:
            raise TimeoutError
        data = relay.recv(frames.CHUNK)
        if not data:
            raise ConnectionResetError
        for _, kind, payload in decoder.feed(data):
            if kind == frames.EXIT:
                return payload[0]
            emit(1 if kind == frames.STDOUT else 2, payload)


def main() -> int:
    directory, limit, mode, *command = sys.argv[1:]
    guest = os.path.basename(directory)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    request = frames.encode(0, frames.RUN, b"\0".join(map(os.fsencode, command)))
    if mode == "stdin":
        request = frames.encode(0, frames.INPUT, sys.stdin.buffer.read()) + request
    try:
        with socket.socket(socket.AF_UNIX) as relay:
            relay.connect(f"{directory}/socket")
            relay.settimeout(float(limit) or None)
            relay.sendall(request)
            return collect(relay, float(limit))
    except TimeoutError:
        print(f"verbena: a command on {guest} took over {limit} s", file=sys.stderr)
        return TIMED_OUT
    except (ConnectionError, FileNotFoundError):
        print(f"verbena: the guest {guest} is not running", file=sys.stderr)
        return GUEST_GONE


if __name__ == "__main__":
    sys.exit(main())
