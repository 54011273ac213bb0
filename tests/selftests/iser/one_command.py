# SPDX-License-Identifier: GPL-2.0
"""Usage: one_command.py URL BYTES

Writes random data with one command, through libiscsi, and reads it back with another.
Prints its MD5 sum.
"""

import ctypes
import hashlib
import os
import sys
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p

SECTOR = 512
NORMAL_SESSION = 2
# wrprotect or rdprotect, DPO, FUA, FUA_NV and the group number
NO_FLAGS = (0,) * 5


class Url(ctypes.Structure):
    """The start of struct iscsi_url."""

    _fields_ = [("portal", c_char * 256), ("target", c_char * 256)]


class Task(ctypes.Structure):
    """The start of struct scsi_task."""

    _fields_ = [("status", c_int)]


class Iovec(ctypes.Structure):
    _fields_ = [("base", c_void_p), ("length", c_size_t)]


def main(address, size):
    library = ctypes.CDLL("libiscsi.so.7")
    library.iscsi_create_context.restype = c_void_p
    library.iscsi_get_error.restype = c_char_p
    library.iscsi_parse_full_url.restype = POINTER(Url)
    library.iscsi_write16_sync.restype = POINTER(Task)
    library.iscsi_read16_iov_sync.restype = POINTER(Task)
    iscsi = c_void_p(library.iscsi_create_context(b"iqn.2025-01.org.example:one"))

    def require(success, what):
        if not success:
            sys.exit(f"cannot {what}: {library.iscsi_get_error(iscsi).decode()}")

    url = library.iscsi_parse_full_url(iscsi, address.encode())
    require(url, "parse the URL")
    library.iscsi_set_targetname(iscsi, url[0].target)
    library.iscsi_set_session_type(iscsi, NORMAL_SESSION)
    require(not library.iscsi_full_connect_sync(iscsi, url[0].portal, 0), "log in")

    data, start = os.urandom(size), c_uint64(0)
    task = library.iscsi_write16_sync(iscsi, 0, start, data, size, SECTOR, *NO_FLAGS)
    require(task and not task[0].status, "write")

    copy = ctypes.create_string_buffer(size)
    vector = ctypes.byref(Iovec(ctypes.addressof(copy), size))
    task = library.iscsi_read16_iov_sync(
        iscsi, 0, start, size, SECTOR, *NO_FLAGS, vector, 1
    )
    require(task and not task[0].status, "read")
    require(copy.raw == data, "read back the same data")
    require(not library.iscsi_logout_sync(iscsi), "log out")
    print(hashlib.md5(data).hexdigest())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
