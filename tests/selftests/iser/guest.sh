# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of lib.sh.

# iscsi transport|session|connection|host ATTRIBUTE
iscsi() {
	local directory

	for directory in "/sys/class/iscsi_$1"/*; do
		cat "$directory/$2"
	done
}

# session_of DISK ATTRIBUTE...
#
# Prints attributes of the disk's iSCSI session, or else of its connection.
session_of() {
	local name values=() file

	[[ $(realpath "/sys/block/${1##*/}") =~ /session([0-9]+)/ ]]
	for name in "${@:2}"; do
		file=/sys/class/iscsi_session/session${BASH_REMATCH[1]}/$name
		[[ -e $file ]] || file=/sys/class/iscsi_connection/connection${BASH_REMATCH[1]}:0/$name
		values+=("$(<"$file")")
	done
	echo "${values[*]}"
}

log_out_of_all() {
	local sessions=(/sys/class/iscsi_session/*)

	((!${#sessions[@]})) || iscsiadm -m node --logoutall=all
	rm -rf /{etc,var/lib}/iscsi/{ifaces,nodes,send_targets,static}/*
}

remove_targets() {
	lio_reset
	rm -f /tmp/disks/*
}

# put_all DIRECTORY ATTRIBUTE=VALUE...
#
# Without a newline, which LIO would keep in names and secrets.
put_all() {
	local setting

	for setting in "${@:2}"; do
		printf %s "${setting#*=}" >"$1/${setting%%=*}" || die "cannot set $setting in $1"
	done
}

# try_login TRANSPORT IQN ADDRESS:PORT [SETTING=VALUE...]
try_login() {
	local interface=${1/#tcp/default} node setting update=() status=0

	node=(iscsiadm -m node -T "$2" -p "$3" -I "$interface")
	for setting in node.session.initial_login_retry_max=0 node.session.scan=manual "${@:4}"; do
		update+=(-n "${setting%%=*}" -v "${setting#*=}")
	done
	{
		"${node[@]}" -o new
		"${node[@]}" -o update "${update[@]}"
		"${node[@]}" --login || status=$?
		((status)) || "${node[@]}" --logout
		"${node[@]}" -o delete
	} >&2
	echo "$status"
}

# Prints how many requests a disk has completed.
completed() {
	local fields

	read -ra fields <"/sys/block/${1##*/}/stat"
	echo $((fields[0] + fields[4]))
}

# ext4_round_trip DISK
ext4_round_trip() {
	local size

	mkdir -p /tmp/files/deep/er /tmp/mnt
	for size in 1 511 4096 4097 70000 1048577 3000000; do
		head -c "$size" /dev/urandom >"/tmp/files/$size"
	done
	split -b 1500 /tmp/files/70000 /tmp/files/deep/er/

	mkfs.ext4 -q -F "$1"
	mount "$1" /tmp/mnt
	cp -r /tmp/files /tmp/mnt
	umount /tmp/mnt
	blockdev --flushbufs "$1"
	mount "$1" /tmp/mnt
	diff -r /tmp/files /tmp/mnt/files
	umount /tmp/mnt
	e2fsck -fn "$1"
	rm -r /tmp/files /tmp/mnt
}
