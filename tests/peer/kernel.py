# SPDX-License-Identifier: GPL-2.0
"""What the kernel under test shows of a protocol: connections, failures and its log."""

import contextlib
import os
from collections import namedtuple

from expect import equal
from verbs import wait_for

SYSFS = "/sys/kernel/verbena"
LOG_BURST = 10
# The rate limit's 5 s, and slack for the difference between jiffies and the log's clock.
LOG_INTERVAL_US = 6_000_000

DISCONNECTED = "the peer disconnected, or the link was lost"

Failure = namedtuple("Failure", "protocol peer stage cause")


def get(path):
    with open(path) as file:
        return file.read().strip()


def put(path, value):
    with open(path, "w") as file:
        file.write(f"{value}\n")


@contextlib.contextmanager
def changed(path, value):
    before = get(path)
    put(path, value)
    try:
        yield
    finally:
        put(path, before)


def numbered(directory):
    return sorted(map(int, os.listdir(f"{SYSFS}/{directory}")))


def connections():
    return numbered("connections")


def attribute(connection, name):
    return get(f"{SYSFS}/connections/{connection}/{name}")


class Log:
    """The kernel's log. Each line is a pair of its time in microseconds and its text."""

    def __init__(self):
        self.lines = []
        self.descriptor = os.open("/dev/kmsg", os.O_RDWR | os.O_NONBLOCK)

    def skip_to_end(self):
        """Takes a place of its own in the log, so that a child leaves its parent's alone."""
        self.descriptor = os.open("/dev/kmsg", os.O_RDWR | os.O_NONBLOCK)
        os.lseek(self.descriptor, 0, os.SEEK_END)

    def update(self):
        while True:
            try:
                head, text = os.read(self.descriptor, 8192).decode().split(";", 1)
            except BrokenPipeError:
                continue
            except BlockingIOError:
                return self.lines
            self.lines.append((int(head.split(",")[2]), text.partition("\n")[0]))

    def mark(self):
        """Returns the number of a line that is logged now."""
        os.write(self.descriptor, b"<7>peer: mark\n")
        return len(self.update()) - 1

    def since(self, mark):
        return [text for _, text in self.update()[mark:]]


class Witness:
    """Holds a protocol's failures against the expected ones."""

    # Reading the whole log is slow, so the scenarios' parent does it for all.
    log = Log()

    def __init__(self, protocol):
        self.protocol = protocol
        self.seen = max(numbered("failures"), default=0)
        self.unclaimed = []
        self.mark = self.log.mark()

    def setting(self, name, value):
        return changed(f"/sys/kernel/config/verbena/{self.protocol}/{name}", value)

    def _update(self):
        with contextlib.suppress(FileNotFoundError):
            while True:
                place = f"{SYSFS}/failures/{self.seen + 1}"
                values = [get(f"{place}/{name}") for name in Failure._fields]
                self.unclaimed.append(Failure(*values))
                self.seen += 1
        return self.unclaimed

    def failed(self, peer, stage, cause):
        """Waits for the failure of the connection to `peer`, or with None, of any."""
        failure, *_ = wait_for(
            lambda: [one for one in self._update() if peer in (one.peer, None)],
            f"the failure '{cause}'",
        )
        self.unclaimed.remove(failure)
        equal(failure, Failure(self.protocol, peer or failure.peer, stage, cause))

        line = "verbena_core: {} {}: {}: {}".format(*failure)
        assert line in self.log.since(self.mark) or self.log_is_full(), line
        return failure

    def log_is_full(self):
        start = self.log.lines[self.mark][0] - LOG_INTERVAL_US
        ours = [at for at, text in self.log.lines if text.startswith("verbena_core: ")]
        return sum(at > start for at in ours) >= LOG_BURST

    def no_failure(self):
        equal(self._update(), [])

    def begin(self):
        """Narrows the part of the log in which the next failure is looked for."""
        self.mark = self.log.mark()
