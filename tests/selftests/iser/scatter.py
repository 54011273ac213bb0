# SPDX-License-Identifier: GPL-2.0
"""Usage: scatter.py DISK

Moves data between a disk and awkward lists of buffers, by direct I/O. Each list is
checked against one plain buffer, so that a mistake made both ways does not cancel out.
"""

import mmap
import os
import sys

PAGE = mmap.PAGESIZE
FILLER = b"\xa5"

# Each segment is an offset into a fresh page, and a length.
LAYOUTS = {
    "a sector across two pages": [(PAGE - 4, 512)],
    "immediate data from three pages": [(2052, 8192)],
    "just over the immediate data": [(4, 8192 + 512)],
    "a long buffer off the page": [(516, 300 * 1024)],
    "a full request off the page": [(512, 512 * 1024)],
    "a tail, pages and a head": [(PAGE - 512, 512), *[(0, PAGE)] * 30, (0, 512)],
    "many pages": [(0, PAGE)] * 300,
    "many sectors with gaps": [(512 * (n % 8), 512) for n in range(100)],
    "ragged": [(36 * n, 512 * (1 + n * 7 % 23)) for n in range(40)],
}


def scatter(layout):
    """Returns an arena of filler, and the layout's segments in it."""
    spans, end = [], 0
    for offset, length in layout:
        start = (end // PAGE + 2) * PAGE + offset
        end = start + length
        spans.append(slice(start, end))
    arena = mmap.mmap(-1, end + PAGE)
    arena.write(FILLER * len(arena))
    return arena, [memoryview(arena)[span] for span in spans]


def check(disk, offset, layout):
    """Returns what went wrong, if anything."""
    arena, segments = scatter(layout)
    size = sum(map(len, segments))
    plain = mmap.mmap(-1, size)

    for segment in segments:
        segment[:] = os.urandom(len(segment))
    os.pwritev(disk, segments, offset)
    os.preadv(disk, [plain], offset)
    if plain[:] != b"".join(segments):
        return "wrong data was written"

    plain[:] = os.urandom(size)
    os.pwrite(disk, plain, offset)
    os.preadv(disk, segments, offset)
    if plain[:] != b"".join(segments):
        return "wrong data was read"

    for segment in segments:
        segment[:] = FILLER * len(segment)
    if arena[:] != FILLER * len(arena):
        return "the read changed memory outside its buffers"
    return None


def main(path):
    disk = os.open(path, os.O_RDWR | os.O_DIRECT)
    for number, (name, layout) in enumerate(LAYOUTS.items()):
        if fault := check(disk, 512 * number, layout):
            sys.exit(f"scatter: {name}: {fault}")


if __name__ == "__main__":
    main(*sys.argv[1:])
