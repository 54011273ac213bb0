# SPDX-License-Identifier: GPL-2.0
"""AF_RDS sockets, with the parts of rds(7) and rds-rdma(7) that Python lacks."""

import ctypes
import fcntl
import mmap
import socket
import struct
from collections import deque, namedtuple

SOL_RDS = 276
GET_MR, FREE_MR, RECVERR, CONG_MONITOR, GET_MR_FOR_DEST = 2, 3, 5, 6, 7
ARGS, DEST, MAP, STATUS, CONG_UPDATE, ADD, SWAP, MASKED_ADD, MASKED_SWAP = range(1, 10)
WRITE, USE_ONCE, NOTIFY, SILENT = 0x01, 0x08, 0x20, 0x40
SUCCESS, REMOTE_ERROR, CANCELED, DROPPED, OTHER_ERROR = range(5)
SET_TOS, SO_SNDBUFFORCE, SO_RCVBUFFORCE = 0x89E0, 32, 33
COUNTERS, UNACKNOWLEDGED, CONNECTIONS, CONNECTIONS6 = 10000, 10004, 10008, 10017
LONGEST = 1 << 20

Datagram = namedtuple("Datagram", "data sender cookie")
Connection = namedtuple(
    "Connection", "local peer gid peer_gid sends receives sges regions pages tos level"
)
libc = ctypes.CDLL(None, use_errno=True)


def numbers(*values):
    return struct.pack(f"{len(values)}Q", *values)


class Memory(mmap.mmap):
    """Whole pages, at a known address."""

    def __new__(cls, data):
        self = super().__new__(cls, -1, len(data))
        self[:] = data
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self))
        return self

    def word(self, index=0):
        return struct.unpack_from("Q", self, 8 * index)[0]


class Socket(socket.socket):
    def __init__(self, address, port, tos=0, room=4 * LONGEST):
        raw = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
        # The family only tells Python how to write addresses.
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__(family, socket.SOCK_SEQPACKET, fileno=raw.detach())
        for option in SO_SNDBUFFORCE, SO_RCVBUFFORCE:
            self.setsockopt(socket.SOL_SOCKET, option, room)
        self.bind(self.place(address, port))
        fcntl.ioctl(self, SET_TOS, bytes([tos]))
        self.inbox = bytearray(LONGEST)
        self.datagrams, self.outcomes, self.reliefs = deque(), deque(), deque()

    @staticmethod
    def place(address, port):
        address, _, link = address.partition("%")
        return (
            (address, port, 0, socket.if_nametoindex(link)) if link else (address, port)
        )

    def post(self, data, to, *controls, flags=0):
        controls = [(SOL_RDS, kind, bytes(value)) for kind, value in controls]
        self.sendmsg([data], controls, flags, self.place(*to))

    def _next(self, queue):
        while not queue:
            size, controls, _, sender = self.recvmsg_into([self.inbox], 256)
            found = {kind: value for _, kind, value in controls}
            if STATUS in found:
                self.outcomes += [struct.unpack_from("Qi", one[2]) for one in controls]
            elif CONG_UPDATE in found:
                self.reliefs += struct.unpack("Q", found[CONG_UPDATE])
            else:
                (cookie,) = struct.unpack("Q", found.get(DEST, bytes(8)))
                data = bytes(memoryview(self.inbox)[:size])
                self.datagrams.append(Datagram(data, sender[:2], cookie))
        return queue.popleft()

    def take(self):
        return self._next(self.datagrams)

    def outcome(self):
        """The token and the status of the next operation to end."""
        return self._next(self.outcomes)

    def relief(self):
        """The mask of the next ports that are no longer congested."""
        return self._next(self.reliefs)

    def register(self, memory, start, size, flags=0, option=GET_MR):
        cookie = Memory(bytes(8))
        request = numbers(memory.address + start, size, cookie.address, flags)
        self.setsockopt(SOL_RDS, option, bytes(128 * (option != GET_MR)) + request)
        return cookie.word()

    def free(self, cookie):
        self.setsockopt(SOL_RDS, FREE_MR, numbers(cookie, 0))

    def transfer(self, to, cookie, offset, memory, parts, flags, token, data=b""):
        """`parts` are the start and the size of each place in our `memory`."""
        places = [value for at, size in parts for value in (memory.address + at, size)]
        vector, total = Memory(numbers(*places)), sum(size for _, size in parts)
        request = cookie, offset, total, vector.address, len(parts), flags, token
        self.post(data, to, (ARGS, numbers(*request)))

    def atomic(
        self, to, cookie, offset, result, kind, operands, flags, token, data=b""
    ):
        operands = [*operands, 0, 0, 0][:4]
        request = numbers(cookie, result.address, offset, *operands, flags, token)
        self.post(data, to, (kind, request))

    def query(self, name):
        room, size = ctypes.create_string_buffer(1 << 16), ctypes.c_int(1 << 16)
        each = libc.getsockopt(self.fileno(), SOL_RDS, name, room, ctypes.byref(size))
        if each < 0:
            raise OSError(ctypes.get_errno(), "an RDS_INFO query failed")
        data = room.raw[: size.value]
        return [data[at : at + each] for at in range(0, len(data), each)]

    def counters(self):
        pairs = (struct.unpack("32sQ", entry) for entry in self.query(COUNTERS))
        return {name.rstrip(b"\0").decode(): value for name, value in pairs}

    def unacknowledged(self):
        """The numbers of the messages from this port that are kept for sending again."""
        entries = (
            struct.unpack_from("Q12x2s", one) for one in self.query(UNACKNOWLEDGED)
        )
        port = self.getsockname()[1].to_bytes(2)
        return [number for number, source in entries if source == port]

    def connections(self):
        short = self.family == socket.AF_INET
        layout = ("4s4s" if short else "16s16s") + "16s16s5I2B"
        entries = self.query(CONNECTIONS if short else CONNECTIONS6)
        return [Connection(*struct.unpack_from(layout, entry)) for entry in entries]
