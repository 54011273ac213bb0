# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of lib.sh.

XPRT_FIELDS=(port binds connects connect_time idle sends receives bad_xids in_flight backlog
	read_chunks write_chunks reply_chunks offered written pulled_up fixed_up buffered failed_calls
	bad_replies long_calls recycled orphaned regions local_invalidations starved unused)

# xprt_fields FIELD...
xprt_fields() {
	local words name index values

	grep -E '^\s+xprt:' /proc/self/mountstats | while read -ra words; do
		[[ ${words[1]} == rdma && ${#words[@]} == 29 ]] || die "this is no RDMA line: ${words[*]}"
		values=()
		for name; do
			for index in "${!XPRT_FIELDS[@]}"; do
				[[ ${XPRT_FIELDS[index]} != "$name" ]] || values+=("${words[index + 2]}")
			done
		done
		echo "${values[*]}"
	done
}

completed() {
	xprt_fields receives
}

# The server's side of exercise.py's "directory".
make_directory() {
	mkdir "$1/directory"
	cd "$1/directory" || return
	seq -f '%0200.0f' 300 | xargs touch
}

# kerberos_start
#
# Makes a realm with a key for each guest, in the server, and leaves the keys in $LAB_SCRATCH.
kerberos_start() {
	if [[ $LAB_GUEST == server && ! -e /run/principal ]]; then
		kerberos_configure
		kdb5_util create -s -P "$SRANDOM"
		kadmin.local <<-END
			addprinc -randkey nfs/server
			addprinc -randkey nfs/client
			ktadd -k /etc/krb5.keytab nfs/server
			ktadd -k /run/client.keytab nfs/client
		END
		cp /run/client.keytab "$LAB_SCRATCH"
		krb5kdc
		modprobe rpcsec_gss_krb5
		rpc.svcgssd
	elif [[ $LAB_GUEST == client ]] && ! pgrep -x rpc.gssd; then
		kerberos_configure
		cp "$LAB_SCRATCH/client.keytab" /etc/krb5.keytab
		modprobe rpcsec_gss_krb5
		pipefs_mount
		rpc.gssd
	fi
}

kerberos_configure() {
	cat >/etc/krb5.conf <<-END
		[libdefaults]
		default_realm = LAB
		dns_lookup_kdc = false
		rdns = false
		[realms]
		LAB = {
		kdc = $SERVER_IP
		database_name = /run/principal
		key_stash_file = /run/stash
		}
	END
}
