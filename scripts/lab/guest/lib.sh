# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What every function started by "call" finds in a guest: strict error handling,
# the addresses, LAB_GUEST, LAB_KERNEL, LAB_SCRATCH, and the files below.

set -Eeuo pipefail
shopt -s inherit_errexit nullglob
trap 'echo "$LAB_GUEST: ${FUNCNAME[0]:-bash}: status $? from: $BASH_COMMAND" >&2' ERR

# shellcheck source=scripts/lab/addresses.sh
. /src/scripts/lab/addresses.sh
# shellcheck source=scripts/lab/guest/faults.sh
. /src/scripts/lab/guest/faults.sh
# shellcheck source=scripts/lab/guest/kmod.sh
. /src/scripts/lab/guest/kmod.sh
# shellcheck source=scripts/lab/guest/links.sh
. /src/scripts/lab/guest/links.sh

die() {
	echo "$LAB_GUEST: $*" >&2
	exit 1
}

# put FILE VALUE
#
# Writes a sysfs or configfs attribute, and names it if the kernel refuses.
put() {
	echo "$2" >"$1" || die "cannot write '$2' to $1"
}

# retry SECONDS COMMAND...
#
# Repeats a command until it succeeds. It counts tries and not time, because
# under -icount the clock leaps whenever the guest waits for the host.
retry() {
	local tries=$(($1 * 10))
	shift
	until "$@"; do
		((tries--)) || die "gave up waiting for: $*"
		sleep 0.1
	done
}
