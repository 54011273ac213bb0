# SPDX-License-Identifier: GPL-2.0
"""Assertions that show their values."""

import contextlib
import reprlib

brief = reprlib.Repr(maxstring=300, maxother=300, maxlist=20, maxtuple=20, maxdict=30)


def equal(actual, expected):
    assert actual == expected, f"{brief.repr(actual)}, expected {brief.repr(expected)}"


def has(thing, **expected):
    equal({name: getattr(thing, name) for name in expected}, expected)


@contextlib.contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"expected {kind}")
