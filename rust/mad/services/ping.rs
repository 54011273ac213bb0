// SPDX-License-Identifier: GPL-2.0

//! The ping of `ibping`: a Get, whose reply holds the host's name.

use core::fmt::Write as _;

use kernel::{
    prelude::*,
    sync::Arc,
    time::{Instant, Monotonic},
};

use super::{policy::Policy, Text};
use crate::{
    glue, method, status, Class, Client, Config, Handler, Header, Message, Options, Path, Peer,
    Port, Registration, Request,
};

pub(super) const CLASS: Class = Class {
    id: 0x32,
    version: 1,
    oui: 0x00_1405,
};

struct Responder(Arc<Policy>);

impl Handler for Responder {
    fn admits(&self, from: &Peer, steers: bool) -> bool {
        self.0.admits(from, steers)
    }

    fn request(&self, request: Request) {
        let reply = Message::new(request.message().header.reply(0), &glue::host_name());
        // Without a reply, the peer times out.
        let _ = reply.and_then(|reply| request.reply(reply));
    }
}

pub(super) fn serve(port: &Port, policy: Arc<Policy>) -> Result<Registration> {
    let config = Config {
        path: Path::Shared,
        direct: true,
        max_size: 0,
        ..Config::new(CLASS, &[method::GET])
    };
    Registration::new(
        c"ping",
        port,
        config,
        Arc::new(Responder(policy), GFP_KERNEL)?,
    )
}

/// Any reply proves the path, also the one that says that nobody serves the class.
pub(super) fn ask(client: &Client, peer: &Peer, options: Options, out: &mut Text) -> Result {
    let request = Message::new(Header::new(CLASS, method::GET, 0), &[])?;
    let start = Instant::<Monotonic>::now();
    let reply = client.call(peer, request, options)?;
    writeln!(out, "time_us {}", start.elapsed().as_micros_ceil())?;
    match reply.header.status {
        0 => {
            let host = reply.data.split(|&byte| byte == 0).next();
            let host = host.unwrap_or_default().escape_ascii();
            writeln!(out, "status ok\nhost {host}")?;
        }
        status::UNSUPPORTED => writeln!(out, "status unsupported")?,
        other => writeln!(out, "status {other:#06x}")?,
    }
    Ok(())
}
