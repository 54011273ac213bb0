#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage, in a guest: pings.py LOCAL PEER SIZE COUNT TYPE-OF-SERVICE...

Sends that many RDS pings at once on each of those connections, and waits for the answers.
"""

import fcntl
import socket
import sys

SET_TOS, SO_SNDBUFFORCE = 0x89E0, 32


def main(local: str, peer: str, size: str, count: str, *services: str) -> None:
    socks = [socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) for _ in services]
    for sock, service in zip(socks, services, strict=True):
        sock.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 1 << 20)
        sock.bind((local, 0))
        fcntl.ioctl(sock, SET_TOS, bytes([int(service)]))
    for sock in socks:
        for _ in range(int(count)):
            sock.sendto(bytes(int(size)), (peer, 0))
        for _ in range(int(count)):
            sock.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
