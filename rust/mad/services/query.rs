// SPDX-License-Identifier: GPL-2.0

//! `/dev/verbena_mad`. Writing a line makes a query, and the same open file then reads its answer.

use core::net::IpAddr;

use kernel::{
    fs::{File, Kiocb},
    iov::{IovIterDest, IovIterSource},
    miscdevice::{MiscDevice, MiscDeviceOptions, MiscDeviceRegistration},
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

use super::{name_port, ping, stats, Text};
use crate::{
    glue::complain, message::MAX_TIMEOUT, Class, Client, Config, Options, Peer, Registration,
};

const MAX_LINE: usize = 256;

/// The largest reply, with every byte escaped, and a last newline.
const MAX_ANSWER: usize = (4 << 20) + 1;

type Ask = fn(&Client, &Peer, Options, &mut Text) -> Result;

const KINDS: [(&str, &CStr, Class, Ask); 2] = [
    ("ping", c"ping query", ping::CLASS, ping::ask),
    ("stats", c"stats query", stats::CLASS, stats::ask),
];

struct Query<'a> {
    kind: (&'static str, &'static CStr, Class, Ask),
    port: &'a str,
    address: IpAddr,
    options: Options,
}

impl<'a> Query<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut words = core::str::from_utf8(line).ok()?.split_ascii_whitespace();
        let verb = words.next()?;
        let mut this = Self {
            kind: (KINDS.into_iter()).find(|kind| kind.0.eq_ignore_ascii_case(verb))?,
            port: words.next()?,
            address: words.next()?.parse().ok()?,
            options: Options::default(),
        };
        if let Some(timeout) = words.next() {
            this.options.timeout = timeout.parse().ok()?;
        }
        if let Some(retries) = words.next() {
            this.options.retries = retries.parse().ok()?;
        }
        let timely = (1..=MAX_TIMEOUT).contains(&this.options.timeout);
        (timely && words.next().is_none()).then_some(this)
    }

    fn run(&self) -> Result<KVVec<u8>> {
        let (_, name, class, ask) = self.kind;
        let port = name_port(self.port.as_bytes())?;
        let handler = Arc::new((), GFP_KERNEL)?;
        let client = Registration::new(name, &port, Config::new(class, &[]), handler)?;
        let mut answer = Text::new(MAX_ANSWER);
        ask(
            &client,
            &client.locate(self.address)?,
            self.options,
            &mut answer,
        )?;
        Ok(answer.bytes)
    }
}

/// An open file.
#[pin_data]
pub(crate) struct Queries {
    /// The latest answer, and how much of it has been read.
    #[pin]
    answer: Mutex<(KVVec<u8>, i64)>,
}

impl Queries {
    pub(crate) fn register() -> impl PinInit<MiscDeviceRegistration<Self>, Error> {
        let name = c"verbena_mad";
        MiscDeviceRegistration::register(MiscDeviceOptions { name })
    }
}

#[vtable]
impl MiscDevice for Queries {
    type Ptr = Pin<KBox<Self>>;

    fn open(_file: &File, _misc: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        let init = pin_init!(Self {
            answer <- new_mutex!((KVVec::new(), 0), "Queries::answer"),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterSource<'_>) -> Result<usize> {
        let (this, len, mut room) = (kiocb.file(), iov.len(), [0; MAX_LINE]);
        *this.answer.lock() = (KVVec::new(), 0);
        let line = room.get_mut(..len).unwrap_or_default();
        if iov.copy_from_iter(line) != line.len() {
            return Err(EFAULT);
        }
        let Some(query) = Query::parse(line) else {
            complain(format_args!(
                "a query is 'ping|stats DEVICE:PORT ADDRESS [TIMEOUT [RETRIES]]' in up to \
                 {MAX_LINE} bytes, with 1 to {MAX_TIMEOUT} ms and 0 to 255 retries"
            ));
            return Err(EINVAL);
        };
        let answer = query.run()?;
        *this.answer.lock() = (answer, 0);
        Ok(len)
    }

    fn read_iter(kiocb: Kiocb<'_, Self::Ptr>, iov: &mut IovIterDest<'_>) -> Result<usize> {
        let this = kiocb.file();
        let (answer, position) = &mut *this.answer.lock();
        iov.simple_read_from_buffer(position, answer)
    }
}
