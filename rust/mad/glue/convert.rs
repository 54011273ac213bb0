// SPDX-License-Identifier: GPL-2.0

//! The structures of `include/verbena_mad.h`, and what they stand for.

use core::{ptr, slice};

use kernel::prelude::*;

use crate::{
    bindings::{
        self, verbena_mad_message, verbena_mad_options, verbena_mad_params, verbena_mad_peer,
    },
    Class, Config, Header, Message, Network, Options, Path, Peer, Way, MAX_SIZE,
};

const NO_VLAN: u16 = bindings::VERBENA_MAD_NO_VLAN as u16;

const NETWORKS: [(bindings::verbena_mad_network, Network); 4] = [
    (bindings::VERBENA_MAD_SUBNET, Network::Subnet),
    (bindings::VERBENA_MAD_GLOBAL, Network::Global),
    (bindings::VERBENA_MAD_ROCE_V1, Network::Ethernet),
    (bindings::VERBENA_MAD_ROCE_V2, Network::Udp),
];

impl verbena_mad_peer {
    pub(super) fn of(
        &Peer {
            way,
            qpn,
            qkey,
            pkey_index,
        }: &Peer,
    ) -> Self {
        let network = NETWORKS.iter().find(|(_, network)| *network == way.network);
        Self {
            network: network.map_or(0, |(raw, _)| *raw),
            gid: way.gid.octets(),
            local_gid: way.local_gid.octets(),
            qpn,
            qkey,
            pkey_index,
            vlan: way.vlan.unwrap_or(NO_VLAN),
            lid: way.lid,
            path_bits: way.path_bits,
            sl: way.level,
        }
    }

    pub(super) fn read(&self) -> Result<Peer> {
        let network = NETWORKS.iter().find(|(raw, _)| *raw == self.network);
        let network = network.ok_or(EINVAL)?.1;
        let way = Way {
            network,
            gid: match network {
                Network::Subnet => u128::from(self.lid).into(),
                _ => self.gid.into(),
            },
            local_gid: self.local_gid.into(),
            vlan: (self.vlan != NO_VLAN).then_some(self.vlan),
            lid: self.lid,
            path_bits: self.path_bits,
            level: self.sl,
        };
        Ok(Peer {
            way,
            qpn: self.qpn,
            qkey: self.qkey,
            pkey_index: self.pkey_index,
        })
    }
}

impl verbena_mad_message {
    /// It points into `message`.
    pub(super) fn of(message: &Message) -> Self {
        let (header, data) = (&message.header, &message.data);
        Self {
            method: header.method,
            rmpp: message.segmented,
            status: header.status,
            attr_id: header.attribute,
            attr_mod: header.modifier,
            class_header: header.class_header,
            data: data.first().map_or(ptr::null(), |_| data.as_ptr().cast()),
            len: data.len(),
        }
    }

    /// # Safety
    ///
    /// Unless `len` is 0 or `data` is null, `data` must have that many bytes.
    pub(super) unsafe fn read(&self, class: Class) -> Result<Message> {
        let data = match self.len {
            0 => &[],
            len if len > MAX_SIZE => return Err(EMSGSIZE),
            _ if self.data.is_null() => return Err(EINVAL),
            // SAFETY: By the caller's promise.
            len => unsafe { slice::from_raw_parts(self.data.cast(), len) },
        };
        let header = Header {
            status: self.status,
            modifier: self.attr_mod,
            class_header: self.class_header,
            ..Header::new(class, self.method, self.attr_id)
        };
        let mut message = Message::new(header, data)?;
        message.segmented = self.rmpp;
        Ok(message)
    }
}

impl verbena_mad_options {
    pub(super) fn read(&self) -> Options {
        Options {
            timeout: self.timeout_ms,
            retries: self.retries,
            wants_reply: !self.no_reply,
        }
    }
}

impl verbena_mad_params {
    pub(super) fn read(&self) -> Result<Config> {
        let class = Class {
            id: self.mgmt_class,
            version: self.class_version,
            oui: self.oui,
        };
        let mut config = Config::new(class, &[]);
        config.methods = u128::from(self.methods[1]) << 64 | u128::from(self.methods[0]);
        config.direct = self.direct;
        config.path = match self.path {
            bindings::VERBENA_MAD_PATH_DEFAULT => Path::Default,
            bindings::VERBENA_MAD_PATH_SHARED => Path::Shared,
            bindings::VERBENA_MAD_PATH_ALTERNATE => Path::Alternate {
                pkey: self.pkey,
                qkey: self.qkey,
            },
            _ => return Err(EINVAL),
        };
        if self.queue_limit != 0 {
            config.queue_limit = self.queue_limit;
        }
        if self.max_size != 0 {
            config.max_size = self.max_size;
        }
        let complete = !self.name.is_null() && (config.methods == 0 || self.request.is_some());
        complete.then_some(config).ok_or(EINVAL)
    }
}
