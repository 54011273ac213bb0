# SPDX-License-Identifier: GPL-2.0
"""Scenarios for play.py: datagrams, connections and congestion."""

import errno
import socket
import struct
import threading

from expect import equal, has, raises
from sockets import CONG_MONITOR, LONGEST, SOL_RDS

# Around the limits of copying, lending, a fragment and a congestion map.
SIZES = 0, 1, 144, 145, 511, 512, 4095, 4096, 4097, 8192, 8193, 65536, LONGEST
MIXED = 0, 64, 1000, 4096, 9000, 40, 70000, 300
WORDS = struct.pack(f"{LONGEST // 4 + 1000}I", *range(LONGEST // 4 + 1000))


def numbered(number, size):
    """No two are alike, in any four bytes."""
    return WORDS[number % 1000 * 4 :][:size]


def send_all(sock, to, sizes):
    for number, size in enumerate(sizes):
        sock.post(numbered(number, size), to)


def take_all(sock, sizes, pause=lambda number: None):
    for number, size in enumerate(sizes):
        pause(number)
        equal(sock.take().data, numbered(number, size))


def exchange(me, sock, sizes, pause=lambda number: None):
    """Sends and receives at once. The last datagram shows that none came twice."""
    sender = threading.Thread(
        target=send_all, args=(sock, me.to, [*sizes, 17]), daemon=True
    )
    sender.start()
    take_all(sock, [*sizes, 17], pause)
    sender.join()


def refusal(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except OSError as error:
        return error.errno
    return None


def sizes(me):
    sock = me.connected()
    exchange(me, sock, SIZES)
    equal(refusal(sock.post, bytes(LONGEST + 1), me.to), errno.EMSGSIZE)

    me.step()
    sock.post(numbered(1, 10000), me.to)
    data, _, flags, _ = sock.recvmsg(5000)
    equal((data, flags), (numbered(1, 5000), socket.MSG_TRUNC))

    me.step()
    # The peer's kernel answers a datagram to port zero.
    sock.post(b"", (me.peer, 0))
    has(sock.take(), data=b"", sender=(me.peer.partition("%")[0], 0))

    (connection,) = me.connections(sock)
    assert connection.gid.endswith(connection.local), connection
    assert connection.peer_gid.endswith(connection.peer), connection
    assert connection.sends > 0 and connection.receives > 0 and connection.sges > 1
    counters = sock.counters()
    assert counters["copy_to_user"] > LONGEST, counters
    return sock


def services(me):
    """Both guests dial at once, for each type of service."""
    kinds = [me.tos + step for step in (0, 1, 2, 5, 0x2A, 0x8F)]
    socks = [me.socket(5000 + tos, tos=tos) for tos in kinds]
    for tos, sock in zip(kinds, socks):
        send_all(sock, (me.peer, 5000 + tos), MIXED[:5])
    for sock in socks:
        take_all(sock, MIXED[:5])
    found = sorted((one.tos, one.level) for one in me.connections(socks[0]))
    equal(found[-len(kinds) :], [(tos, tos & 0xF) for tos in kinds])
    return socks


def stream(me):
    sock = me.connected()
    exchange(me, sock, [*MIXED * 8, *[32] * 400, LONGEST, LONGEST])
    counters = sock.counters()
    assert counters["ib_ack_sent"] > 0 and counters["ib_ack_received"] > 0, counters
    return sock


def reconnects(me):
    sock = me.connected()
    before = sock.counters()["conn_reset"]

    def pause(number):
        if me.leads and number % 40 == 10:
            me.replace_adapter()

    # Little room keeps both senders busy until the end.
    for option in socket.SO_SNDBUF, socket.SO_RCVBUF:
        sock.setsockopt(socket.SOL_SOCKET, option, 100_000)
    exchange(me, sock, MIXED * 20, pause)
    assert sock.counters()["conn_reset"] >= before + 3
    return sock


def move(me):
    """The addresses go to the other link while datagrams are under way."""
    sock = me.connected()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 100_000)

    def pause(number):
        if number == 10:
            me.step()
            me.run(
                f"ip address delete {me.address}/24 dev eth0",
                f"ip address add {me.address}/24 dev eth1",
            )

    exchange(me, sock, MIXED * 12, pause)
    me.step()
    sock.post(b"moved", me.to)
    equal(sock.take().data, b"moved")
    if me.is_ours:
        me.wait_for(lambda: "rxe1" in me.shown("connections", "device"))
    return sock


def stalled_reader(me):
    sock, slow = me.connected(), me.socket(4001, room=20_000)
    sock.setsockopt(SOL_RDS, CONG_MONITOR, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 80_000)
    for sends in me.turns():
        count = 0
        while sends:
            data, hurry = numbered(count, 2000), socket.MSG_DONTWAIT
            error = refusal(sock.post, data, (me.peer, 4001), flags=hurry)
            if error == errno.ENOBUFS:
                break
            assert error in (None, errno.EAGAIN)
            count += error is None
        count += me.step(count)

        exchange(me, sock, MIXED)
        if sends:
            assert sock.relief() & 1 << 4001 % 64
            sock.post(numbered(count, 2000), (me.peer, 4001))
        else:
            take_all(slow, [2000] * (count + 1))
    return sock, slow


def full_queue(me):
    """With nothing acknowledged, the socket's own limit is what stops a sender."""
    sock = me.connected()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 10_000)
    count = 0
    if me.leads:
        before = sock.counters()["ib_tx_ring_full"]
        me.run("tc qdisc add dev eth0 root netem loss 100%")
        with raises(BlockingIOError):
            while True:
                sock.post(numbered(count, 20), me.to, flags=socket.MSG_DONTWAIT)
                count += 1
        assert count > 400 and sock.counters()["ib_tx_ring_full"] > before
        me.run("tc qdisc delete dev eth0 root")
        sock.post(numbered(count, 20), me.to)
    count += me.step(count)
    if not me.leads:
        take_all(sock, [20] * (count + 1))
    return sock


def lending(me):
    """Unread datagrams outlive the adapter, whether their buffers were lent or copied."""
    sock, other = me.connected(), me.socket(4001)
    send_all(sock, (me.peer, 4001), [3000] * 40)
    exchange(me, sock, [])
    if me.is_ours:
        equal(me.shown("connections", "receives_lent"), ["10"])
        assert int(*me.shown("connections", "queued_bytes")) >= 40 * 3000
    me.step()
    me.run("rdma link delete rxe0")
    take_all(other, [3000] * 40)
    return sock, other


def own_address(me):
    """A connection to this very host has a second one for its other end."""
    first, second = me.socket(), me.socket(4001)
    send_all(first, (me.address, 4001), MIXED)
    take_all(second, MIXED)
    equal(me.shown("connections", "state"), ["established"] * 2 * me.is_ours)
    return first, second
