# SPDX-License-Identifier: GPL-2.0
"""Login, the limits on connections that have not logged in, and logout."""

import time

import kernel
import pdu
from expect import equal, has, raises
from initiator import OFFER, Session
from pdu import Pdu
from verbs import Rejected


def answers(initiator, *keys):
    return [initiator.answers.get(key) for key in keys]


def test_login_of_several_pdus(bench):
    initiator = bench.connect()
    initiator.begin_login()
    equal(answers(initiator, "AuthMethod", "TargetPortalGroupTag"), ["None", "1"])
    initiator.login_step(OFFER, next_stage=None)
    equal(kernel.attribute(initiator.sysfs, "state"), "negotiating")
    initiator.login_step({})
    equal(kernel.attribute(initiator.sysfs, "state"), "established")
    equal(answers(initiator, "RDMAExtensions"), ["Yes"])
    bench.round_trip(initiator)


def test_login_segment_length(bench):
    key = "TargetRecvDataSegmentLength"
    for offer, agreed in (262144, 8192), ("0x2001", 8192), (512, 512):
        initiator = bench.login(**{key: offer})
        equal(answers(initiator, key), [str(agreed)])
        pieces = [agreed] * (OFFER["FirstBurstLength"] // agreed - 1)
        bench.round_trip(initiator, 32768, immediate=agreed, pieces=pieces)

    initiator.submit(initiator.writing(0, bytes(1024), immediate=516))
    bench.dropped(initiator, "transfer", "long message: 516 bytes of data, 512 agreed")


def test_login_declines_digests_and_recovery(bench):
    both = "CRC32C,None"
    initiator = bench.login(HeaderDigest=both, DataDigest=both, ErrorRecoveryLevel=2)
    keys = "HeaderDigest", "DataDigest", "ErrorRecoveryLevel"
    equal(answers(initiator, *keys), ["None", "None", "0"])
    bench.round_trip(initiator)


def test_login_refused(bench):
    initiator = bench.connect(session=Session(f"{bench.target}-absent"))
    request = initiator.login_request(initiator.session.identity | OFFER)
    has(initiator.exchange(request), login_status=0x0301)
    bench.dropped(initiator, "login", "login rejected: the target is not available")


def test_login_abandoned(bench):
    with bench.beside_a_session():
        bench.hang_up(bench.connect(), "login")

    with bench.beside_a_session():
        initiator = bench.connect()
        initiator.begin_login()
        bench.hang_up(initiator, "login")

    with bench.beside_a_session():
        initiator = bench.connect(receive=False, retries=1)
        keys = initiator.session.identity | {"AuthMethod": "None"}
        initiator.submit(initiator.login_request(keys, pdu.SECURITY, pdu.OPERATIONAL))
        initiator.link.flush()
        initiator.link.vanish()
        cause = "the peer does not answer (transport retry counter exceeded)"
        bench.dropped(initiator, "login", cause)


def test_login_timeout(bench):
    with bench.beside_a_session(), bench.setting("login_timeout", 4):
        start = time.monotonic()
        mute, halting = bench.connect(), bench.connect()
        halting.begin_login()
        for initiator in mute, halting:
            bench.dropped(initiator, "login", "timed out: no login within 4 s")
        assert time.monotonic() - start >= 4


def test_login_beside_silent_peers(bench):
    with bench.setting("login_timeout", 300):
        mute = [bench.connect() for _ in range(2)]
    bench.round_trip(bench.login())
    for initiator in mute:
        bench.round_trip(initiator.login())


def test_max_connections(bench):
    with bench.beside_a_session(), bench.setting("max_connections", 2):
        second = bench.connect()
        with raises(Rejected):
            bench.connect()
        failure = bench.failed(None, "accept", "the limit of 2 connections is reached")
        equal(failure.peer.partition(":")[0], bench.address)
        second.login().leave()

    with bench.setting("max_connections", 2):
        bench.round_trip(bench.login())


def test_one_connection_to_a_session(bench):
    first = bench.login(MaxConnections=2)
    equal(answers(first, "MaxConnections"), ["1"])

    second = bench.connect(session=first.session)
    response = second.exchange(second.login_request(second.session.identity))
    has(response, login_status=0x0206)
    bench.dropped(second, "login", "login rejected: too many connections")
    bench.round_trip(first)


def test_logout_reasons(bench):
    for reason in pdu.CLOSE_SESSION, pdu.CLOSE_CONNECTION:
        for immediate in pdu.IMMEDIATE, 0:
            bench.login().leave(reason=reason, immediate=immediate)

    initiator = bench.login()
    initiator.submit(Pdu(pdu.LOGOUT | pdu.IMMEDIATE, pdu.FINAL | 3))
    bench.dropped(initiator, "transfer", "a logout request with an unknown reason")


def test_logout_out_of_order(bench):
    initiator = bench.login(InitialR2T="Yes")
    initiator.ping()
    # Not a SCSI command, which the logout might end before it was answered.
    ping = initiator.number(Pdu(pdu.NOP_OUT, transfer_tag=pdu.NO_TAG))
    logout = initiator.submit(Pdu(pdu.LOGOUT))
    initiator.send(ping)
    initiator.response_to(ping)
    has(initiator.response_to(logout), response=0)
    equal(initiator.link.wait_until_disconnected(), [])


def test_second_logout(bench):
    with bench.beside_a_session():
        initiator = bench.login(InitialR2T="Yes")
        initiator.ping()
        initiator.session.cmd_sn += 1
        for _ in range(2):
            initiator.submit(Pdu(pdu.LOGOUT))
        bench.dropped(initiator, "transfer", "a second logout request")


def test_logout_declined(bench):
    no_such_cid, no_recovery = 1, 2
    initiator = bench.login()
    for immediate in pdu.IMMEDIATE, 0:
        equal(initiator.logout(pdu.CLOSE_CONNECTION, 7, immediate), no_such_cid)
        equal(initiator.logout(pdu.REMOVE_FOR_RECOVERY, None, immediate), no_recovery)
    bench.round_trip(initiator)
    # The session went on, so its loss is still a failure.
    bench.hang_up(initiator)
