# SPDX-License-Identifier: GPL-2.0
"""XDR, RPC calls, and the messages of RPC-over-RDMA (RFC 8166)."""

import struct
from collections import namedtuple

from verbs import Remote

MSG, NOMSG, MSGP, DONE, ERROR = range(5)
ERR_VERS, ERR_CHUNK = 1, 2
NFS = 100003


class Segment(namedtuple("Segment", "key size address")):
    @classmethod
    def of(cls, remote, size, offset=0):
        return cls(remote.key, size, remote.address + offset)

    @property
    def remote(self):
        return Remote(self.key, self.address)

    def encode(self):
        return struct.pack(">IIQ", *self)


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def padded(data):
    return data + bytes(-len(data) % 4)


def opaque(data):
    return words(len(data)) + padded(data)


def private_data(size, invalidate=True):
    units = size // 1024 - 1
    return words(0xF6AB0E18) + bytes([1, invalidate, units, units])


def call(xid, procedure, version=4, program=NFS):
    """The start of a call from root."""
    credential = words(1) + opaque(words(0) + opaque(b"peer") + words(0, 0, 0))
    return words(xid, 0, 2, program, version, procedure) + credential + words(0, 0)


class Reader:
    def __init__(self, data):
        self.data = data

    def take(self, size):
        assert size <= len(self.data), f"{size} bytes wanted, {len(self.data)} left"
        taken, self.data = self.data[:size], self.data[size:]
        return taken

    def word(self):
        return int.from_bytes(self.take(4))

    def words(self, count):
        return [self.word() for _ in range(count)]

    def segment(self):
        return Segment(*struct.unpack(">IIQ", self.take(16)))

    def chunk(self):
        return [self.segment() for _ in range(self.word())]


FIELDS = "xid inline kind reads writes reply credits version"


class Message(
    namedtuple("Message", FIELDS, defaults=(b"", MSG, (), (), None, 8, 1)),
):
    """`reads` has pairs of a position and a segment. An error's code is in `inline`."""

    def encode(self):
        def chunk(segments):
            return words(1, len(segments)) + b"".join(map(Segment.encode, segments))

        parts = [words(self.xid, self.version, self.credits, self.kind)]
        if self.kind != ERROR:
            parts += [words(1, at) + segment.encode() for at, segment in self.reads]
            parts += [words(0), *map(chunk, self.writes), words(0)]
            parts += [words(0) if self.reply is None else chunk(self.reply)]
        return b"".join(parts) + self.inline

    @classmethod
    def decode(cls, data):
        reader = Reader(data)
        xid, version, credits, kind = reader.words(4)
        reads, writes, reply = [], [], None
        if kind != ERROR:
            while reader.word():
                reads.append((reader.word(), reader.segment()))
            while reader.word():
                writes.append(reader.chunk())
            if reader.word():
                reply = reader.chunk()
        return cls(xid, reader.data, kind, reads, writes, reply, credits, version)
