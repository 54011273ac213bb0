# SPDX-License-Identifier: GPL-2.0
"""An iSER initiator that sends what it is told to, right or wrong."""

import itertools

import pdu
import scsi
from expect import equal, has
from pdu import FINAL, IMMEDIATE, NO_TAG, Pdu
from verbs import Connection

NAME = "iqn.2025-01.org.example.verbena:peer"
# So that every session's numbers soon wrap.
FIRST_CMD_SN = 0xFFFFFFFD
UNTOUCHED = b"\xee"

OFFER = {
    "RDMAExtensions": "Yes",
    "HeaderDigest": "None",
    "DataDigest": "None",
    "InitiatorRecvDataSegmentLength": 8192,
    "TargetRecvDataSegmentLength": 8192,
    "InitialR2T": "No",
    "ImmediateData": "Yes",
    "FirstBurstLength": 16384,
    "MaxBurstLength": 262144,
    "MaxConnections": 1,
    "MaxOutstandingR2T": 1,
    "ErrorRecoveryLevel": 0,
    "DefaultTime2Wait": 2,
    "DefaultTime2Retain": 3600,
    "DataPDUInOrder": "Yes",
    "DataSequenceInOrder": "Yes",
}


def distance(first, last):
    """How far one sequence number is after another, or before it if negative."""
    return (last - first + (1 << 31)) % (1 << 32) - (1 << 31)


class Session:
    """What the connections of a session share."""

    isids = itertools.count(0x400000000001)

    def __init__(self, target, name=NAME):
        self.identity = {"InitiatorName": name, "SessionType": "Discovery"}
        if target:
            self.identity |= {"SessionType": "Normal", "TargetName": target}
        self.isid, self.tsih = next(self.isids), 0
        self.cmd_sn = self.max_cmd_sn = FIRST_CMD_SN
        self.tags, self.cids = itertools.count(1), itertools.count()

    def window(self):
        return distance(self.cmd_sn, self.max_cmd_sn) + 1


class Initiator:
    def __init__(self, address, port, session, private_data, **options):
        self.link = Connection.connect(address, port, private_data, **options)
        self.session, self.cid = session, next(session.cids)
        self.illumos = private_data == pdu.ILLUMOS
        self.exp_stat_sn = None
        self.answers = {}
        self.login_tag = next(session.tags)

    def number(self, request):
        """Gives a request a task tag if it has none, and the next CmdSN."""
        request.tag = request.tag or next(self.session.tags)
        request.cmd_sn = self.session.cmd_sn
        if not request.is_immediate and request.opcode != pdu.SNACK:
            self.session.cmd_sn = (request.cmd_sn + 1) % (1 << 32)
        return request

    def send(self, *requests):
        for request in requests:
            request.exp_stat_sn = self.exp_stat_sn or 0
            self.link.send(request.encode())

    def submit(self, request):
        self.send(self.number(request))
        return request

    def receive(self):
        """Returns the next response, which must have the next StatSN."""
        response = Pdu.decode(self.link.receive())
        if self.exp_stat_sn is not None:
            has(response, stat_sn=self.exp_stat_sn)
        self.exp_stat_sn = (response.stat_sn + 1) % (1 << 32)
        if distance(self.session.max_cmd_sn, response.max_cmd_sn) > 0:
            self.session.max_cmd_sn = response.max_cmd_sn
        return response

    def response_to(self, request):
        response = self.receive()
        has(response, opcode=request.opcode | 0x20, tag=request.tag)
        return response

    def exchange(self, request):
        return self.response_to(self.submit(request))

    def login_request(self, keys, stage=pdu.OPERATIONAL, next_stage=pdu.FULL_FEATURE):
        return Pdu(
            pdu.LOGIN | IMMEDIATE,
            pdu.login_flags(stage, next_stage),
            pdu.encode_text(keys),
            isid=self.session.isid,
            tsih=self.session.tsih,
            cid=self.cid,
            tag=self.login_tag,
        )

    def login_step(self, keys, stage=pdu.OPERATIONAL, next_stage=pdu.FULL_FEATURE):
        response = self.exchange(self.login_request(keys, stage, next_stage))
        has(response, login_status=0, flags=pdu.login_flags(stage, next_stage))
        self.answers |= pdu.decode_text(response.data)
        if next_stage == pdu.FULL_FEATURE:
            self.session.tsih = response.tsih

    def begin_login(self):
        keys = self.session.identity | {"AuthMethod": "None"}
        self.login_step(keys, pdu.SECURITY, pdu.OPERATIONAL)

    def login(self, **keys):
        """Logs in with one PDU. A connection that joins a session has fewer keys."""
        offer = OFFER
        if self.session.tsih or "TargetName" not in self.session.identity:
            offer = {k: v for k, v in OFFER.items() if "Digest" in k or "Recv" in k}
            if not self.session.tsih:
                offer["RDMAExtensions"] = "Yes"
        self.login_step(self.session.identity | offer | keys)
        return self

    def logout(self, reason=pdu.CLOSE_SESSION, cid=None, immediate=IMMEDIATE):
        cid = self.cid if cid is None else cid
        request = Pdu(pdu.LOGOUT | immediate, FINAL | reason, cid=cid)
        return self.exchange(request).response

    def leave(self, **how):
        equal(self.logout(**how), 0)
        equal(self.link.wait_until_disconnected(), [])

    def ping(self, data=b"ping", immediate=IMMEDIATE):
        """Also shows that no other response was on its way."""
        request = Pdu(pdu.NOP_OUT | immediate, data=data, transfer_tag=NO_TAG)
        response = self.exchange(request)
        has(response, data=data, transfer_tag=NO_TAG, invalidated=None)
        return response

    def reading(self, cdb, size, **fields):
        """Returns a command that reads, and its buffer."""
        buffer = self.link.buffer(UNTOUCHED * size)
        flags = FINAL | pdu.READ | pdu.SIMPLE
        fields = {"expected_length": size, "read": buffer.remote} | fields
        return Pdu(pdu.COMMAND, flags, cdb=cdb, **fields), buffer

    def writing(self, block, data, immediate=0, unsolicited=0, cdb=None, **fields):
        """Returns a write. `unsolicited` counts the bytes that Data-Outs are to bring."""
        unasked = immediate + unsolicited
        command = Pdu(
            pdu.COMMAND,
            (0 if unsolicited else FINAL) | pdu.WRITE | pdu.SIMPLE,
            data[:immediate],
            cdb or scsi.write(block, len(data)),
            expected_length=len(data),
            **fields,
        )
        if unasked < len(data):
            # Spoilt where the target has no business to read.
            buffer = self.link.buffer(UNTOUCHED * unasked + data[unasked:])
            start = buffer.remote.address + (0 if self.illumos else unasked)
            command.write = buffer.remote._replace(address=start)
        return command

    def read(self, block, size, **fields):
        command, buffer = self.reading(scsi.read(block, size), size, **fields)
        has(self.exchange(command), flags=FINAL, status=scsi.GOOD, data=b"")
        return buffer.read()

    def write(self, block, data, immediate=0, pieces=(), **fields):
        """`pieces` are the lengths of the Data-Outs."""
        command = self.submit(
            self.writing(block, data, immediate, sum(pieces), **fields)
        )
        self.send(*data_outs(command, data, pieces))
        has(self.response_to(command), flags=FINAL, status=scsi.GOOD, data=b"")


def data_outs(command, data, pieces):
    edges = list(itertools.accumulate(pieces, initial=command.data_length))
    return [
        Pdu(
            pdu.DATA_OUT,
            FINAL if end == edges[-1] else 0,
            data[start:end],
            tag=command.tag,
            transfer_tag=NO_TAG,
            data_sn=number,
            offset=start,
        )
        for number, (start, end) in enumerate(itertools.pairwise(edges))
    ]


def no_data(cdb=scsi.TEST_UNIT_READY, **fields):
    return Pdu(pdu.COMMAND, FINAL | pdu.SIMPLE, cdb=cdb, **fields)


def task_request(function, victim=None, immediate=IMMEDIATE, **fields):
    request = Pdu(
        pdu.TASK | immediate, FINAL | function, referenced_tag=NO_TAG, **fields
    )
    if victim:
        request.referenced_tag, request.referenced_cmd_sn = victim.tag, victim.cmd_sn
    return request


def text_request(data, flags=FINAL, immediate=IMMEDIATE, **fields):
    return Pdu(pdu.TEXT | immediate, flags, data, **{"transfer_tag": NO_TAG} | fields)
