// SPDX-License-Identifier: GPL-2.0

//! A client of `verbena_mad` in Rust. It serves a class on `rxe0`, and loads only if its own
//! call to that, at 192.0.2.1, is answered.

use core::net::Ipv4Addr;

use kernel::{prelude::*, sync::Arc};
use verbena_mad::{
    method, Class, Config, Handler, Header, Message, Options, Port, Registration, Request,
};

module! {
    type: Sample,
    name: "verbena_mad_sample",
    authors: ["The Verbena developers"],
    description: "A sample client of verbena_mad",
    license: "GPL v2",
}

const CLASS: Class = Class {
    id: 0x3f,
    version: 1,
    oui: 0x02_5642,
};

struct Shout;

impl Handler for Shout {
    fn request(&self, request: Request) {
        let heard = request.message();
        let reply = Message::new(heard.header.reply(0), &heard.data);
        let sent = reply.and_then(|mut reply| {
            reply.data.make_ascii_uppercase();
            request.reply(reply)
        });
        if let Err(error) = sent {
            pr_debug!("no reply: {:?}\n", error);
        }
    }
}

struct Sample {
    _client: Registration,
}

impl kernel::Module for Sample {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let (port, config) = (Port::find(b"rxe0", 1)?, Config::new(CLASS, &[method::SET]));
        let client = Registration::new(c"sample", &port, config, Arc::new(Shout, GFP_KERNEL)?)?;

        let peer = client.locate(Ipv4Addr::new(192, 0, 2, 1).into())?;
        let request = Message::new(Header::new(CLASS, method::SET, 0x10), &[b'a'; 1000])?;
        let reply = client.call(&peer, request, Options::default())?;
        if *reply.data != [b'A'; 1000] {
            return Err(EPROTO);
        }
        Ok(Self { _client: client })
    }
}
