# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of ../iser.sh.

# sessions_disks COUNT FIRST-SESSION
#
# Prints the disks of the other sessions, or fails until there are COUNT.
sessions_disks() {
	local path disks=()

	for path in /sys/class/iscsi_session/*/device/target*/*:0/block/*; do
		[[ $path == "$2"/* || ! -b /dev/${path##*/} ]] || disks+=("/dev/${path##*/}")
	done
	((${#disks[@]} == $1)) && printf '%s\n' "${disks[@]}"
}

# sessions_add COUNT
#
# Adds copies of the only session, and prints their disks.
sessions_add() {
	local first=(/sys/class/iscsi_session/*) i

	for ((i = 0; i < $1; i++)); do
		iscsiadm -m session -r "${first[0]##*/session}" -o new >/dev/null
	done
	retry 60 sessions_disks "$1" "${first[0]}"
}
