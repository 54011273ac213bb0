# SPDX-License-Identifier: GPL-2.0
"""Replies that end the connection, with their cause recorded, and complete no command."""

import pdu
from pdu import FINAL, NO_TAG, Pdu

from .bench import JUNK, SIZE

HAS_STATUS = 0x01
BAD_OPCODE, BAD_TASK_TAG = 1005, 1010


def each_ends_the_connection(bench, table):
    """An entry makes a message from the good response to a read, whose data is junk."""
    disk = bench.login()
    for spoil, cause in table:
        transfer = disk.start()
        disk.link.write(transfer.remote, JUNK)
        disk.link.send(spoil(disk.response(transfer.command)))
        disk.dropped(cause)
        disk.accept()
        transfer.finish_retry()


def changed(opcode=pdu.STATUS, extra=b"", **fields):
    def spoil(response):
        return Pdu(opcode, **{"tag": response.tag} | fields).encode() + extra

    return spoil


def test_malformed_reply(bench):
    too_big = "long message: it does not fit {} bytes (local QP operation error)"
    table = (
        (lambda _: b"", "short message: 0 bytes do not hold its headers"),
        (lambda r: r.encode()[:-1], "short message: 75 bytes do not hold its headers"),
        (changed(data_length=20), "short message: 76 bytes, 96 declared"),
        (changed(extra=bytes(4)), "long message: 80 bytes, 76 declared"),
        (changed(data=bytes(20000)), too_big.format(512)),
        (lambda r: b"\x70" + r.encode()[1:], "unknown iSER opcode 0x7"),
        (changed(0x3D), f"unexpected PDU with opcode 0x3d: iSCSI error {BAD_OPCODE}"),
    )
    each_ends_the_connection(bench, table)


def test_unexpected_reply(bench):
    unexpected = "unexpected PDU with opcode"
    table = (
        (changed(tag=0x77), "a response with task tag 0x77, which no command has"),
        (changed(pdu.DATA_IN, flags=FINAL | HAS_STATUS), f"{unexpected} 0x25"),
        (changed(pdu.R2T, desired_length=SIZE), f"{unexpected} 0x31"),
        (changed(pdu.LOGOUT_REPLY), f"{unexpected} 0x26"),
        (changed(pdu.TASK_REPLY), f"{unexpected} 0x22: iSCSI error {BAD_TASK_TAG}"),
        (lambda _: pdu.hello_reply(10, 1), "a HelloReply without a Hello"),
    )
    each_ends_the_connection(bench, table)


def test_second_response(bench):
    disk = bench.login()
    transfer = disk.start()
    transfer.finish()
    disk.answer(transfer.command)
    tag = transfer.command.tag
    disk.dropped(f"a response with task tag {tag:#x}, which no command has")
    disk.accept()
    disk.start().finish()


def test_wrong_invalidation(bench):
    disk = bench.login()
    transfers = [disk.start(), disk.start()]
    answered, other = transfers
    disk.link.write(answered.remote, JUNK)
    key = other.remote.key
    disk.answer(answered.command, invalidate=key)
    disk.dropped(f"a response invalidated key {key:#x}, which is not its command's")
    disk.accept()
    for transfer in transfers:
        transfer.finish_retry()

    transfer = disk.start()
    ping = Pdu(pdu.NOP_IN, tag=NO_TAG, transfer_tag=NO_TAG)
    disk.link.send(disk.number(ping).encode(), transfer.remote.key)
    disk.dropped("a message that answers no command invalidated a key")
    disk.accept()
    transfer.finish_retry()
