# SPDX-License-Identifier: GPL-2.0
"""Usage: faults.py GID-INDEX OWN-IP SERVER-IP QPN

Sends the server what no correct peer would, from a UD queue pair, and checks what comes back.
The server runs the test module, with a queue limit of 64 and a size limit of 10000, and both
responders. QPN is the queue pair that the test module's calls go from.

Then it has this guest's test module call it, and forges a reply.
"""

import itertools
import struct
import sys
import time
from collections import namedtuple
from pathlib import Path

from pyverbs import enums as ib
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

QKEY = 0x80010000
TEST, STATS = 0x31, 0x30
OUI = 0x025642
GET, SET, SEND, RESPONSE = 1, 2, 3, 0x80
DATA, ACK, STOP, ABORT = 1, 2, 3, 4
ACTIVE, FIRST, LAST = 1, 2, 4
ECHO = 0x10
BUSY, COOKIE = 1, 0x100
SLOTS, SLOT, GRH = 64, 512, 40

LAYOUT = struct.Struct(">BBBBH2xQH2xIBBBBIII216s")
FIELDS = "base cls version method status id attribute modifier"
FIELDS += " rmpp kind flags reason segment length oui data"
Mad = namedtuple("Mad", FIELDS)
ids = itertools.count(1)


def request(**fields):
    blank = Mad(1, TEST, 1, GET, 0, next(ids), ECHO, 0, 0, 0, 0, 0, 0, 0, OUI, b"")
    return blank._replace(**fields)


def rmpp(mad, kind, segment, length=0, flags=0, **fields):
    mad = mad._replace(
        rmpp=1, kind=kind, flags=ACTIVE | flags, segment=segment, length=length
    )
    return mad._replace(**fields)


class Socket:
    def __init__(self, index, address):
        self.context = Context(name="rxe0")
        self.pd = PD(self.context)
        self.sends, self.receives = CQ(self.context, 4), CQ(self.context, SLOTS)
        sizes = QPCap(max_send_wr=4, max_recv_wr=SLOTS)
        attributes = QPAttr()
        attributes.qkey = QKEY
        shape = QPInitAttr(ib.IBV_QPT_UD, scq=self.sends, rcq=self.receives, cap=sizes)
        self.qp = QP(self.pd, shape, attributes)
        self.memory = MR(self.pd, (SLOTS + 2) * SLOT, ib.IBV_ACCESS_LOCAL_WRITE)
        low = "{:02x}{:02x}:{:02x}{:02x}".format(*map(int, address.split(".")))
        route = GlobalRoute(
            dgid=GID("0000:" * 5 + "ffff:" + low), sgid_index=index, hop_limit=64
        )
        self.handle = AH(self.pd, attr=AHAttr(gr=route, is_global=1, port_num=1))
        for slot in range(SLOTS):
            self.post(slot)

    def entry(self, slot, size):
        return [SGE(self.memory.buf + slot * SLOT, size, self.memory.lkey)]

    def post(self, slot):
        self.qp.post_recv(RecvWR(wr_id=slot, num_sge=1, sg=self.entry(slot, SLOT)))

    @staticmethod
    def wait(queue):
        deadline = time.monotonic() + 60
        while not (done := queue.poll(1)[1]):
            assert time.monotonic() < deadline, "nothing has completed"
            time.sleep(0.001)
        assert done[0].status == ib.IBV_WC_SUCCESS
        return done[0]

    def send(self, mad, size=LAYOUT.size, qpn=1):
        self.memory.write(LAYOUT.pack(*mad).ljust(size, b"\0"), size, SLOTS * SLOT)
        send = SendWR(num_sge=1, sg=self.entry(SLOTS, size))
        send.set_wr_ud(self.handle, qpn, QKEY)
        self.qp.post_send(send)
        self.wait(self.sends)

    def receive(self):
        done = self.wait(self.receives)
        slot, self.sender = done.wr_id, done.src_qp
        mad = Mad(*LAYOUT.unpack(self.memory.read(LAYOUT.size, slot * SLOT + GRH)))
        self.post(slot)
        return mad

    def ask(self, mad):
        self.send(mad)
        while (reply := self.receive()).id != mad.id:
            assert reply.kind == DATA, f"a stray datagram: {reply}"
        return reply

    def assert_silent(self, cls=TEST):
        """A class's requests are answered in order, so the next reply must be to this one."""
        probe = request(cls=cls)
        self.send(probe)
        reply = self.receive()
        assert reply.id == probe.id, f"a stray datagram: {reply}"


def malformed(socket, qpn):
    """Ten that count as malformed."""
    socket.send(request(), size=100)
    for bad in (
        rmpp(request(), 9, 1),
        rmpp(request(), DATA, 1, flags=FIRST, rmpp=2),
        rmpp(request(), DATA, 0),
        rmpp(request(), DATA, 2, flags=FIRST),
        rmpp(request(), DATA, 1, 221, flags=FIRST | LAST),
        rmpp(request(), ACK, 5, 4),
    ):
        socket.send(bad)
    socket.send(request(method=RESPONSE | GET), size=300, qpn=qpn)
    socket.send(request(method=RESPONSE | GET), size=8, qpn=qpn)
    socket.send(request(method=RESPONSE | GET, base=7), qpn=qpn)
    socket.assert_silent()


def unexpected(socket, qpn):
    """Six that count as unexpected, and an abort."""
    socket.send(request(method=RESPONSE | GET), qpn=qpn)
    socket.send(request(), qpn=qpn)
    socket.send(rmpp(request(), DATA, 7))
    socket.send(rmpp(request(), ACK, 1, 9))
    first = rmpp(request(method=SET), DATA, 1, flags=FIRST)
    ack = socket.ask(first)
    assert (ack.kind, ack.segment, ack.length) == (ACK, 1, 33), ack
    socket.send(rmpp(first, DATA, 34))
    socket.send(rmpp(first, DATA, 0xFFFFFFFF))
    socket.send(rmpp(first, ABORT, 0, reason=127))
    socket.assert_silent()


def stored_reply(socket):
    once = request()
    first = socket.ask(once)
    assert socket.ask(once) == first
    assert socket.ask(request()).modifier == first.modifier + 1, "the repeat was served"


def too_large(socket):
    reply = socket.ask(rmpp(request(method=SET), DATA, 1, 0xFFFFFFFF, FIRST))
    assert (reply.kind, reply.reason) == (STOP, 1), reply

    first = rmpp(request(method=SET), DATA, 1, flags=FIRST)
    reply = socket.ask(first)
    for segment in range(2, 48):
        socket.send(rmpp(first, DATA, segment))
    while reply.kind == ACK:
        reply = socket.receive()
    assert (reply.kind, reply.reason) == (STOP, 1), reply

    first = rmpp(request(method=SET), DATA, 1, 1000, FIRST)
    socket.ask(first)
    reply = socket.ask(rmpp(first, DATA, 2, 100, LAST))
    assert (reply.kind, reply.reason) == (ABORT, 119), reply


def too_many(socket):
    firsts = [rmpp(request(method=SET), DATA, 1, flags=FIRST) for _ in range(17)]
    replies = [socket.ask(first) for first in firsts]
    assert [(r.kind, r.status) for r in replies] == [(ACK, 0)] * 16 + [(0, BUSY)], (
        replies
    )
    for first in firsts[:16]:
        socket.send(rmpp(first, ABORT, 0, reason=127))
    socket.assert_silent()


def cookies(socket, other):
    blind = request(cls=STATS)
    reply = socket.ask(blind)
    assert (reply.status, reply.flags) == (COOKIE, 0), reply
    socket.send(rmpp(blind, ACK, 1, 1000))
    socket.assert_silent(STATS)
    assert other.ask(request(cls=STATS, data=reply.data)).status == COOKIE

    proven = request(cls=STATS, data=reply.data)
    first = socket.ask(proven)
    assert (first.status, first.kind, first.segment) == (0, DATA, 1), first
    socket.send(rmpp(proven, ACK, 2, 1000))
    while (reply := socket.receive()).kind == DATA:
        assert reply.segment == 1, reply
    assert (reply.kind, reply.reason) == (ABORT, 123), reply


def forged_reply(asked, other, address):
    """Two that count as unexpected: a reply from another queue pair, and a second reply."""
    command = f"start to={address} qpn={asked.qp.qp_num} timeout=60000"
    Path("/proc/verbena_mad_test").write_text(command)
    reply = asked.receive()._replace(method=RESPONSE | GET)
    other.send(reply._replace(status=0x200), qpn=asked.sender)
    asked.send(reply, qpn=asked.sender)
    asked.send(reply, qpn=asked.sender)


def main():
    index, own, address, qpn = (
        int(sys.argv[1]),
        sys.argv[2],
        sys.argv[3],
        int(sys.argv[4]),
    )
    socket = Socket(index, address)
    malformed(socket, qpn)
    unexpected(socket, qpn)
    stored_reply(socket)
    too_large(socket)
    too_many(socket)
    cookies(socket, Socket(index, address))
    forged_reply(Socket(index, own), Socket(index, own), own)


main()
