// SPDX-License-Identifier: GPL-2.0

//! Becoming a client, and ceasing to be one.

use core::ops::Deref;

use kernel::{prelude::*, sync::Arc};
use verbena_core::{sysfs::Directory, Inbox, Mailbox, Peer, Place, Port, DEFAULT_PKEY, GSI_QKEY};
use verbena_wire::mad::{decode, method, Class};

use crate::{
    client::Mailboxes,
    counters::Counter,
    glue::complain,
    registry::{self, Membership},
    Client, Request, MAX_SIZE,
};

const MAX_QUEUE_LIMIT: u32 = 1024;
const MAX_NAME: usize = 31;

/// Which queue pairs a client uses.
#[derive(Clone, Copy)]
pub enum Path {
    /// Queue pair 1, through ib_mad. On RoCE, calls go from a queue pair of the client's own.
    Default,
    /// Queue pair 1 alone. On RoCE with IPv4 it can serve, but its calls get no reply.
    Shared,
    /// A UD queue pair of the client's own. Its peers need its number and its keys.
    Alternate {
        /// The partition, which must be in the port's table.
        pkey: u16,
        /// The key that senders need. Replies are sent with it too.
        qkey: u32,
    },
}

/// What a client registers for.
#[derive(Clone, Copy)]
pub struct Config {
    /// The class of all its messages.
    pub class: Class,
    /// The requests that it serves: bit `n` stands for the method `n`.
    pub methods: u128,
    /// The queue pairs that it uses.
    pub path: Path,
    /// Whether callbacks for what has arrived run where it arrives, and not on a workqueue. They
    /// then hold up other datagrams, can run side by side, and must not make a blocking call,
    /// locate a peer or drop any registration.
    pub direct: bool,
    /// How many requests it can have unanswered before more get BUSY: 1 to 1024.
    pub queue_limit: u32,
    /// The most data that it takes by RMPP, up to [`MAX_SIZE`].
    pub max_size: usize,
}

impl Config {
    /// The defaults, for a client that serves `methods`.
    pub fn new(class: Class, methods: &[u8]) -> Self {
        let bit = |&method: &u8| 1u128.checked_shl(method.into()).unwrap_or(0);
        Self {
            class,
            methods: methods.iter().map(bit).fold(0, |all, bit| all | bit),
            path: Path::Default,
            direct: false,
            queue_limit: 64,
            max_size: 1 << 20,
        }
    }

    pub(crate) fn serves(&self, method: u8) -> bool {
        self.methods.checked_shr(method.into()).unwrap_or(0) & 1 != 0
    }

    fn problem(&self, name: &[u8]) -> Option<&'static str> {
        Some(if !(1..=MAX_NAME).contains(&name.len()) {
            "a name has 1 to 31 bytes"
        } else if !self.class.is_valid() {
            "a class is 0x03 to 0x2f without an OUI or 0x30 to 0x4f with one, in version 0 to 130"
        } else if !(1..=MAX_QUEUE_LIMIT).contains(&self.queue_limit) {
            "the queue limit is 1 to 1024"
        } else if self.max_size > MAX_SIZE {
            "the size limit is at most 4 MiB"
        } else {
            return None;
        })
    }

    fn shared_place(&self) -> Place {
        // The segments of the reply to a Set are acknowledged with the method Get.
        let get = self.serves(method::SET) && self.class.has_rmpp();
        Place::Shared {
            class: self.class,
            methods: self.methods | u128::from(get) << method::GET,
        }
    }
}

/// A client's callbacks. None of them may drop the registration, which would wait for itself.
pub trait Handler: Send + Sync {
    /// Whether to look at a datagram from a requester at all. `steers` says that it only
    /// acknowledges or ends a transfer. It runs where the datagram arrives, and should not wait.
    fn admits(&self, _from: &Peer, _steers: bool) -> bool {
        true
    }

    /// A request has arrived. It counts against the queue limit until it is answered or dropped.
    fn request(&self, _request: Request) {}

    /// The device has gone. All calls have ended with `ENODEV`, and no request will follow.
    fn removed(&self) {}
}

/// The handler of a client that only makes calls.
impl Handler for () {}

/// Passes on what one mailbox receives, if it travels in a direction that the mailbox is for.
struct Door {
    client: Arc<Client>,
    takes_requests: bool,
    takes_replies: bool,
}

impl Inbox for Door {
    fn received(&self, from: &Peer, bytes: &[u8]) {
        let client = &self.client;
        let Ok((header, part)) = decode(bytes) else {
            let (port, from, len) = (client.port(), from.address(), bytes.len());
            complain(format_args!(
                "{port}: a malformed datagram of {len} bytes from {from}"
            ));
            return client.counters.count(Counter::Malformed);
        };
        match (header.class == client.config.class, header.is_response()) {
            (true, true) if self.takes_replies => client.take_reply(from, header, part),
            (true, false) if self.takes_requests => client.take_request(from, header, part),
            _ => client.counters.count(Counter::Unexpected),
        }
    }

    fn overrun(&self) {
        complain(format_args!(
            "{}: an oversized datagram",
            self.client.port()
        ));
        self.client.counters.count(Counter::Malformed);
    }

    fn sent(&self, success: bool) {
        self.client.sent(success);
    }

    fn removed(&self) {
        self.client.close(ENODEV);
    }
}

/// A registered client.
///
/// Dropping it ends the client's calls with `ECANCELED`, and waits for all its callbacks.
pub struct Registration {
    client: Arc<Client>,
    directory: Option<Directory<Client>>,
    _membership: Membership,
}

impl Registration {
    /// Registers a client, which sysfs shows as `name`. `handler` can be called before this returns.
    ///
    /// It fails with `EINVAL` for a bad `config`, `EADDRINUSE` if another serves one of its methods
    /// on queue pair 1, `ENOENT` if the port lacks the P_Key, and `ENODEV` if the device has gone.
    pub fn new(
        name: &CStr,
        port: &Port,
        config: Config,
        handler: Arc<dyn Handler>,
    ) -> Result<Self> {
        let name = name.to_bytes();
        if let Some(problem) = config.problem(name) {
            complain(format_args!(
                "cannot register '{}': {problem}",
                name.escape_ascii()
            ));
            return Err(EINVAL);
        }
        let membership = Membership::new(port)?;
        let mut this = Self {
            client: Client::new(name, port, config, membership.0.clone())?,
            directory: None,
            _membership: membership,
        };
        let mailboxes = this.open_mailboxes()?;
        this.client.open(mailboxes, handler)?;
        this.directory = Some(registry::show(this.client.clone())?);
        Ok(this)
    }

    fn open_mailboxes(&self) -> Result<Mailboxes> {
        let (port, config) = (self.port(), &self.config);
        let serves = config.methods != 0;
        let open = |place, takes_requests, takes_replies| {
            let door = Door {
                client: self.client.clone(),
                takes_requests,
                takes_replies,
            };
            Mailbox::open(port, place, Arc::new(door, GFP_KERNEL)?)
        };
        let (asking, serving) = match config.path {
            Path::Alternate { pkey, qkey } => {
                (open(Place::Own { pkey, qkey }, serves, true)?, None)
            }
            // ib_mad cannot match a reply that comes over IPv4, but a reply goes to the queue pair
            // that the request came from.
            Path::Default if port.is_roce() => {
                let (pkey, qkey) = (DEFAULT_PKEY, GSI_QKEY);
                let serving = serves.then(|| open(config.shared_place(), true, false));
                (
                    open(Place::Own { pkey, qkey }, false, true)?,
                    serving.transpose()?,
                )
            }
            Path::Default | Path::Shared => (open(config.shared_place(), serves, true)?, None),
        };
        Ok(Mailboxes { asking, serving })
    }
}

impl Deref for Registration {
    type Target = Arc<Client>;

    #[inline]
    fn deref(&self) -> &Arc<Client> {
        &self.client
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.directory = None;
        self.client.shut_down();
    }
}
