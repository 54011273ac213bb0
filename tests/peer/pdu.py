# SPDX-License-Identifier: GPL-2.0
"""iSER messages (RFC 7145) and the iSCSI PDUs in them (RFC 7143)."""

import struct

from verbs import Remote

NOP_OUT, COMMAND, TASK, LOGIN, TEXT, DATA_OUT, LOGOUT = range(7)
NOP_IN, STATUS, TASK_REPLY, LOGIN_REPLY, TEXT_REPLY = range(0x20, 0x25)
DATA_IN, LOGOUT_REPLY = 0x25, 0x26
SNACK, R2T, ASYNC, REJECT = 0x10, 0x31, 0x32, 0x3F
IMMEDIATE = 0x40

FINAL, CONTINUE = 0x80, 0x40
READ, WRITE, SIMPLE = 0x40, 0x20, 0x01
OVERFLOW, UNDERFLOW = 0x04, 0x02
SECURITY, OPERATIONAL, FULL_FEATURE = 0, 1, 3
ABORT_TASK, ABORT_TASK_SET, LUN_RESET = 1, 2, 5
CLOSE_SESSION, CLOSE_CONNECTION, REMOVE_FOR_RECOVERY = range(3)
NO_TAG = 0xFFFFFFFF

# Private data. Each peer refuses zero-based addresses.
LINUX = b"\x80\0\0\0"
LINUX_NO_INVALIDATE = b"\xc0\0\0\0"
ILLUMOS = b"\0\0\0\xc0"

ISER_HEADER = struct.Struct(">B3xIQIQ")
CONTROL, HELLO, HELLO_REPLY = 0x10, 0x20, 0x30
WRITE_VALID, READ_VALID, HELLO_REJECTED = 0x08, 0x04, 0x01
BHS = 48
HEADERS = ISER_HEADER.size + BHS


def field(offset, size=4):
    place = slice(offset, offset + size)

    def store(pdu, value):
        pdu.bhs[place] = (value % (1 << 8 * size)).to_bytes(size)

    return property(lambda pdu: int.from_bytes(pdu.bhs[place]), store)


class Pdu:
    """A PDU, with the buffers that its iSER header names and the key that it revoked."""

    __slots__ = "bhs", "ahs", "data", "read", "write", "invalidated"

    flags = field(1, 1)
    response = reason = field(2, 1)
    status = field(3, 1)
    ahs_words = field(4, 1)
    data_length = field(5, 3)
    isid = field(8, 6)
    lun = field(8, 2)
    tsih = field(14, 2)
    tag = field(16)
    transfer_tag = expected_length = referenced_tag = field(20)
    cid = field(20, 2)
    cmd_sn = stat_sn = field(24)
    exp_stat_sn = exp_cmd_sn = field(28)
    max_cmd_sn = referenced_cmd_sn = field(32)
    login_status = field(36, 2)
    data_sn = field(36)
    offset = field(40)
    residual = desired_length = field(44)

    def __init__(self, opcode, flags=FINAL, data=b"", cdb=b"", **fields):
        self.bhs = bytearray([opcode, flags]).ljust(32, b"\0") + cdb[:16].ljust(
            16, b"\0"
        )
        self.ahs = b""
        if rest := cdb[16:]:
            self.ahs = padded(struct.pack(">HBx", len(rest) + 1, 1) + rest)
        self.data = data
        self.ahs_words, self.data_length = len(self.ahs) // 4, len(data)
        self.read = self.write = self.invalidated = None
        for name, value in fields.items():
            setattr(self, name, value)

    def __repr__(self):
        return f"Pdu({self.bhs.hex(' ', 4)}, {self.data[:64]})"

    @property
    def opcode(self):
        return self.bhs[0] & 0x3F

    @property
    def is_immediate(self):
        return bool(self.bhs[0] & IMMEDIATE)

    @property
    def cdb(self):
        return bytes(self.bhs[32:])

    def encode(self):
        first = CONTROL | bool(self.write) * WRITE_VALID | bool(self.read) * READ_VALID
        header = ISER_HEADER.pack(first, *self.write or (0, 0), *self.read or (0, 0))
        return header + self.bhs + self.ahs + padded(self.data)

    @classmethod
    def decode(cls, message):
        raw = message.data
        first, *buffers = ISER_HEADER.unpack_from(raw)
        assert first & 0xF0 == CONTROL, f"not a PDU: {raw.hex()}"
        pdu = cls(0, bhs=bytearray(raw[ISER_HEADER.size : HEADERS]))
        start = HEADERS + 4 * pdu.ahs_words
        pdu.ahs, pdu.data = raw[HEADERS:start], raw[start : start + pdu.data_length]
        assert len(pdu.data) == pdu.data_length, f"too short: {pdu}"
        assert raw[start:] in (pdu.data, padded(pdu.data)), f"bad padding: {pdu}"
        pdu.write = Remote(*buffers[:2]) if first & WRITE_VALID else None
        pdu.read = Remote(*buffers[2:]) if first & READ_VALID else None
        pdu.invalidated = message.invalidated
        return pdu


def padded(data):
    return data + bytes(-len(data) % 4)


def hello(newest, oldest, read_depth, size=28, first=HELLO):
    return struct.pack(">BBH", first, newest << 4 | oldest, read_depth).ljust(
        size, b"\0"
    )


def hello_reply(version, read_depth, size=28, rejected=False):
    return hello(10, version, read_depth, size, HELLO_REPLY | rejected * HELLO_REJECTED)


def login_flags(stage, next_stage=None):
    return stage << 2 | (0 if next_stage is None else FINAL | next_stage)


def encode_text(keys):
    return "".join(f"{key}={value}\0" for key, value in keys.items()).encode()


def decode_text(data):
    """Returns a list of pairs, as a key may repeat."""
    return [tuple(pair.split("=", 1)) for pair in data.decode().split("\0") if pair]
