# SPDX-License-Identifier: GPL-2.0
"""A key opens one command's memory, one way, on one connection, while the command lasts."""

import errno
import glob

import kernel
import pdu
from expect import equal, has, raises
from pdu import FINAL
from verbs import Closed, Denied

from .bench import JUNK, SIZE

BAD_ACCESS = "the adapter reported: QP access error"
COMPLETE, REJECTED = 0, 255


def denied(disk, transfer, write):
    """Tries a transfer's key on a disk's connection, which that ends and iscsid mends."""
    before = transfer.memory[:]
    # The disconnect can overtake the refusal. The recorded cause proves that there was one.
    with raises((Denied, Closed)):
        if write:
            disk.link.write(transfer.remote, JUNK)
        else:
            disk.link.read(transfer.remote, SIZE)
    equal(transfer.memory[:], before)
    disk.dropped(BAD_ACCESS)
    disk.accept()


def test_key_ends_with_its_command(bench):
    disk = bench.login()
    for invalidate in True, False:
        for writes in False, True:
            transfer = disk.start(writes)
            transfer.finish(invalidate)
            denied(disk, transfer, write=not writes)
    disk.start().finish()


def test_key_works_one_way(bench):
    disk = bench.login()
    for writes in False, True:
        transfer = disk.start(writes)
        transfer.move_data()
        denied(disk, transfer, write=writes)
        transfer.finish_retry()


def test_key_ends_with_its_buffer(bench):
    disk = bench.login()
    transfer = disk.start()
    transfer.remote = transfer.remote._replace(address=transfer.remote.address + 1)
    denied(disk, transfer, write=True)
    transfer.finish_retry()


def test_key_works_on_one_connection(bench):
    disk, other = bench.login(), bench.login()
    for writes in False, True:
        transfer = disk.start(writes)
        denied(other, transfer, write=not writes)
        transfer.finish()
    other.start().finish()


def time_out(disk, writes):
    """Leaves a command unanswered. Returns it, and the ABORT TASK that follows."""
    # A retry could take the same memory region, and so hide a key that had stayed alive.
    (retries,) = glob.glob(f"{disk.sysfs}/device/scsi_disk/*/max_retries")
    timeout = f"{disk.sysfs}/device/timeout"
    with kernel.changed(retries, 0), kernel.changed(timeout, 1):
        transfer = disk.start(writes)
    transfer.move_data()
    abort, victim = disk.next(pdu.TASK), transfer.command
    has(abort, flags=FINAL | pdu.ABORT_TASK, lun=0)
    has(abort, referenced_tag=victim.tag, referenced_cmd_sn=victim.cmd_sn)
    return transfer, abort


def fails_without_its_key(disk, transfer):
    disk.serve_until(transfer.future.done, "the I/O to fail")
    has(transfer.future.exception(), errno=errno.EIO)
    denied(disk, transfer, write=not transfer.writes)
    disk.start().finish()


def test_key_ends_with_abort(bench):
    disk = bench.login()
    for writes in False, True:
        transfer, abort = time_out(disk, writes)
        disk.answer(abort, response=COMPLETE)
        fails_without_its_key(disk, transfer)


def test_key_ends_with_lun_reset(bench):
    disk = bench.login()
    transfer, abort = time_out(disk, writes=False)
    disk.answer(abort, response=REJECTED)
    reset = disk.next(pdu.TASK)
    has(reset, flags=FINAL | pdu.LUN_RESET, lun=0, referenced_tag=pdu.NO_TAG)
    disk.answer(reset, response=COMPLETE)
    fails_without_its_key(disk, transfer)
