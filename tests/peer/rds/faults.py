# SPDX-License-Identifier: GPL-2.0
"""The wire as a peer sees it, and peers that break its rules."""

import socket

import kernel
from expect import equal, has, raises
from sockets import LONGEST, SOL_RDS, Socket
from verbs import Rejected, wait_for

from .bench import (
    ACK_REQUIRED,
    CONGESTION_MAP,
    PEER_PORT,
    RETRANSMITTED,
    header,
    private_data,
)

FRAGMENT = bytes(range(256)) * 16
TRANSPORT, TCP = 8, 2
REFERENCES = "/sys/module/rds_rdma/refcnt"


def test_versions(bench):
    for version in (3, 1), (4, 1):
        peer = bench.connect(version)
        expected = private_data(bench.address, bench.address, version, peer.tos)
        equal(peer.link.private_data[:32], expected)
        peer.send(header(1, 2, ACK_REQUIRED) + b"hi")
        equal(bench.socket.take().data, b"hi")
        has(peer.receive()[0], ack=1, size=0, source=0, destination=0)


def test_refusals(bench):
    here, there = bench.address, "192.0.2.99"
    for options, cause in [
        ({"version": (3, 0)}, "unsupported version 3.0"),
        ({"source": there}, f"the private data is from {there} to {here}"),
        ({"destination": there}, f"the private data is from {here} to {there}"),
    ]:
        bench.begin()
        with raises(Rejected):
            bench.connect(**options)
        bench.failed(None, "accept", cause)


def test_connection_limit(bench):
    limit = len(bench.socket.connections())
    with bench.setting("max_connections", limit), raises(Rejected):
        bench.connect()
    bench.failed(None, "accept", f"the limit of {limit} connections is reached")


def test_fragments(bench):
    peer = bench.connect()
    peer.send(header(1, 8200) + FRAGMENT)
    peer.send(header(0, 0, ports=(0, 0)))
    peer.send(header(1, 8200) + FRAGMENT)
    peer.send(header(1, 8200) + b"the end.")
    peer.send(header(1, 5, RETRANSMITTED) + b"again")
    peer.send(header(2, 4, RETRANSMITTED) + b"next")
    equal(
        [bench.socket.take().data for _ in range(2)],
        [FRAGMENT * 2 + b"the end.", b"next"],
    )

    with Socket(bench.address, 4003, tos=peer.tos) as sender:
        sender.post(FRAGMENT + b"!", (bench.address, PEER_PORT))
        for expected in FRAGMENT, b"!":
            found, data = peer.receive()
            has(found, sequence=1, ack=2, size=4097, source=4003, destination=PEER_PORT)
            equal(data, expected)


def test_bad_headers(bench):
    before = bench.socket.counters()["recv_drop_bad_checksum"]
    bench.ends("short message: 47 bytes", header(2, 0)[:47])
    bench.ends("bad checksum", header(2, 0, error=1))
    bench.ends("an acknowledgement of 9, which was not sent", header(2, 0, ack=9))
    equal(bench.socket.counters()["recv_drop_bad_checksum"], before + 1)


def test_bad_lengths(bench):
    bench.ends(
        f"a datagram of {LONGEST + 1} bytes, {LONGEST} allowed",
        header(2, LONGEST + 1) + FRAGMENT,
    )
    bench.ends("a fragment of 3 bytes, 100 expected", header(2, 100) + b"few")
    bench.ends("a fragment of 4 bytes, 2 expected", header(2, 2) + b"many")
    bench.ends(
        "a congestion map of 16384 bytes",
        header(0, 16384, CONGESTION_MAP, ports=(0, 0)) + FRAGMENT,
    )
    bench.ends(
        "a fragment out of sequence: of datagram 3, within 2",
        header(2, 8192) + FRAGMENT,
        header(3, 8192) + FRAGMENT,
    )


def test_ignored_congestion(bench):
    def stalls():
        return bench.socket.counters()["ib_rx_alloc_limit"]

    def queued():
        return max(
            int(kernel.attribute(one, "queued_bytes")) for one in kernel.connections()
        )

    peer, before, count = bench.connect(), stalls(), 0
    with bench.setting("max_queued", "1M"):
        while stalls() == before:
            for _ in range(8):
                count += 1
                peer.send(header(count, 4096) + count.to_bytes(4) + FRAGMENT[4:])
            peer.link.flush()
        assert 1 << 20 <= queued() < (1 << 20) + 16384
        bench.check_bystander()
        for number in range(1, count + 1):
            equal(bench.socket.take().data, number.to_bytes(4) + FRAGMENT[4:])
    wait_for(lambda: not queued(), "the datagrams to be freed")


def test_socket_of_another_transport(bench):
    """rds.ko gives it our datagrams, which must keep the module loaded."""
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as other:
        other.setsockopt(SOL_RDS, TRANSPORT, TCP)
        other.bind((bench.address, 4005))
        before = int(kernel.get(REFERENCES))
        bench.bystander.send(header(0, 4, ports=(PEER_PORT, 4005)) + b"mine")
        equal(other.recv(10, socket.MSG_PEEK), b"mine")
        equal(int(kernel.get(REFERENCES)), before + 1)
        other.recv(10)
        wait_for(lambda: int(kernel.get(REFERENCES)) == before, "the reference to go")
