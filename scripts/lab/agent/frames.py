# SPDX-License-Identifier: GPL-2.0
"""The frames that carry commands: request.py <-> relay.py <-> agent.py.

Each command has a channel of its own, so many share one virtio serial port.
"""

import struct

# To the guest. RUN carries the arguments, separated by NULs; INPUT comes before it.
INPUT, RUN, CANCEL = 1, 2, 3
# From the guest. EXIT carries one byte, the status.
READY, STDOUT, STDERR, EXIT = 4, 5, 6, 7

CHUNK = 1 << 16
_HEADER = struct.Struct("<IBI")


def encode(channel: int, kind: int, payload: bytes = b"") -> bytes:
    """Return one frame."""
    return _HEADER.pack(channel, kind, len(payload)) + payload


class Decoder:
    """Cuts a byte stream into frames."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, int, bytes]]:
        """Return (channel, kind, payload) for each frame that data completes."""
        self._pending += data
        complete = []
        while len(self._pending) >= _HEADER.size:
            channel, kind, length = _HEADER.unpack_from(self._pending)
            end = _HEADER.size + length
            if len(self._pending) < end:
                break
            complete.append((channel, kind, bytes(self._pending[_HEADER.size : end])))
            del self._pending[:end]
        return complete
