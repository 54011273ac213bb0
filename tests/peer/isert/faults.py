# SPDX-License-Identifier: GPL-2.0
"""Faults that end one connection, with their cause recorded, and harm no other."""

import random

import pdu
import scsi
from expect import equal
from initiator import UNTOUCHED, data_outs, no_data, task_request, text_request
from pdu import IMMEDIATE, Pdu
from verbs import RECEIVES, Remote

from .bench import NULL_LUN
from .commands import open_window

RECEIVE_SIZE = pdu.HEADERS + 1020 + 8192
NO_ACCESS = "a send or transfer failed: remote access error"


def each_ends_its_connection(bench, start, stage, table):
    for message, cause in table:
        with bench.beside_a_session():
            initiator = start()
            initiator.link.send(message)
            bench.dropped(initiator, stage, cause)


def nop(size, declared):
    return Pdu(pdu.NOP_OUT | IMMEDIATE, data=bytes(size), data_length=declared).encode()


def test_bad_length(bench):
    too_big = (
        f"long message: it does not fit {RECEIVE_SIZE} bytes (local QP operation error)"
    )
    table = (
        (b"", "short message: 0 bytes do not hold its headers"),
        (nop(0, 0)[:-1], "short message: 75 bytes do not hold its headers"),
        (pdu.hello(10, 10, 8, 11), "short message: 11 bytes do not hold its headers"),
        (pdu.hello(10, 10, 8, 29), "long message: 29 bytes, 28 declared"),
        (nop(96, 97), "short message: 172 bytes, 173 declared"),
        (nop(0, 0xFFFFFF), "short message: 76 bytes, 16777291 declared"),
        (no_data(ahs_words=255).encode(), "short message: 76 bytes, 1096 declared"),
        (nop(100, 96), "long message: 176 bytes, 172 declared"),
        (nop(8196, 8196), "long message: 8196 bytes of data, 8192 agreed"),
        (nop(20000, 20000), too_big),
    )
    each_ends_its_connection(bench, bench.login, "transfer", table)


def test_bad_opcode(bench):
    table = (
        (bytes(76), "unknown iSER opcode 0x0"),
        (b"\xf0" + bytes(75), "unknown iSER opcode 0xf"),
        (Pdu(0x1C).encode(), "unknown iSCSI opcode 0x1c"),
        (Pdu(pdu.STATUS).encode(), "unknown iSCSI opcode 0x21"),
        (Pdu(pdu.LOGIN | IMMEDIATE).encode(), "unknown iSCSI opcode 0x03"),
    )
    each_ends_its_connection(bench, bench.login, "transfer", table)


def test_bad_message_before_login(bench):
    long_login = Pdu(pdu.LOGIN | IMMEDIATE, data=bytes(8196))
    table = (
        (b"", "short message: 0 bytes do not hold its headers"),
        (no_data().encode(), "opcode 0x01 before login"),
        (long_login.encode(), "long message: 8196 bytes of login text"),
    )
    each_ends_its_connection(bench, bench.connect, "login", table)

    with bench.beside_a_session():
        initiator = bench.connect()
        initiator.begin_login()
        initiator.submit(no_data())
        bench.dropped(initiator, "login", "opcode 0x01 before login")


def test_data_out_of_sequence(bench):
    before, data = bench.stored(0, 4096), random.randbytes(8192)
    for size, fault in (
        (3584, {"offset": 1024}),
        (3584, {"offset": 0xFFFFFFFF}),
        (3584, {"data_sn": 1}),
        (3584, {"flags": 0}),
        (512, {}),
        (4096, {}),
    ):
        with bench.beside_a_session():
            initiator = bench.login()
            write = initiator.submit(initiator.writing(0, data[:4096], 512, 3584))
            (data_out,) = data_outs(write, data, [size])
            for name, value in fault.items():
                setattr(data_out, name, value)
            initiator.send(data_out)
            where = f"{size} bytes at {data_out.offset}, expected 512..4096"
            bench.dropped(initiator, "transfer", f"Data-Out out of sequence: {where}")
    equal(bench.stored(0, 4096), before)


def test_data_out_missing(bench):
    with bench.beside_a_session():
        initiator = bench.login_stranger()
        initiator.submit(initiator.writing(0, bytes(4096), 512, 3584, lun=NULL_LUN))
        bench.dropped(initiator, "transfer", "unsolicited data did not arrive")


def test_data_out_not_agreed(bench):
    with bench.beside_a_session():
        initiator = bench.login(InitialR2T="Yes")
        initiator.submit(initiator.writing(0, bytes(4096), 512, 3584))
        bench.dropped(
            initiator, "transfer", "unsolicited data that login did not allow"
        )


def test_read_with_bad_key(bench):
    for flip, cause in (
        (None, "a read that names no buffer to write to"),
        (1, NO_ACCESS),
    ):
        with bench.beside_a_session():
            initiator = bench.login()
            read, buffer = initiator.reading(scsi.read(0, 4096), 4096)
            read.read = flip and Remote(read.read.key ^ flip, read.read.address)
            initiator.submit(read)
            bench.failed(initiator.peer, "transfer", cause)
            equal(buffer.read(), UNTOUCHED * 4096)
            equal(initiator.link.wait_until_disconnected(), [])


def test_write_with_bad_key(bench):
    before = bench.stored(0, 4096)
    for flip, cause in (
        (None, "a write that names no buffer to read from"),
        (1, NO_ACCESS),
    ):
        with bench.beside_a_session():
            initiator = bench.login()
            write = initiator.writing(0, random.randbytes(4096), 512)
            write.write = flip and Remote(write.write.key ^ flip, write.write.address)
            initiator.submit(write)
            bench.dropped(initiator, "transfer", cause)
    equal(bench.stored(0, 4096), before)


def transfers(initiator):
    for _ in range(2):
        yield initiator.writing(0, bytes(1 << 20))
        yield initiator.reading(scsi.read(0, 1 << 20), 1 << 20)[0]


def waiting_writes(initiator):
    for immediate in 0, 512:
        yield initiator.writing(0, bytes(4096), immediate, 4096 - immediate)


def errors(initiator):
    yield no_data(lun=9)
    yield initiator.writing(1 << 30, bytes(4096), 512, 3584)
    yield task_request(pdu.LUN_RESET, immediate=0, lun=9)
    yield Pdu(pdu.COMMAND | IMMEDIATE)
    yield Pdu(pdu.SNACK)


def control(initiator):
    yield Pdu(pdu.NOP_OUT, data=b"ping", transfer_tag=pdu.NO_TAG)
    yield text_request(b"SendTargets=All\0", immediate=0)
    yield task_request(pdu.ABORT_TASK_SET, immediate=0)


def abort_of_waiting_write(initiator):
    write = initiator.writing(0, bytes(4096), 0, 4096)
    yield write
    yield task_request(pdu.ABORT_TASK, write)


def leave_no_receives(initiator):
    """Keeps further responses in the target's send queue."""
    initiator.link.reposts = False
    for _ in range(RECEIVES):
        initiator.ping()


def disconnect_with(bench, requests, skip):
    """With `skip`, all wait for a CmdSN that never comes."""
    print(requests.__name__)
    with bench.beside_a_session():
        initiator = bench.login()
        open_window(initiator, 6)
        initiator.session.cmd_sn += skip
        leave_no_receives(initiator)
        for request in requests(initiator):
            initiator.submit(request)
        bench.hang_up(initiator)


LOADS = transfers, waiting_writes, errors, control, abort_of_waiting_write


def test_disconnect_with_commands_running(bench):
    for requests in LOADS:
        disconnect_with(bench, requests, skip=0)


def test_disconnect_with_commands_out_of_order(bench):
    for requests in LOADS:
        disconnect_with(bench, requests, skip=1)


def test_disconnect_with_logout_out_of_order(bench):
    disconnect_with(bench, lambda _: [Pdu(pdu.LOGOUT)], skip=1)
