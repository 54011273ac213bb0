# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Choosing between our module and the kernel's own of the same name. Ours are those
# that /out/FLAVOUR/modules held when the run first booted.
#
# use_module GUEST NAME ours|c [PARAMETER=VALUE...]
#	Unloads NAME, loads the wanted one with modprobe, and proves which is loaded.
# select_module GUEST NAME ours|c [PARAMETER=VALUE...]
#	Only unloads NAME, and makes the wanted one what autoloading or modprobe will
#	get. use_module does that too. With no selection they get ours, if built.
# assert_module GUEST NAME ours|c
#	The proof: ours uses verbena_core and is out of tree, and C is neither.
# unload_module GUEST NAME
#	Unloads NAME if loaded, and verbena_core if nothing else uses it.
# pairings PAIRING...
#	Prints its arguments, or else $VERBENA_PAIRINGS if set (a list with commas or
#	spaces). A pairing is SERVER-CLIENT: ours-c is our target with the C initiator.

use_module() {
	call "$1" kmod_use "${@:2}"
}

select_module() {
	call "$1" kmod_select "${@:2}"
}

assert_module() {
	call "$1" kmod_assert "${@:2}"
}

unload_module() {
	call "$1" kmod_unload "$2"
}

pairings() {
	local list=${VERBENA_PAIRINGS:-$*}

	echo "${list//,/ }"
}
