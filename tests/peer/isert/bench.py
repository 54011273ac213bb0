# SPDX-License-Identifier: GPL-2.0
"""What every scenario against ib_isert is given.

LUN 0 is a file, and LUN 1 is a RAM disk that neither stores nor returns anything.
"""

import contextlib
import os
import random
import re

import kernel
import pdu
import scsi
from expect import equal
from initiator import NAME, Initiator, Session, no_data
from verbs import wait_for

PORT = 3260
ISCSI = "/sys/kernel/config/target/iscsi"
NULL_LUN = 1
# The default initiator's ACL has only LUN 0, as LIO would announce a second with a unit
# attention, and allows 60 s for Data-Outs. This one has no ACL: all LUNs, and 3 s.
STRANGER = f"{NAME}-stranger"
BYSTANDER_BLOCK = 60000


def module_users():
    """Each of LIO's portals and connections is one."""
    return int(kernel.get("/sys/module/ib_isert/refcnt"))


class Bench(kernel.Witness):
    def __init__(self, address, target, backing):
        super().__init__("isert")
        self.address, self.target, self.backing = address, target, backing
        self.users = module_users()
        self.initiators = []
        self.bystander = None
        equal(kernel.connections(), [])

    def connect(self, private_data=pdu.LINUX_NO_INVALIDATE, session=None, **options):
        """Returns an initiator, with its `sysfs` number and its `peer` as shown there."""
        session = session or Session(self.target)
        new = Initiator(self.address, PORT, session, private_data, **options)
        new.sysfs = kernel.connections()[-1]
        new.peer = kernel.attribute(new.sysfs, "peer")
        assert re.fullmatch(rf"{self.address}:\d+", new.peer), new.peer
        assert new.peer != f"{self.address}:{PORT}"
        wait_for(
            lambda: kernel.attribute(new.sysfs, "state") == "negotiating",
            "the target to see the connection established",
        )
        self.initiators.append(new)
        return new

    def login(self, **keys):
        return self.connect().login(**keys)

    def login_stranger(self):
        stranger = self.connect(session=Session(self.target, STRANGER)).login()
        # Takes the unit attention, if this is the first time.
        stranger.exchange(no_data(lun=NULL_LUN))
        return stranger

    def stored(self, block, size):
        with open(self.backing, "rb") as file:
            return os.pread(file.fileno(), size, block * scsi.BLOCK)

    def round_trip(self, initiator, size=4096, block=0, **how):
        data = random.randbytes(size)
        initiator.write(block, data, **how)
        equal(self.stored(block, size), data)
        equal(initiator.read(block, size), data)

    def dropped(self, initiator, stage, cause):
        """Checks that the target ends a connection, with no further message, and why."""
        equal(initiator.link.wait_until_disconnected(), [])
        self.failed(initiator.peer, stage, cause)

    def hang_up(self, initiator, stage="transfer"):
        initiator.link.flush()
        initiator.link.close()
        self.failed(initiator.peer, stage, kernel.DISCONNECTED)

    @contextlib.contextmanager
    def beside_a_session(self):
        """What happens within must leave nothing behind, nor harm another session."""
        self.bystander = self.bystander or self.login()
        self.begin()
        yield
        self.round_trip(self.bystander, block=BYSTANDER_BLOCK)
        self.settle(self.bystander)

    def settle(self, *initiators):
        """Waits until all other connections are gone, from LIO too, with no failure."""
        remaining = [initiator.sysfs for initiator in initiators]
        wait_for(lambda: kernel.connections() == remaining, "connections to go")
        users = self.users + len(remaining)
        wait_for(lambda: module_users() == users, "LIO to free its connections")
        self.no_failure()

    def finish(self):
        for initiator in self.initiators:
            if initiator.link.id:
                initiator.leave()
        self.settle()
        info = f"{ISCSI}/{self.target}/tpgt_1/acls/{NAME}/info"
        wait_for(lambda: kernel.get(info).startswith("No active"), "sessions to end")
