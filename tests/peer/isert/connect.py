# SPDX-License-Identifier: GPL-2.0
"""Private data, and the Hello exchange."""

import random

import kernel
import pdu
import scsi
from expect import equal, has
from initiator import UNTOUCHED, no_data
from pdu import hello, hello_reply

# Above the largest transfer that one RDMA Read of the target's makes.
MANY_READS = 3 << 20


def greet(initiator, offer, reply):
    initiator.link.send(offer)
    equal(initiator.link.receive().data, reply)


def test_hello_versions(bench):
    for offer, reply in (
        (hello(10, 10, 8), hello_reply(10, 8)),
        (hello(15, 1, 200), hello_reply(10, 8)),
        (hello(1, 1, 8, size=12), hello_reply(1, 8, size=12)),
    ):
        early = bench.connect()
        greet(early, offer, reply)
        bench.round_trip(early.login())

        late = bench.login()
        greet(late, offer, reply)
        bench.round_trip(late)


def test_hello_without_common_version(bench):
    for start, stage in (bench.connect, "login"), (bench.login, "transfer"):
        initiator = start()
        greet(initiator, hello(9, 2, 8), hello_reply(10, 8, rejected=True))
        bench.dropped(initiator, stage, "no iSER version in common with 2 to 9")


def test_hello_lowers_read_depth(bench):
    initiator = bench.login()
    equal(kernel.attribute(initiator.sysfs, "read_depth"), "8")
    greet(initiator, hello(10, 10, 2), hello_reply(10, 2))
    equal(kernel.attribute(initiator.sysfs, "read_depth"), "2")
    bench.round_trip(initiator, MANY_READS)


def test_hello_out_of_place(bench):
    initiator = bench.login()
    greet(initiator, hello(10, 10, 8), hello_reply(10, 8))
    initiator.link.send(hello(10, 10, 8))
    bench.dropped(initiator, "transfer", "a second Hello")

    initiator = bench.connect()
    initiator.link.send(hello_reply(10, 8))
    bench.dropped(initiator, "login", "a HelloReply from an initiator")


def use_windows(bench, initiator, invalidates):
    """Writes and reads with keys that can be invalidated, and returns the spent read."""
    link, data = initiator.link, random.randbytes(4096)
    write = initiator.writing(0, data)
    write.write = link.window(link.buffer(data))
    read, buffer = initiator.reading(scsi.read(0, len(data)), len(data))
    read.read = link.window(buffer)

    for command, remote in (write, write.write), (read, read.read):
        key = remote.key if invalidates else None
        has(initiator.exchange(command), status=scsi.GOOD, invalidated=key)
    equal(buffer.read(), data)
    has(initiator.exchange(no_data()), status=scsi.GOOD, invalidated=None)
    return read, buffer


def test_private_data_with_invalidation(bench):
    initiator = bench.connect(pdu.LINUX).login()
    equal(initiator.link.private_data.rstrip(b"\0"), b"\x80")

    failing, buffer = initiator.reading(scsi.read(1 << 30, 512), 512)
    failing.read = initiator.link.window(buffer)
    response = initiator.exchange(failing)
    has(response, status=scsi.CHECK_CONDITION, invalidated=failing.read.key)

    read, buffer = use_windows(bench, initiator, invalidates=True)
    buffer.region.write(UNTOUCHED * buffer.size, buffer.size)
    initiator.submit(read)
    bench.failed(
        initiator.peer, "transfer", "a send or transfer failed: remote access error"
    )
    equal(buffer.read(), UNTOUCHED * buffer.size)
    equal(initiator.link.wait_until_disconnected(), [])


def test_private_data_without_invalidation(bench):
    for offer, reply in (
        (pdu.LINUX_NO_INVALIDATE, b"\xc0"),
        (pdu.ILLUMOS, b"\xc0\0\0\xc0"),
    ):
        initiator = bench.connect(offer).login()
        equal(initiator.link.private_data.rstrip(b"\0"), reply)
        use_windows(bench, initiator, invalidates=False)


def test_private_data_absent(bench):
    initiator = bench.connect(b"").login()
    equal(initiator.link.private_data.rstrip(b"\0"), b"\xc0")
    use_windows(bench, initiator, invalidates=False)


def test_illumos_write_address(bench):
    initiator = bench.connect(pdu.ILLUMOS).login(ImmediateData="No")
    bench.round_trip(initiator, 65536, pieces=[8192, 8192])
    bench.round_trip(initiator, 65536)
    bench.round_trip(initiator, 512, pieces=[512])
