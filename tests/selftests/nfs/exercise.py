# SPDX-License-Identifier: GPL-2.0
"""Usage: exercise.py MOUNT CHECK[:NUMBER]...

Each check is a function here. It works on the mount, and compares what it reads back.
"""

import ctypes
import mmap
import os
import struct
import sys

# No call or reply has more than this around its data.
HEADERS = 320
NOISE = os.urandom(2 << 20)


def transfer(sizes):
    """Writes and reads each size as one call, from a place that is not aligned."""
    file = os.open("sizes", os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_DIRECT)
    memory = memoryview(mmap.mmap(-1, len(NOISE)))
    for size in sizes:
        start = size % 4093
        data, buffer = NOISE[start : start + size], memory[start : start + size]
        buffer[:] = data
        assert os.pwrite(file, buffer, 0) == size, size
        buffer[:] = bytes(size)
        assert os.preadv(file, [buffer], 0) == size and buffer == data, size
    # The reply to this is shorter than its chunk.
    assert os.preadv(file, [memory], size - 3) == 3 and memory[:3] == data[-3:]
    os.close(file)


def near(threshold):
    """Every size for which a call or a reply is about as long as an inline threshold."""
    transfer(range(threshold - HEADERS, threshold + 5))


def padding():
    bases = 4, 1024, 4096, 8192, 65536
    transfer([base + extra for base in bases for extra in (-3, -2, -1, 0, 1)])
    transfer([(1 << 20) - 1, 1 << 20])


def directory():
    assert sorted(map(int, os.listdir("directory"))) == list(range(1, 301))


def links():
    for size in 1, 1021, 1022, 1023, 1024, 3001:
        os.symlink("x" * size, f"link-{size}")
    forget()
    for size in 1, 1021, 1022, 1023, 1024, 3001:
        assert os.readlink(f"link-{size}") == "x" * size
        os.unlink(f"link-{size}")


def forget():
    with open("/proc/sys/vm/drop_caches", "w") as file:
        file.write("3")


def attribute(name, value):
    open("attributed", "w").close()
    os.setxattr("attributed", name, value)
    forget()
    # os.getxattr() would first try a buffer that is too small, which over RDMA is an I/O error.
    room = ctypes.create_string_buffer(1 << 16)
    size = ctypes.CDLL(None).getxattr(b"attributed", name.encode(), room, len(room))
    assert size == len(value) and room.raw[:size] == value, (size, len(value))


def attributes():
    """NFS 4.2 sends these as long calls and replies."""
    for size in 1, 8001, 8193, 60_002:
        attribute("user.value", NOISE[:size])


def long_calls(count):
    open("attributed", "w").close()
    for start in range(count):
        os.setxattr("attributed", "user.value", NOISE[start : start + 20_000])


def acl():
    """NFS 3 leaves the pages for this reply to the transport."""
    nobody = 0xFFFFFFFF
    entries = [(1, 6, nobody), *((2, 4, user) for user in range(320))]
    entries += [(4, 4, nobody), (16, 4, nobody), (32, 4, nobody)]
    packed = b"".join(struct.pack("<HHI", *entry) for entry in entries)
    attribute("system.posix_acl_access", struct.pack("<I", 2) + packed)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    for check in sys.argv[2:]:
        name, *numbers = check.split(":")
        globals()[name](*map(int, numbers))
