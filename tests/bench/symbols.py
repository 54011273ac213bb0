#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Usage: symbols.py KALLSYMS SAMPLES <ADDRESSES

Shares out one row's instructions by the addresses that perf saw.

perf's own report finds a module's file by its name, which ours and the C one share,
and cannot demangle the kernel's Rust symbols. kallsyms says what was really loaded.
"""

import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from demangle import demangle, is_rust
from layout import paragraph, table
from samples import cheapest, read

TOP_SYMBOLS = 30
TOP_OWN_SYMBOLS = 15


class Symbol(NamedTuple):
    module: str
    name: str


USER_SPACE = Symbol("(user space)", "(fio)")


def count_symbols(kallsyms: Path, addresses: Iterable[int]) -> Counter[Symbol]:
    symbols = {0: USER_SPACE}
    for line in kallsyms.read_text().splitlines():
        start, kind, name, *module = line.split()
        if kind in "tTwW":
            owner = module[0].strip("[]") if module else "vmlinux"
            symbols[int(start, 16)] = Symbol(owner, name)
    starts = sorted(symbols)
    return Counter(symbols[starts[bisect_right(starts, at) - 1]] for at in addresses)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sample = cheapest(read(Path(sys.argv[2])))
    hits = count_symbols(Path(sys.argv[1]), (int(line, 16) for line in sys.stdin))
    total = hits.total()
    if not total:
        sys.exit("verbena: perf took no samples")

    def cost(count: int) -> list[str]:
        share = count / total
        return [f"{share:.1%}", f"{share * sample.instructions:,.0f}"]

    def symbol_table(top: list[tuple[Symbol, int]]) -> str:
        lines = [
            [*cost(count), symbol.module, f"`{demangle(symbol.name)}`"]
            for symbol, count in top
        ]
        return table([">share", ">per I/O", "module", "symbol"], lines)

    modules = Counter(symbol.module for symbol in hits.elements())
    ranked = hits.most_common()
    with_rust = {symbol.module for symbol in hits if is_rust(symbol.name)}
    own = [entry for entry in ranked if entry[0].module in with_rust - {"vmlinux"}]
    blocks = [
        f"# Profile of {sample['pairing']}: {sample.row.title}",
        paragraph(
            f"{sample.instructions:,.0f} instructions per I/O, shared out by {total:,} "
            "samples. Code that runs with interrupts off is charged to the function "
            "that turns them on again."
        ),
        table(
            [">share", ">per I/O", "module"],
            [[*cost(count), module] for module, count in modules.most_common()],
        ),
        "## Top symbols",
        symbol_table(ranked[:TOP_SYMBOLS]),
    ]
    if own:
        blocks += ["## Top symbols in our modules", symbol_table(own[:TOP_OWN_SYMBOLS])]
    print("\n\n".join(blocks))


if __name__ == "__main__":
    main()
