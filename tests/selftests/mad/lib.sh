# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the tests of verbena_mad, and its benchmark, share. guest.sh has the functions for "call".

guest_library /src/tests/selftests/mad/guest.sh

build_umad() {
	[[ -x $LAB_SCRATCH/umad ]] ||
		gcc -O2 -Wall -Werror -o "$LAB_SCRATCH/umad" /src/tests/peer/mad/umad.c -libumad
}

mad_reset() {
	each_guest call mad_clean
}

LAB_RESET_HOOKS+=(mad_reset)
