# SPDX-License-Identifier: GPL-2.0
"""Servers that are old, or wrong, and what becomes of the keys that they are given."""

import os
import signal

import rpc
from expect import equal, raises
from rpc import Message, words
from verbs import Closed, Denied

from .bench import MOUNT, READ, READLINK

MODERN = rpc.private_data(4096)
NOT_OFFERED = "a reply with chunks that its call did not offer"


def test_no_private_data(bench):
    bench.mount()
    call = bench.start_read()
    equal([segment.size for segment in call.writes[0]], [30_001, 3])
    bench.send(bench.execute(call))
    bench.finish_read()

    bench.send(bench.execute(bench.start_write()))
    equal(bench.serve(), 0)
    with open(f"{bench.export}/file", "rb") as file:
        equal(file.read(), bench.data[::-1])

    # A long reply, and then one that leaves its Reply chunk out.
    for name in range(40):
        os.mkdir(f"{bench.export}/directory-{name}")
    bench.start("sh", "-c", f"test $(ls {MOUNT} {MOUNT}/directory-0 | wc -l) = 44")
    equal(bench.serve(), 0)
    for name in range(40):
        os.rmdir(f"{bench.export}/directory-{name}")


def is_dead(bench, use):
    """The key no longer works, and using it costs the connection."""
    # The disconnect can overtake the refusal. The recorded cause proves that there was one.
    with raises((Denied, Closed)):
        use()
    bench.failed(bench.peer, "transfer", "the adapter reported: QP access error")


def test_key_is_dead_after_reply(bench):
    bench.mount()
    call = bench.start_read()
    bench.send(bench.execute(call))
    bench.finish_read()
    is_dead(bench, lambda: bench.link.write(call.writes[0][0].remote, b"late"))


def test_key_is_dead_after_signal(bench):
    bench.mount(MODERN)
    os.symlink("x" * 4000, f"{bench.export}/link")
    bench.start("readlink", f"{MOUNT}/link")
    call = bench.serve(until=READLINK)
    bench.program.send_signal(signal.SIGKILL)
    bench.program.wait()
    os.unlink(f"{bench.export}/link")
    chunk = call.reply or call.writes[0]
    is_dead(bench, lambda: bench.link.write(chunk[0].remote, b"late"))


def test_read_chunk_cannot_be_written(bench):
    bench.mount(MODERN)
    call = bench.start_write()
    is_dead(bench, lambda: bench.link.write(call.reads[0][1].remote, b"wrong way"))
    bench.accept()
    equal(bench.serve(), 0)


def test_wrong_replies(bench):
    """Each costs a connection, and the call is sent again on the next."""

    def chunk(reply, **changes):
        return reply._replace(writes=[[reply.writes[0][0]._replace(**changes)]])

    bench.mount(MODERN)
    call = bench.start_read()
    for change, cause in (
        (lambda r: chunk(r, size=30_002), NOT_OFFERED),
        (lambda r: chunk(r, key=r.writes[0][0].key ^ 1), NOT_OFFERED),
        (lambda r: r._replace(kind=rpc.NOMSG, reply=r.writes[0]), NOT_OFFERED),
        (lambda r: chunk(r, size=8), "a reply whose lengths do not fit its call"),
        (lambda r: r._replace(version=2), "RPC-over-RDMA version 2"),
        (lambda r: r._replace(inline=b""), "no RPC message with the header's XID"),
    ):
        bench.begin()
        bench.send(change(bench.execute(call)))
        bench.dropped(cause)
        again = bench.serve(until=READ)
        equal(again.xid, call.xid)
        call = again
    bench.send(bench.execute(call))
    bench.finish_read()


def test_invalidation_of_another_call(bench):
    bench.mount(MODERN)
    call = bench.start_read()
    stray = Message(call.xid + 1000, words(call.xid + 1000, 1, 0, 0, 0, 0))
    # Without the invalidation it is only counted.
    bench.send(stray)
    bench.send(stray, invalidate=call.writes[0][0].key)
    bench.dropped("a reply that invalidated the wrong key")
    bench.finish_read()


def test_refusal(bench):
    bench.mount(MODERN)
    call = bench.start_read()
    bench.send(Message(call.xid, words(rpc.ERR_CHUNK), kind=rpc.ERROR))
    equal(bench.serve(), 1)
    line = f"verbena_core: xprtrdma {bench.peer}: the server refused a call's chunks"
    assert line in bench.log.since(bench.mark) or bench.log_is_full(), line


def test_callback_without_service(bench):
    bench.mount(MODERN)
    bench.send(Message(1, rpc.call(1, 0, 1, 0x40000000)))
    bench.send(bench.execute(bench.start_read()))
    bench.finish_read()


def test_long_callback(bench):
    bench.mount(MODERN)
    call = rpc.call(1, 1, 1, 0x40000000)
    bench.send(Message(1, call.ljust(5000, b"\0")))
    bench.link.wait_until_disconnected()
    cause = "long message: a callback of 5000 bytes, 4068 agreed"
    bench.failed(bench.peer, "transfer", cause)
