# SPDX-License-Identifier: GPL-2.0
"""What every scenario against our RDS transport is given.

The peer has the guest's own address, so each of its connections takes a new type of service.
When one ends, the kernel connects to itself in its place.
"""

import signal
import socket
import struct
from collections import namedtuple

import kernel
from expect import equal
from sockets import Socket
from verbs import PATIENCE, Connection

PORT = 18634
SOCKET_PORT, PEER_PORT = 4000, 4001
CONGESTION_MAP, ACK_REQUIRED, RETRANSMITTED = 1, 2, 4
LAYOUT = struct.Struct(">QQIHHB5xH16x")

Header = namedtuple("Header", "sequence ack size source destination flags checksum")


def header(sequence, size, flags=0, ack=0, ports=(PEER_PORT, SOCKET_PORT), error=0):
    fields = sequence, ack, size, *ports, flags
    total = sum(struct.unpack(">24H", LAYOUT.pack(*fields, 0)))
    return LAYOUT.pack(*fields, 0xFFFF - (total + error) % 0xFFFF)


def private_data(source, destination, version, tos):
    ends = socket.inet_aton(source) + socket.inet_aton(destination)
    return ends + struct.pack(">BBHB19x", *version, 3, tos)


class Peer:
    def __init__(self, link, tos):
        self.link, self.tos = link, tos
        self.send = link.send

    def receive(self):
        data = self.link.receive().data
        equal(sum(struct.unpack(">24H", data[:48])) % 0xFFFF, 0)
        return Header(*LAYOUT.unpack_from(data)), data[48:]


class Bench(kernel.Witness):
    def __init__(self, address):
        super().__init__("rds")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(4 * PATIENCE)
        self.address, self.peers = address, []
        self.socket = Socket(address, SOCKET_PORT)
        self.bystander, self.listener = self.connect(), Socket(address, 4002)

    def connect(self, version=(3, 1), source=None, destination=None):
        tos = len(self.socket.connections()) + 1
        ends = source or self.address, destination or self.address
        link = Connection.connect(self.address, PORT, private_data(*ends, version, tos))
        self.peers.append(Peer(link, tos))
        return self.peers[-1]

    def ends(self, cause, *messages):
        """Those messages end a new connection, and deliver nothing."""
        self.begin()
        peer = self.connect()
        peer.send(header(1, 0, ACK_REQUIRED))
        equal(peer.receive()[0].ack, 1)
        for message in messages:
            peer.send(message)
        self.failed(None, "transfer", cause)
        peer.link.wait_until_disconnected()
        self.bystander.send(header(0, 4) + b"mark")
        equal([self.socket.take().data for _ in range(2)], [b"", b"mark"])

    def check_bystander(self):
        self.bystander.send(header(0, 5, ports=(PEER_PORT, 4002)) + b"alive")
        equal(self.listener.take().data, b"alive")

    def finish(self):
        self.check_bystander()
        self.no_failure()
        for peer in self.peers:
            if peer.link.id:
                self.begin()
                peer.link.close()
                self.failed(None, "transfer", kernel.DISCONNECTED)
        self.socket.close()
        self.listener.close()
