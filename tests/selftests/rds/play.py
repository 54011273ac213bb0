# SPDX-License-Identifier: GPL-2.0
"""Usage, in both guests at once: play.py MODULE.SCENARIO PAIRING SERVER-ADDRESS CLIENT-ADDRESS

Runs a scenario, which both guests go through together. They keep step over TCP on eth1.
"""

import glob
import importlib
import marshal
import os
import signal
import socket
import sys
import time

sys.path.append("/src/tests/peer")

from sockets import Socket

PORT = 4000
PATIENCE = 280


class Player:
    def __init__(self, pairing, *addresses):
        self.is_client = os.environ["LAB_GUEST"] == "client"
        kinds = [kind == "ours" for kind in pairing.split("-")]
        order = -1 if self.is_client else 1
        self.is_ours, self.peer_is_ours = kinds[::order]
        self.address, self.peer = addresses[::order]
        self.to = self.peer, PORT
        # One that runs our module, and the client if both do.
        self.leads = self.is_ours and (self.is_client or not self.peer_is_ours)
        self.line = self._meet((os.environ["MEETING_PLACE"], PORT)).makefile("rwb")
        # Connections of earlier scenarios may still be there. Each type of service has its own.
        with Socket(self.address, 0) as sock:
            taken = [one.tos for one in self.connections(sock)]
        self.tos = max(taken + self.step(taken), default=-1) + 1

    def connections(self, sock):
        """Those between the scenario's addresses."""
        ends = [
            socket.inet_pton(sock.family, one.partition("%")[0])
            for one in (self.address, self.peer)
        ]
        return [one for one in sock.connections() if [one.local, one.peer] == ends]

    def _meet(self, place):
        if not self.is_client:
            with socket.create_server(place) as door:
                return door.accept()[0]
        while (line := socket.socket()).connect_ex(place):
            time.sleep(0.05)
        return line

    def step(self, value=None):
        """Waits for the other guest to get here too, and returns its value."""
        self.line.write(marshal.dumps(value))
        self.line.flush()
        return marshal.load(self.line)

    def socket(self, port=PORT, **options):
        """Returns once both guests have theirs."""
        new = Socket(self.address, port, **{"tos": self.tos, **options})
        self.step()
        return new

    def connected(self):
        """A socket whose connection the client has made."""
        new = self.socket()
        if self.is_client:
            new.post(b"hello", self.to)
        assert new.take().data == b"hello"
        if not self.is_client:
            new.post(b"hello", self.to)
        self.step()
        return new

    def turns(self):
        """Gives each guest a turn, and says whether it is this one's."""
        for client in True, False:
            yield self.is_client == client
            self.step()

    @staticmethod
    def run(*commands):
        assert os.system(" && ".join(commands)) == 0, commands

    @staticmethod
    def shown(directory, name):
        values = []
        for path in glob.glob(f"/sys/kernel/verbena/{directory}/*/{name}"):
            with open(path) as file:
                values.append(file.read().strip())
        return values

    @staticmethod
    def wait_for(condition):
        while not condition():
            time.sleep(0.02)

    def replace_adapter(self):
        self.run("rdma link delete rxe0", "rdma link add rxe0 type rxe netdev eth0")


def main(scenario, *arguments):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(PATIENCE)
    module, name = scenario.split(".")
    player = Player(*arguments)
    # Closing a socket drops what it has not sent, so the scenario returns its sockets.
    _sockets = getattr(importlib.import_module(module), name)(player)
    player.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
