# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Guest side of host/iser.sh: LIO targets, straight through configfs because
# targetcli takes seconds for each command under emulation.

LIO=/sys/kernel/config/target

# lio_backstore_add NAME MIB BACKING
#
# Prints the new backstore's directory.
lio_backstore_add() {
	local name=$1 mib=$2 backing=$3 store control disk

	case $backing in
	/dev/ram*) modprobe brd rd_nr=4 rd_size=$((mib * 1024)) ;;
	esac
	if [[ $backing == ramdisk ]]; then
		store=$LIO/core/rd_mcp_0/$name control=rd_pages=$((mib * 256))
	elif [[ $backing == pscsi ]]; then
		modprobe -a target_core_pscsi sd_mod
		modprobe scsi_debug "dev_size_mb=$mib" delay=0
		disk=$(retry 60 compgen -G '/sys/bus/pseudo/devices/adapter0/host*/target*/*/block/*')
		[[ $disk =~ /host([0-9]+)/ ]]
		store=$LIO/core/pscsi_0/$name
		control=scsi_host_id=${BASH_REMATCH[1]},scsi_channel_id=0,scsi_target_id=0,scsi_lun_id=0
		retry 60 test -b "/dev/${disk##*/}"
		mkdir -p "$store"
		put "$store/udev_path" "/dev/${disk##*/}"
	elif [[ -b $backing ]]; then
		modprobe target_core_iblock
		store=$LIO/core/iblock_0/$name control=udev_path=$backing
	else
		modprobe target_core_file
		[[ -e $backing ]] || truncate -s "${mib}M" "$backing"
		store=$LIO/core/fileio_0/$name
		control=fd_dev_name=$backing,fd_dev_size=$(stat -c %s "$backing")
	fi
	mkdir -p "$store"
	put "$store/control" "$control"
	put "$store/enable" 1
	# Multipath tells disks apart by serial number.
	[[ $backing == pscsi ]] || put "$store/wwn/vpd_unit_serial" "$(</proc/sys/kernel/random/uuid)"
	echo "$store"
}

# lio_portal_add IQN ADDRESS:PORT
lio_portal_add() {
	local portal=$LIO/iscsi/$1/tpgt_1/np/$2 siw=(/sys/class/infiniband/siw*)

	if ((${#siw[@]})); then
		# Every portal also listens on TCP, and siw needs that very port. The TCP
		# socket belongs to the namespace of whoever makes the portal.
		# shellcheck disable=SC2016
		unshare --net sh -ec 'for v in 4 6; do echo 1 >/proc/sys/net/ipv$v/ip_nonlocal_bind; done
			mkdir "$1"' sh "$portal"
	else
		mkdir "$portal"
	fi
	put "$portal/iser" 1
}

# lio_target_add IQN MIB BACKING [ADDRESS:PORT...]
lio_target_add() {
	local iqn=$1 tpg=$LIO/iscsi/$1/tpgt_1 store portal

	[[ -d /sys/module/iscsi_target_mod ]] || modprobe iscsi_target_mod
	store=$(lio_backstore_add "${iqn##*:}" "$2" "$3")
	mkdir -p "$tpg/lun/lun_0"
	ln -s "$store" "$tpg/lun/lun_0/disk"
	put "$tpg/attrib/authentication" 0
	put "$tpg/attrib/generate_node_acls" 1
	put "$tpg/attrib/cache_dynamic_acls" 1
	put "$tpg/attrib/demo_mode_write_protect" 0
	for portal in "${@:4}"; do
		lio_portal_add "$iqn" "$portal"
	done
	put "$tpg/enable" 1
}

# lio_remove PATH...
#
# Removes links and directories in order. Attributes and the groups that the
# kernel made go with their parents.
lio_remove() {
	local path

	for path; do
		if [[ -L $path ]]; then
			rm "$path"
		elif [[ -d $path && $path != */statistics ]]; then
			rmdir "$path"
		fi
	done
}

# lio_target_remove IQN
#
# Removes a target, however it was made, and the backstore named after it.
lio_target_remove() {
	local tpg

	for tpg in "$LIO/iscsi/$1"/tpgt_*; do
		[[ $(<"$tpg/enable") == 0 ]] || put "$tpg/enable" 0
		lio_remove "$tpg"/acls/*/lun_*/* "$tpg"/acls/*/lun_* "$tpg"/acls/* "$tpg"/np/* \
			"$tpg"/lun/*/* "$tpg"/lun/* "$tpg"
	done
	lio_remove "$LIO/iscsi/$1" "$LIO"/core/*_[0-9]*/"${1##*:}"
}

# Removes every iSCSI target and every backstore.
lio_reset() {
	local target

	for target in "$LIO"/iscsi/{iqn,eui,naa}.*; do
		lio_target_remove "${target##*/}"
	done
	lio_remove "$LIO"/core/*_[0-9]*/* "$LIO"/core/*_[0-9]*
	[[ ! -d $LIO/iscsi ]] || put "$LIO/iscsi/discovery_auth/enforce_discovery_auth" 0
	[[ ! -d /sys/module/brd ]] || rmmod brd
}
