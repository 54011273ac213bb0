# SPDX-License-Identifier: GPL-2.0
"""The few SCSI commands and sense codes that the scenarios use."""

import struct

BLOCK = 512
GOOD, CHECK_CONDITION = 0, 2
INQUIRY, READ_CAPACITY, READ_10, WRITE_10 = 0x12, 0x25, 0x28, 0x2A
TEST_UNIT_READY = bytes(6)

# Sense key, additional sense code and qualifier.
INVALID_OPCODE = (5, 0x20, 0)
OUT_OF_RANGE = (5, 0x21, 0)
INVALID_FIELD = (5, 0x24, 0)
NO_SUCH_LUN = (5, 0x25, 0)
WAS_RESET = (6, 0x29, 3)


def inquiry(size):
    return struct.pack(">B2xHx", INQUIRY, size)


def read(block, size):
    return struct.pack(">BxIxHx", READ_10, block, size // BLOCK)


def write(block, size):
    return bytes([WRITE_10]) + read(block, size)[1:]


def write_same_32(block, count):
    return struct.pack(">B6xBH2xQ8xI", 0x7F, 24, 0x0D, block, count)


def encode_sense(key, code, qualifier):
    return struct.pack(">HBxB4xB4xBB4x", 18, 0x70, key, 10, code, qualifier)


def sense(response):
    """Reads the fixed-format sense data of a CHECK CONDITION."""
    length, data = int.from_bytes(response.data[:2]), response.data[2:]
    assert response.status == CHECK_CONDITION, response
    assert length == len(data) and data[0] & 0x7F == 0x70, response
    return data[2] & 0xF, data[12], data[13]
