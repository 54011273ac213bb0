# SPDX-License-Identifier: GPL-2.0
"""Readable names for the kernel's Rust symbols."""

import subprocess


def is_rust(symbol: str) -> bool:
    return symbol.startswith("_R")


def demangle(symbol: str) -> str:
    if not is_rust(symbol):
        return symbol
    return subprocess.check_output(["llvm-cxxfilt", symbol], text=True).strip()
