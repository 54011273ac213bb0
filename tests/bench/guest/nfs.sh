# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of ../nfs.sh.

# inline_set [BYTES]
inline_set() {
	local name

	for name in ${1:+rdma_max_inline_read rdma_max_inline_write svc_rdma/max_req_size}; do
		put "/proc/sys/sunrpc/$name" "$1"
	done
}

# export_fill DIRECTORY
#
# Makes a file for fio, and a directory for files.py.
export_fill() {
	dd if=/dev/zero of="$1/file" bs=1M count=16 status=none
	mkdir "$1/directory"
	seq -f "$1/directory/entry-%020.0f" 1000 | xargs touch
}
