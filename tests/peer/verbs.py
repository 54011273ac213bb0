# SPDX-License-Identifier: GPL-2.0
"""Reliable connections through rdma_cm, active and passive, for any protocol.

Every wait has a limit. Nothing runs in the background: receives are posted again, and
a disconnect is noticed, only while the caller is in one of these methods.
"""

import contextlib
import functools
import os
import select
import time
from collections import deque, namedtuple

from pyverbs import cm_enums as cm
from pyverbs import enums as ib
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, MW, MWBindInfo
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR

PATIENCE = 60
SEND_DEPTH = 128
SEND_SPACE = 128 << 10
RECEIVES = 16
RECEIVE_SIZE = 12 << 10
# The work request id of all but receives, which are numbered by their slot.
SENT = RECEIVES
REMOTE_ACCESS = ib.IBV_ACCESS_REMOTE_READ | ib.IBV_ACCESS_REMOTE_WRITE
RETRY_FOR_EVER = 7
RNR_TIMER_10_MS = 20

Remote = namedtuple("Remote", "key address")
Message = namedtuple("Message", "data invalidated")


class Closed(Exception):
    """The connection has ended."""


class Rejected(Exception):
    """The other side has refused the connection."""


class Denied(Exception):
    """The other side's adapter has refused a key, which ends the connection."""


def wait_for(condition, what):
    """Returns the first true result of condition()."""
    deadline, delay = time.monotonic() + PATIENCE, 0.001
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE} s for {what}")
        time.sleep(delay)
        delay = min(delay * 1.5, 0.05)
    return result


@functools.cache
def open_device(name):
    return Context(name=name)


def cm_descriptors():
    paths = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {
        number
        for number, path in paths.items()
        if os.path.exists(path) and os.readlink(path).endswith("/rdma_cm")
    }


class Channel:
    """The events of one connection, and the requests of its listener if it has one.

    pyverbs does not tell whose an event is, so connections cannot share a channel.
    """

    def __init__(self):
        # Nor does it give the descriptor, without which a wait could have no limit.
        before = cm_descriptors()
        self.raw = CMEventChannel()
        (self.descriptor,) = cm_descriptors() - before
        self.listener = None
        self.requests = deque()
        self.events = {}

    def poll(self):
        while select.select([self.descriptor], [], [], 0)[0]:
            event = CMEvent(self.raw)
            kind, private_data = event.event_type, bytes(event.private_data or b"")
            if kind == cm.RDMA_CM_EVENT_CONNECT_REQUEST:
                child = CMID(creator=event, listen_id=self.listener)
                self.requests.append((child, private_data))
            else:
                self.events[kind] = private_data
            event.ack_cm_event()

    def expect(self, kind):
        """Waits for an event, and returns its private data."""
        wait_for(lambda: self.poll() or self.events, f"rdma_cm event {kind}")
        if cm.RDMA_CM_EVENT_REJECTED in self.events:
            raise Rejected
        if kind not in self.events:
            raise Closed(f"rdma_cm events {list(self.events)} in place of {kind}")
        return self.events.pop(kind)


class Buffer:
    """Registered memory. `remote` is what the other side needs to reach it."""

    def __init__(self, domain, data):
        access = ib.IBV_ACCESS_LOCAL_WRITE | ib.IBV_ACCESS_MW_BIND | REMOTE_ACCESS
        self.size = len(data)
        self.region = MR(domain, self.size, access)
        self.region.write(data, self.size)
        self.remote = Remote(self.region.rkey, self.region.buf)

    def read(self, offset=0, size=None):
        return self.region.read(self.size - offset if size is None else size, offset)

    def entry(self, offset, size):
        return SGE(self.region.buf + offset, size, self.region.lkey)


class Connection:
    """One queue pair. `private_data` is the other side's, with the fabric's padding."""

    def __init__(self, identifier, channel):
        self.id, self.channel = identifier, channel
        self.private_data = b""
        self.messages = deque()
        self.unfinished = 0
        self.send_offset = 0
        self.error = None
        self.buffers, self.windows = [], []
        self.reposts = True

        device = open_device(identifier.dev_name)
        self.domain = PD(device)
        self.completions = CQ(device, SEND_DEPTH + RECEIVES)
        sizes = QPCap(max_send_wr=SEND_DEPTH, max_recv_wr=RECEIVES)
        queues = {"scq": self.completions, "rcq": self.completions}
        self.qp = QP(self.domain, QPInitAttr(ib.IBV_QPT_RC, cap=sizes, **queues))
        self.outbox = self.buffer(bytes(SEND_SPACE))
        self.inbox = self.buffer(bytes(RECEIVES * RECEIVE_SIZE))

    @classmethod
    def connect(cls, address, port, private_data=b"", receive=True, **options):
        """Without `receive`, the other side's sends wait for ever."""
        channel = Channel()
        identifier = CMID(creator=channel.raw, port_space=cm.RDMA_PS_TCP)
        identifier.resolve_addr(
            AddrInfo(dst=address, dst_service=str(port), port_space=cm.RDMA_PS_TCP)
        )
        channel.expect(cm.RDMA_CM_EVENT_ADDR_RESOLVED)
        identifier.resolve_route()
        channel.expect(cm.RDMA_CM_EVENT_ROUTE_RESOLVED)

        self = cls(identifier, channel)
        identifier.connect(self._parameters(private_data, **options))
        self.private_data = channel.expect(cm.RDMA_CM_EVENT_CONNECT_RESPONSE)
        self._start(receive)
        identifier.establish()
        return self

    def _parameters(self, private_data, serves=8, issues=0, retries=7):
        """`serves` and `issues` count RDMA Reads. `retries` binds both sides."""
        parameters = ConnParam(
            resources=serves,
            depth=issues,
            retry=retries,
            rnr_retry=RETRY_FOR_EVER,
            qp_num=self.qp.qp_num,
            data_len=len(private_data),
        )
        if private_data:
            parameters.set_private_data(private_data)
        return parameters

    def _start(self, receive):
        for state in ib.IBV_QPS_INIT, ib.IBV_QPS_RTR, ib.IBV_QPS_RTS:
            attributes, mask = self.id.init_qp_attr(state)
            attributes.min_rnr_timer = RNR_TIMER_10_MS
            self.qp.modify(attributes, mask)
        if receive:
            self.post_receives()

    def post_receives(self, slots=range(RECEIVES)):
        for slot in slots:
            entry = self.inbox.entry(slot * RECEIVE_SIZE, RECEIVE_SIZE)
            self.qp.post_recv(RecvWR(wr_id=slot, num_sge=1, sg=[entry]))

    def buffer(self, data):
        """Returns a buffer that stays registered for as long as the connection."""
        self.buffers.append(Buffer(self.domain, data))
        return self.buffers[-1]

    def window(self, buffer):
        """Returns a new key to a buffer, of the only kind that a Send can invalidate."""
        self.windows.append(MW(self.domain, ib.IBV_MW_TYPE_2))
        span = MWBindInfo(
            buffer.region, buffer.remote.address, buffer.size, REMOTE_ACCESS
        )
        request = SendWR(wr_id=SENT, opcode=ib.IBV_WR_BIND_MW)
        request.set_bind_wr(self.windows[-1], span)
        self._post(request)
        return buffer.remote._replace(key=request.rkey)

    def poll(self):
        """Takes in what has happened. Returns whether the connection has ended."""
        # Events first, so that no message sent before a disconnect is missed.
        self.channel.poll()
        for completion in self.completions.poll(SEND_DEPTH + RECEIVES)[1]:
            slot = completion.wr_id
            if completion.status != ib.IBV_WC_SUCCESS:
                self.error = self.error or completion.status
            elif slot == SENT:
                self.unfinished -= 1
            else:
                data = self.inbox.read(slot * RECEIVE_SIZE, completion.byte_len)
                # An invalidated key shares this field. rxe flags it with the wrong bit.
                self.messages.append(Message(data, completion.imm_data or None))
                if self.reposts:
                    self.post_receives([slot])
        return self.error is not None or self._disconnected()

    def _disconnected(self):
        return cm.RDMA_CM_EVENT_DISCONNECTED in self.channel.events

    def _wait(self, condition, what):
        wait_for(lambda: self.poll() or condition(), what)
        if not condition():
            if self.error == ib.IBV_WC_REM_ACCESS_ERR:
                raise Denied
            raise Closed(f"waiting for {what}; completion status {self.error}")

    def _post(self, request):
        if self.unfinished == SEND_DEPTH:
            self.flush()
        self.qp.post_send(request)
        self.unfinished += 1

    def flush(self):
        """Waits until the other side's adapter has taken all that was posted."""
        self._wait(lambda: not self.unfinished, "send completions")

    def send(self, data, invalidate=None):
        """Posts a message, and does not wait for it."""
        if self.send_offset + len(data) > SEND_SPACE:
            self.flush()
            self.send_offset = 0
        self.outbox.region.write(data, len(data), self.send_offset)
        request = SendWR(
            wr_id=SENT,
            opcode=ib.IBV_WR_SEND if invalidate is None else ib.IBV_WR_SEND_WITH_INV,
            # The key shares this field.
            imm_data=invalidate or 0,
            num_sge=1,
            sg=[self.outbox.entry(self.send_offset, len(data))],
        )
        self.send_offset += len(data)
        self._post(request)

    def peek(self):
        self._wait(lambda: self.messages, "a message")
        return self.messages[0]

    def receive(self):
        self.peek()
        return self.messages.popleft()

    def _transfer(self, opcode, data, remote):
        local = self.buffer(data)
        entries = [local.entry(0, local.size)]
        request = SendWR(wr_id=SENT, opcode=opcode, num_sge=1, sg=entries)
        request.set_wr_rdma(*remote)
        self._post(request)
        self.flush()
        return local.read()

    def read(self, remote, size):
        return self._transfer(ib.IBV_WR_RDMA_READ, bytes(size), remote)

    def write(self, remote, data):
        self._transfer(ib.IBV_WR_RDMA_WRITE, data, remote)

    def vanish(self):
        """Stops answering packets, and tells nobody."""
        self.qp.modify(QPAttr(qp_state=ib.IBV_QPS_ERR), ib.IBV_QP_STATE)

    def wait_until_disconnected(self):
        """Waits for the other side to disconnect, and returns the unread messages."""
        wait_for(lambda: self.poll() and self._disconnected(), "a disconnect")
        self.close()
        return list(self.messages)

    def close(self):
        """Disconnects, whatever is in flight."""
        if self.id is not None:
            for part in *self.windows, self.qp, self.id, self.domain, self.completions:
                part.close()
            self.id = None
            self.channel.events.clear()


class Listener:
    """Takes one connection at a time: accepting another closes the last."""

    def __init__(self, address, port):
        self.channel = Channel()
        self.id = CMID(creator=self.channel.raw, port_space=cm.RDMA_PS_TCP)
        self.channel.listener = self.id
        self.connection = None
        place = {"src": address, "src_service": str(port), "flags": cm.RAI_PASSIVE}
        self.id.bind_addr(AddrInfo(port_space=cm.RDMA_PS_TCP, **place))
        self.id.listen()

    def _next_request(self):
        if self.connection:
            self.connection.close()
        requests = self.channel.requests
        wait_for(lambda: self.channel.poll() or requests, "a connection request")
        return requests.popleft()

    def accept(self, private_data=b"", serves=0, issues=1):
        identifier, offered = self._next_request()
        new = self.connection = Connection(identifier, self.channel)
        new.private_data = offered
        new._start(receive=True)
        identifier.accept(new._parameters(private_data, serves, issues))
        self.channel.expect(cm.RDMA_CM_EVENT_ESTABLISHED)
        return new

    def reject(self):
        with contextlib.closing(self._next_request()[0]) as identifier:
            identifier.reject()

    def close(self):
        if self.connection:
            self.connection.close()
        for identifier, _ in self.channel.requests:
            identifier.close()
        self.id.close()
