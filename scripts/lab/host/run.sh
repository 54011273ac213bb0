# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The run directory. The first script to source lab.sh owns a new one, and its
# child processes share it. The guests end when that script does, however it ends,
# and a later run removes the directory.
#
# LAB_RUN	The directory. A guest's console is in $LAB_RUN/GUEST/console.log.
# LAB_SCRATCH	A directory that the host side and both guests can write, under
#		this same name.
# host_path PATH
#		Prints the name that a path under /out has outside the tree.

host_path() {
	echo "${VERBENA_OUT:-/out}${1#/out}"
}

# A live run holds a lock on its directory. Process ids would not do: each entry
# into the tree has its own.
run_create() {
	local guard lock old

	mkdir -p /out/runs
	exec {guard}</out/runs
	flock "$guard"
	for old in /out/runs/*/; do
		[[ ! -d $old ]] || flock -n "$old" rm -rf "$old" || true
	done
	LAB_RUN=$(mktemp -d /out/runs/XXXXXX)
	exec {lock}<"$LAB_RUN"
	flock "$lock"
	exec {guard}<&-

	export LAB_RUN LAB_OWNER=$$ LAB_SCRATCH=$LAB_RUN/scratch
	mkdir "$LAB_SCRATCH"
}

[[ -n ${LAB_RUN:-} ]] || run_create
