# SPDX-License-Identifier: GPL-2.0
"""Markdown that also reads well in a terminal."""

import textwrap
from collections.abc import Sequence


def paragraph(text: str) -> str:
    return textwrap.fill(text, 88, break_on_hyphens=False)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lays out a table. A column whose title starts with ">" is set flush right."""
    titles = [column.removeprefix(">") for column in columns]
    flush = [column.startswith(">") for column in columns]
    widths = [max(3, *map(len, cells)) for cells in zip(titles, *rows)]
    rule = [
        "-" * (width - 1) + (":" if right else "-")
        for width, right in zip(widths, flush)
    ]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(cells, widths, flush, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [titles, rule, *rows]))
