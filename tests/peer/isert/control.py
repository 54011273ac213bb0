# SPDX-License-Identifier: GPL-2.0
"""NOP, text, Reject and task management."""

import contextlib
import os
import random

import kernel
import pdu
import scsi
from expect import equal, has
from initiator import Session, data_outs, no_data, task_request, text_request
from pdu import FINAL, IMMEDIATE, NO_TAG, Pdu
from verbs import wait_for

from .bench import ISCSI, PORT

PROTOCOL_ERROR, NOT_SUPPORTED, INVALID_FIELD = 4, 5, 9
COMPLETE = 0
# RFC 7143 has 1 and 2. On every transport, LIO takes the codes that it sets itself for
# those of its target core, and translates them again.
NO_TASK, NO_LUN = 0, 1
ALL_TARGETS = b"SendTargets=All\0"


def test_nop(bench):
    initiator = bench.login()
    for size in 0, 1, 1023, 8192:
        initiator.ping(random.randbytes(size))
    response = initiator.ping(immediate=0)
    has(response, exp_cmd_sn=initiator.session.cmd_sn)

    initiator.submit(Pdu(pdu.NOP_OUT | IMMEDIATE, tag=NO_TAG, transfer_tag=NO_TAG))
    initiator.ping()

    narrow = bench.login(InitiatorRecvDataSegmentLength=512)
    data = random.randbytes(600)
    request = Pdu(pdu.NOP_OUT | IMMEDIATE, data=data, transfer_tag=NO_TAG)
    has(narrow.exchange(request), data=data[:512])


def listing(bench, name, ports=(PORT,)):
    addresses = [("TargetAddress", f"{bench.address}:{port},1") for port in ports]
    return [("TargetName", name), *addresses]


def test_send_targets(bench):
    discovery = bench.connect(session=Session(None)).login()
    by_name = f"SendTargets={bench.target}\0".encode()
    for initiator in discovery, bench.login():
        for text, immediate in (ALL_TARGETS, IMMEDIATE), (by_name, 0):
            response = initiator.exchange(text_request(text, immediate=immediate))
            has(response, flags=FINAL, transfer_tag=NO_TAG)
            equal(pdu.decode_text(response.data), listing(bench, bench.target))

    discovery.submit(no_data())
    bench.dropped(discovery, "transfer", "opcode 0x01 in a discovery session")


@contextlib.contextmanager
def another_target(bench, suffix, ports):
    """Yields its part of a listing."""
    name = f"{bench.target}-{suffix}{'x' * 150}"
    group = f"{ISCSI}/{name}/tpgt_1"
    portals = [f"{group}/np/{bench.address}:{port}" for port in ports]
    with contextlib.ExitStack() as stack:
        for path in f"{ISCSI}/{name}", group, *portals:
            os.mkdir(path)
            stack.callback(os.rmdir, path)
        for portal in portals:
            kernel.put(f"{portal}/iser", 1)
        kernel.put(f"{group}/enable", 1)
        yield listing(bench, name, ports)


def narrow_discovery(bench):
    return bench.connect(session=Session(None)).login(
        InitiatorRecvDataSegmentLength=512
    )


def ask_in_parts(initiator, question, count, immediate=IMMEDIATE):
    parts = [initiator.exchange(text_request(question, immediate=immediate))]
    while parts[-1].flags == pdu.CONTINUE:
        tags = {"tag": parts[-1].tag, "transfer_tag": parts[-1].transfer_tag}
        parts.append(initiator.exchange(text_request(b"", immediate=immediate, **tags)))
    equal([part.flags for part in parts], [pdu.CONTINUE] * (count - 1) + [FINAL])
    assert all(len(part.data) <= 512 for part in parts)
    return pdu.decode_text(b"".join(part.data for part in parts))


def test_send_targets_continued(bench):
    with contextlib.ExitStack() as stack:
        everything = listing(bench, bench.target)
        for number in range(5):
            everything += stack.enter_context(another_target(bench, number, [PORT]))
        initiator = narrow_discovery(bench)
        for immediate in IMMEDIATE, 0:
            equal(ask_in_parts(initiator, ALL_TARGETS, 3, immediate), everything)
            # Left unfinished, for the next exchange or the logout to clear away.
            has(initiator.exchange(text_request(ALL_TARGETS)), flags=pdu.CONTINUE)
        initiator.leave()


def test_send_targets_continued_for_one_name(bench):
    with another_target(bench, "wide", range(PORT, PORT + 11)) as pairs:
        initiator = narrow_discovery(bench)
        question = pdu.encode_text({"SendTargets": pairs[0][1]})
        # On every transport, LIO repeats pairs when a part ends among a target's addresses.
        equal(list(dict.fromkeys(ask_in_parts(initiator, question, 2))), pairs)
        initiator.leave()


def test_reject(bench):
    initiator = bench.login()
    both_ways = FINAL | pdu.READ | pdu.WRITE
    for request, reason in (
        (text_request(b"Nonsense=1\0"), PROTOCOL_ERROR),
        (text_request(b"Nonsense=1\0", immediate=0), PROTOCOL_ERROR),
        (text_request(b""), PROTOCOL_ERROR),
        (text_request(ALL_TARGETS, pdu.CONTINUE), NOT_SUPPORTED),
        (text_request(b"", transfer_tag=5), INVALID_FIELD),
        (Pdu(pdu.SNACK), PROTOCOL_ERROR),
        (Pdu(pdu.COMMAND, 0), INVALID_FIELD),
        (Pdu(pdu.COMMAND, both_ways, expected_length=512), INVALID_FIELD),
        (Pdu(pdu.COMMAND, FINAL, expected_length=512), INVALID_FIELD),
        (Pdu(pdu.COMMAND | IMMEDIATE), INVALID_FIELD),
        (
            Pdu(pdu.COMMAND, FINAL | pdu.WRITE, bytes(8), expected_length=4),
            PROTOCOL_ERROR,
        ),
        (Pdu(pdu.NOP_OUT | IMMEDIATE, transfer_tag=5), PROTOCOL_ERROR),
        (Pdu(pdu.NOP_OUT, tag=NO_TAG, transfer_tag=NO_TAG), PROTOCOL_ERROR),
    ):
        print(initiator.submit(request))
        response = initiator.receive()
        has(response, opcode=pdu.REJECT, reason=reason, tag=NO_TAG, data=request.bhs)
        # A rejected request does not use up its CmdSN.
        has(response, exp_cmd_sn=request.cmd_sn)
        initiator.session.cmd_sn = request.cmd_sn
        has(initiator.exchange(no_data()), status=scsi.GOOD)
    bench.round_trip(initiator)


def test_task_management(bench):
    initiator = bench.login()
    finished = no_data()
    initiator.exchange(finished)
    for immediate in IMMEDIATE, 0:
        for request, outcome in (
            (task_request(pdu.ABORT_TASK, finished, immediate), NO_TASK),
            (task_request(pdu.ABORT_TASK, finished, immediate, lun=9), NO_LUN),
            (task_request(pdu.LUN_RESET, None, immediate, lun=9), NO_LUN),
            (task_request(pdu.LUN_RESET, None, immediate), COMPLETE),
        ):
            response = initiator.exchange(request)
            has(response, response=outcome, exp_cmd_sn=initiator.session.cmd_sn)
        equal(scsi.sense(initiator.exchange(no_data())), scsi.WAS_RESET)
        bench.round_trip(initiator)


def test_unknown_task_function(bench):
    no_resources = 0x0A
    initiator = bench.login()
    initiator.submit(task_request(0x55))
    has(initiator.receive(), opcode=pdu.REJECT, reason=no_resources)
    bench.round_trip(initiator)


def lio_waits_for_a_command():
    """Whether a task management request has marked its victim, and waits for it."""
    for task in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if "core_tmr_" in kernel.get(f"/proc/{task}/stack"):
                return True


def interrupt_write(bench, initiator, function, immediate):
    before, data = bench.stored(0, 4096), random.randbytes(4096)
    write = initiator.submit(initiator.writing(0, data, 512, len(data) - 512))
    initiator.ping()
    victim = write if function == pdu.ABORT_TASK else None
    request = initiator.submit(task_request(function, victim, immediate))
    wait_for(lio_waits_for_a_command, "LIO to take up the request")

    # RFC 7143 has the initiator finish the data of a task that it aborts.
    initiator.send(*data_outs(write, data, [len(data) - 512]))
    has(initiator.response_to(request), response=COMPLETE)
    initiator.ping()
    equal(bench.stored(0, 4096), before)


def test_abort_of_a_waiting_write(bench):
    initiator = bench.login(FirstBurstLength=4096)
    for immediate in IMMEDIATE, 0:
        interrupt_write(bench, initiator, pdu.ABORT_TASK, immediate)
        bench.round_trip(initiator)


def test_reset_of_a_waiting_write(bench):
    initiator = bench.login(FirstBurstLength=4096)
    interrupt_write(bench, initiator, pdu.LUN_RESET, IMMEDIATE)
    equal(scsi.sense(initiator.exchange(no_data())), scsi.WAS_RESET)
    bench.round_trip(initiator)
