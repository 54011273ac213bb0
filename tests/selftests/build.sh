#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The plain out-of-tree build, in a copy of the checkout.

# shellcheck source=tests/selftests/lib/lib.sh
. /src/tests/selftests/lib/lib.sh

KERNEL=/lab/kernel/stock/obj

# Without the lab and the tests, which the build must not need.
setup() {
	work=$(mktemp -d)
	mkdir "$work/verbena"
	tar -C /src -c --exclude={lab,target,'*.o','*.ko','*.cmd','*_generated.*'} \
		Kbuild Kconfig Makefile include rust scripts | tar -C "$work/verbena" -x
}

build() {
	make --no-print-directory -C "$work/verbena" -j"$(nproc)" "$@"
}

# kernel_with SED-SCRIPT
#
# Prints a tree that passes for the stock kernel's with an edited .config, and hands the
# work to the real one. Links into that would not do: kbuild writes through them.
kernel_with() {
	local tree

	tree=$(mktemp -dp "$work")
	sed "$1" "$KERNEL/.config" >"$tree/.config"
	mkdir "$tree/rust"
	touch "$tree/rust/libkernel.rmeta"
	echo "modules modules_install: ; \$(MAKE) -C $KERNEL \$@" >"$tree/Makefile"
	echo "$tree"
}

# installed KDIR
#
# Builds and installs, and prints the modules' paths below /lib/modules/RELEASE.
installed() {
	local root

	root=$(mktemp -dp "$work")
	build KDIR="$1" >&2
	build KDIR="$1" INSTALL_MOD_PATH="$root" modules_install >&2
	find "$root/lib/modules/$(</lab/kernel/stock/release)" -name '*.ko*' -printf '%P\n' |
		sed 's/\.ko.*//' | sort | xargs
}

all_modules() {
	assert_eq "$(installed $KERNEL)" \
		"updates/ib_iser updates/ib_isert updates/rds_rdma updates/rpcrdma updates/verbena_core updates/verbena_mad" \
		"the list of modules"
}

missing_dependency() {
	local modules

	# This tree has no source either.
	modules=$(installed "$(kernel_with /^CONFIG_ISCSI_TARGET=/d)" 2> >(tee "$work/log" >&2))
	assert_eq "$modules" "updates/ib_iser updates/rpcrdma updates/verbena_core updates/verbena_mad" \
		"the list of modules"
	assert_match "$(<"$work/log")" "leaving out ib_isert, which needs CONFIG_ISCSI_TARGET" "the output"
	assert_match "$(<"$work/log")" "leaving out rds_rdma, which needs net/rds/rds.h from the source" "the output"
}

# refused REGEX MAKE-ARGUMENT...
refused() {
	local output

	output=$(assert_fails build "${@:2}" 2>&1 | grep -v '^make.*: \*\*\*')
	assert_match "$output" "^verbena: [^"$'\n'"]*$1[^"$'\n'"]*\.$" "the one sentence"
}

no_rust() {
	refused "no Rust support: .*CONFIG_RUST=y" KDIR="$(kernel_with /^CONFIG_RUST=/d)"
}

no_metadata() {
	local tree

	tree=$(kernel_with '')
	rm -r "$tree/rust"
	refused "no Rust metadata: .*modules_prepare" KDIR="$tree"
}

wrong_rustc() {
	refused "needs rustc 1\.0\.0: install it" \
		KDIR="$(kernel_with 's/^\(CONFIG_RUSTC_VERSION_TEXT=\).*/\1"rustc 1.0.0"/')"
}

needs_no_guests
test_case all_modules all_modules
test_case missing_dependency missing_dependency
test_case no_rust no_rust
test_case no_metadata no_metadata
test_case wrong_rustc wrong_rustc
test_case no_kernel refused "not a configured kernel tree: set KDIR" KDIR=/nonexistent
run_cases "$@"
