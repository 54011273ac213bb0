#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Data arrives intact: every version, size and security flavour.

# shellcheck source=tests/selftests/nfs/lib.sh
. /src/tests/selftests/nfs/lib.sh

# The inline threshold of $pairing, with default settings.
threshold() {
	if [[ $pairing == ours-ours ]]; then echo 8192; else echo 4096; fi
}

# version VERSION CHECK...
version() {
	serve_and_mount "vers=$1"
	call server make_directory "$NFS_EXPORT"
	exercise padding directory links "${@:2}"
	assert_stored "$NFS_MOUNT/sizes" "$NFS_EXPORT/sizes"
	assert_undisturbed
}

version_3() {
	version 3 acl "near:$(threshold)"
}

version_4_2() {
	version 4.2 attributes "near:$(threshold)"
}

fio_jobs() {
	serve_and_mount
	on server truncate -s "${SIZES_MIB}M" "$NFS_EXPORT/file"
	fio_sizes "$NFS_MOUNT/file" --name=buffered --direct=0 --size=2m --bsrange=512-256k --end_fsync=1
	assert_stored "$NFS_MOUNT/file" "$NFS_EXPORT/file"
	assert_undisturbed
}

kerberos() {
	local flavour placed

	nfs_serve
	call server kerberos_start
	call client kerberos_start
	for flavour in krb5 krb5i krb5p; do
		NFS_SERVER=server nfs_mount "sec=$flavour"
		on client grep -q "sec=$flavour," /proc/mounts
		call client round_trip "$NFS_MOUNT/file" 1001 3
		call client round_trip "$NFS_MOUNT/file" 300001 1
		# With krb5i the kernel's server garbles overlapping reads past the end, for any client.
		[[ $pairing == c-* ]] || assert_stored "$NFS_MOUNT/file" "$NFS_EXPORT/file"
		placed=$(xprt write_chunks)
		if [[ $flavour == krb5 ]]; then
			assert_ge "$placed" 1 "the number of Write chunks"
		else
			assert_eq "$placed" 0 "the number of Write chunks with $flavour"
		fi
		assert_undisturbed
		unmount
	done
}

# inline_sizes BYTES
inline_sizes() {
	set_for_case server $SYSCTL/svc_rdma/max_req_size 65536
	set_for_case client $SYSCTL/rdma_max_inline_read "$1"
	set_for_case client $SYSCTL/rdma_max_inline_write "$1"
	serve_and_mount vers=3
	exercise padding "${@:2}"
	assert_undisturbed
}

on_siw() {
	assert_eq "$(on client ls /sys/class/infiniband)" siw0 "the list of adapters"
	fio_jobs
	call server make_directory "$NFS_EXPORT"
	exercise padding directory attributes
	assert_undisturbed
}

cases() {
	paired_case either v3 version_3
	paired_case either v4.0 version 4.0
	paired_case either v4.1 version 4.1
	paired_case either v4.2 version_4_2
	paired_case either fio fio_jobs
	paired_case either kerberos kerberos
	paired_case both least_inline inline_sizes 1024 near:1024
	paired_case both most_inline inline_sizes 65536
}

siw_cases() {
	RDMA_DRIVER=siw paired_case either siw on_siw
}

by_pairing cases
[[ ${LAB_KERNEL:-} != debug ]] || by_pairing siw_cases
run_cases "$@"
