// SPDX-License-Identifier: GPL-2.0

//! Taking in connections.

use core::net::IpAddr;

use kernel::{prelude::*, sync::Arc};
use verbena_core::{Acceptor, Connection, Offer, Terms};
use verbena_wire::rds::private_data::PrivateData;

use crate::{
    glue::{Conn, Ends},
    settings::MAX_CONNECTIONS,
};

pub(crate) struct Door;

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl Acceptor for Door {
    /// `accept` has the limit, which is on what `rds.ko` remembers. This one allows for
    /// their sessions, and for those that are closing or about to be turned away.
    fn max_connections(&self) -> u32 {
        Conn::count().saturating_mul(2).saturating_add(256)
    }

    fn accept(&self, connection: &Arc<Connection>, offer: &Offer<'_>) -> Result<Terms> {
        let (local, peer) = (
            connection.local().ok_or(EINVAL)?.ip(),
            connection.peer().ip(),
        );
        let theirs = PrivateData::parse(offer.private_data, peer, local).map_err(|malformed| {
            connection.abort(format_args!("{malformed}"));
            EPROTO
        })?;
        let scoped = is_link_local(local) || is_link_local(peer);
        let ends = Ends {
            local,
            peer,
            interface: if scoped { offer.interface } else { 0 },
            service: theirs.service,
        };
        let limit = MAX_CONNECTIONS.get_u32();
        let conn = Conn::find(ends, limit).inspect_err(|&error| {
            if error == EUSERS {
                connection.abort(format_args!("the limit of {limit} connections is reached"));
            }
        })?;
        conn.path().accept(conn, connection, theirs.version)
    }
}
