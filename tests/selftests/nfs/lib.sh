# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the NFS tests with real programs source. It includes ../lib/pairing.sh.
#
# serve_and_mount [OPTION...]
#	nfs_serve, and then nfs_mount.
# unmount
# exercise CHECK...
#	Runs those functions of exercise.py on the mount.
# check_transfer [BLOCK-SIZE [COUNT]]
#	Writes a file with direct I/O. The client and the server must both have it.
# xprt FIELD...
#	Prints those fields of each "xprt:" line in mountstats, by the names in guest.sh.
# assert_undisturbed
#	No connection has failed, and the mount has made only one.

# shellcheck source=tests/selftests/lib/pairing.sh
. /src/tests/selftests/lib/pairing.sh

guest_library /src/tests/selftests/nfs/guest.sh

# shellcheck disable=SC2034
declare -A MODULE=([server]=rpcrdma [client]=rpcrdma)
# shellcheck disable=SC2034
SYSCTL=/proc/sys/sunrpc

end_sessions() {
	nfs_teardown
}

# shellcheck disable=SC2120
serve_and_mount() {
	nfs_serve
	nfs_mount "$@"
}

unmount() {
	call client nfs_unmount_all
}

exercise() {
	on client python3 -S /src/tests/selftests/nfs/exercise.py "$NFS_MOUNT" "$@"
}

# shellcheck disable=SC2120
check_transfer() {
	call client round_trip "$NFS_MOUNT/file" "$@"
	assert_stored "$NFS_MOUNT/file" "$NFS_EXPORT/file"
}

xprt() {
	call client xprt_fields "$@"
}

assert_undisturbed() {
	assert_no_failure
	assert_eq "$(xprt connects bad_xids bad_replies)" "1 0 0" "connects, stray replies and bad ones"
}
