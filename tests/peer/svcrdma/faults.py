# SPDX-License-Identifier: GPL-2.0
"""Clients that break the rules. Another client is served before and after each."""

import kernel
import rpc
from expect import equal, has
from rpc import Message, Segment, words
from verbs import wait_for

from .bench import SIZE, XIDS, compound, read, write

CALLS_TAKEN = "/proc/sys/sunrpc/svc_rdma/rdma_stat_recv"


def test_other_version(bench):
    client, xid = bench.connect(), next(XIDS)
    client.send(Message(xid, rpc.call(xid, 0), version=2))
    has(client.receive(), xid=xid, kind=rpc.ERROR, inline=words(rpc.ERR_VERS, 1, 1))
    client.ping()


def test_silence(bench):
    client, xid = bench.connect(), next(XIDS)
    for size in 1, 15, 27:
        client.link.send(Message(xid).encode()[:size])
    client.send(Message(xid, kind=rpc.DONE))
    client.send(Message(xid, words(rpc.ERR_CHUNK), kind=rpc.ERROR))
    # A reply to a callback that was never made.
    client.send(Message(xid, words(xid, 1, 0, 0, 0, 0)))
    client.ping()


def test_bad_headers(bench):
    client, xid = bench.connect(), next(XIDS)
    call = rpc.call(xid, 0)
    for message in (
        Message(xid, call, kind=rpc.MSGP),
        Message(xid, call, kind=5),
        Message(xid),
        Message(xid, kind=rpc.NOMSG),
        Message(xid, rpc.call(xid + 1, 0)),
        Message(xid, call, writes=[[]] * 9),
    ):
        client.refused(message)
    for lists in words(2, 0, 0), words(1, 0, 0), words(0, 1, 0xFFFFFFFF, 0):
        client.link.send(words(xid, 1, 1, rpc.MSG) + lists)
        has(client.receive(), xid=xid, kind=rpc.ERROR, inline=words(rpc.ERR_CHUNK))


def test_bad_read_chunks(bench):
    client, xid = bench.connect(), next(XIDS)
    call, (part,) = compound(xid, 1) + write(0, 8), client.offer(bytes(8))[1]
    end, huge = len(call), part._replace(size=0xFFFFFFFF)
    for reads in (
        [(0, part)],
        [(end - 1, part)],
        [(end + 4, part)],
        [(0xFFFFFFFC, part)],
        [(end, part), (end - 4, part)],
        [(end, part._replace(size=8 << 20))],
        [(end, huge), (end, huge)],
    ):
        client.refused(Message(xid, call, reads=reads))
    client.refused(Message(xid, kind=rpc.NOMSG, reads=[(0, huge), (0, huge)]))
    # This is found out only once it has been read.
    client.refused(Message(xid, kind=rpc.NOMSG, reads=[(0, part)]))
    equal(bench.stored(0, 8), bench.data[:8])


def test_no_room_for_reply(bench):
    client, xid = bench.connect(), next(XIDS)
    call = compound(xid, 1) + read(0, 10_000)
    room, chunk = client.offer(b"-" * 9999)
    client.refused(Message(xid, call))
    client.refused(Message(xid, call, reply=chunk))
    # nfsd itself reports this one, as NFS4ERR_FBIG.
    equal(client.ask(Message(xid, call, writes=[chunk])).inline[24:28], words(27))
    equal(room.read(), b"-" * 9999)


def test_wrong_key(bench):
    client, xid = bench.connect(), next(XIDS)
    call, wrong = compound(xid, 1) + write(0, 8), Segment(0x123456, 8, 0)
    client.send(Message(xid, call, reads=[(len(call), wrong)]))
    equal(client.link.wait_until_disconnected(), [])
    bench.failed(
        client.peer, "transfer", "a send or transfer failed: remote access error"
    )
    equal(bench.stored(0, 8), bench.data[:8])


def test_client_stops_reading(bench):
    """It has far more calls under way than nfsd has threads, or than it has credits."""
    client = bench.connect(receive=False)

    def count(name):
        return int(kernel.attribute(client.sysfs, name))

    for _ in range(6):
        for _ in range(100):
            xid = next(XIDS)
            client.send(Message(xid, compound(xid, 1) + read(0, 100)))
        client.link.flush()
        bench.bystander.ping()
    wait_for(lambda: count("send_backlog_peak") >= 300, "the replies to pile up")
    bench.bystander.ping()


def test_replies_hold_too_much(bench):
    """Each call asks for a megabyte, and the server takes no more of them at 256 MiB."""
    client, calls = bench.connect(receive=False), 340
    _, chunk = client.offer(bytes(SIZE))

    def taken():
        return int(kernel.get(CALLS_TAKEN))

    def arrived():
        return int(kernel.attribute(client.sysfs, "messages_received"))

    kernel.put(CALLS_TAKEN, 0)
    for _ in range(calls):
        xid = next(XIDS)
        client.send(Message(xid, compound(xid, 1) + read(0, SIZE), writes=[chunk]))
    wait_for(lambda: arrived() == calls and taken() >= 200, "the replies to pile up")
    bench.bystander.ping()
    assert taken() < 300, taken()
