# SPDX-License-Identifier: GPL-2.0
"""What every scenario against our NFS client is given.

The scripted server passes NFS 3 calls on to nfsd over TCP. Left alone it behaves as illumos
does: no private data, no invalidation, padding in Write chunks, and no unused chunks in replies.
"""

import os
import socket
import subprocess

import kernel
import rpc
from expect import equal
from rpc import Message, words
from verbs import Listener, wait_for

PORT = 20050
MOUNT = "/run/peer-mount"
READLINK, READ, WRITE = 5, 6, 7
# Where the data is in a reply to READ.
READ_DATA = 128


def procedure(call):
    return int.from_bytes(call.inline[20:24])


class Bench(kernel.Witness):
    def __init__(self, address, export):
        super().__init__("xprtrdma")
        self.address, self.export = address, export
        self.peer = f"{address}:{PORT}"
        self.data = os.urandom(30_001)
        with open(f"{export}/file", "wb") as file:
            file.write(self.data)
        self.nfsd = socket.create_connection((address, 2049))
        self.listener = Listener(address, PORT)
        self.private_data = b""
        self.link = self.program = None

    def mount(self, private_data=b""):
        self.private_data = private_data
        os.makedirs(MOUNT, exist_ok=True)
        options = f"vers=3,nolock,proto=rdma,port={PORT},timeo=6000"
        source = f"{self.address}:{self.export}"
        self.start("mount", "-t", "nfs", "-o", options, source, MOUNT)
        self.accept()
        equal(self.serve(), 0)

    def accept(self):
        self.link = self.listener.accept(self.private_data)

    def start(self, *command):
        self.program = subprocess.Popen(command)

    def start_read(self):
        """Starts a read that is one call, and returns the call."""
        self.start(*self.dd(f"{MOUNT}/file", "/run/peer-copy", "iflag=direct"))
        return self.serve(until=READ)

    def start_write(self):
        with open("/run/peer-copy", "wb") as file:
            file.write(self.data[::-1])
        self.start(*self.dd("/run/peer-copy", f"{MOUNT}/file", "oflag=direct"))
        return self.serve(until=WRITE)

    def dd(self, source, target, flag):
        size = f"bs={len(self.data)}"
        return "dd", f"if={source}", f"of={target}", flag, size, "count=1"

    def finish_read(self):
        equal(self.serve(), 0)
        with open("/run/peer-copy", "rb") as file:
            equal(file.read(), self.data)

    def serve(self, until=None):
        """Returns the next call of that procedure, or else the program's status."""

        def has_news():
            assert not self.link.poll(), "the connection has ended"
            return self.link.messages or self.program.poll() is not None

        while wait_for(has_news, "a call") and self.link.messages:
            call = Message.decode(self.link.receive().data)
            if until and procedure(call) == until:
                return call
            self.send(self.execute(call))
        assert not until, f"the program ended with {self.program.returncode}"
        return self.program.returncode

    def send(self, reply, invalidate=None):
        self.link.send(reply.encode(), invalidate)

    def execute(self, call):
        """Moves the call's chunks, and returns the reply to send."""
        request = call.inline
        if call.reads:
            (at, segment), *others = call.reads
            equal(others, [])
            chunk = self.link.read(segment.remote, segment.size)
            request = request[:at] + rpc.padded(chunk) + request[at:]
        self.nfsd.sendall(words(1 << 31 | len(request)) + request)
        size = int.from_bytes(self.nfsd.recv(4, socket.MSG_WAITALL)) & ~(1 << 31)
        reply = self.nfsd.recv(size, socket.MSG_WAITALL)

        if call.writes:
            count = int.from_bytes(reply[READ_DATA - 4 : READ_DATA])
            data = reply[READ_DATA:][: count if self.private_data else None]
            chunk = self.fill(call.writes[0], data)
            return Message(call.xid, reply[:READ_DATA], writes=[chunk])
        if len(reply) > 1024 - 28:
            return Message(call.xid, kind=rpc.NOMSG, reply=self.fill(call.reply, reply))
        return Message(call.xid, reply)

    def fill(self, chunk, data):
        used = []
        for segment in chunk:
            part, data = data[: segment.size], data[segment.size :]
            if part:
                self.link.write(segment.remote, part)
            used.append(segment._replace(size=len(part)))
        equal(data, b"")
        return used

    def dropped(self, cause):
        """Waits for the client to end the connection, and takes its next."""
        self.link.wait_until_disconnected()
        self.failed(self.peer, "transfer", cause)
        self.accept()

    def finish(self):
        self.no_failure()
        self.start("umount", "-f", MOUNT)
        equal(self.program.wait(), 0)
        wait_for(lambda: not kernel.connections(), "the connection to end")
        self.listener.close()
