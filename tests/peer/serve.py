# SPDX-License-Identifier: GPL-2.0
"""Usage, in a guest: serve.py SOCKET [ARGUMENT...]

Goes into the background, and runs a scenario for each line "PACKAGE.MODULE NAME" that
comes on the Unix socket. An empty line ends it. Python starts too slowly under emulation
for a process of its own to do each.

A scenario is the module's function test_NAME. It is given PACKAGE.bench.Bench(ARGUMENT...),
and runs in a child, so that it inherits nothing from the last. The answer is its output,
which ends in "passed" if it did.
"""

import importlib
import os
import socket
import sys
import traceback

from pyverbs.device import get_device_list

from kernel import Witness


def run(module, name, arguments):
    bench = sys.modules[f"{module.__package__}.bench"].Bench(*arguments)
    getattr(module, f"test_{name}")(bench)
    bench.finish()


def answer(client, module, name, arguments):
    module = importlib.import_module(module)
    importlib.import_module(f"{module.__package__}.bench")
    Witness.log.update()
    if os.fork():
        os.wait()
        return
    for output in sys.stdout, sys.stderr:
        os.dup2(client.fileno(), output.fileno())
    try:
        Witness.log.skip_to_end()
        run(module, name, arguments)
        print("passed")
    except Exception:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        # Stuck I/O would keep the process, and so the socket, from closing.
        client.shutdown(socket.SHUT_WR)
        os._exit(0)


def main(path, *arguments):
    # Loads the verbs providers, once for all children.
    get_device_list()
    door = socket.create_server(path, family=socket.AF_UNIX)
    if os.fork():
        os._exit(0)
    os.setsid()
    while True:
        with door.accept()[0] as client:
            request = client.recv(256).decode().split()
            if not request:
                return os.unlink(path)
            answer(client, *request, arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
