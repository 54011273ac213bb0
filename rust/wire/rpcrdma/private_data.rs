// SPDX-License-Identifier: GPL-2.0

//! The inline sizes that peers exchange through the connection manager (RFC 8797).

const IDENTIFIER: [u8; 5] = [0xf6, 0xab, 0x0e, 0x18, 1];
const INVALIDATE: u8 = 1;

/// Sizes are multiples of this, which is also all that a silent peer is known to take.
const UNIT: u32 = 1024;

/// illumos says nothing, and sends up to 2 KiB. Linux's server pays no heed to what it is told.
const LENIENT_RECEIVE: u32 = 4096;

/// What the private data says about its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateData {
    /// The longest message that it sends.
    pub send: u32,
    /// The longest that it receives.
    pub receive: u32,
    /// Whether a reply may invalidate one of its call's keys.
    pub invalidate: bool,
}

/// What a connection's two sides have agreed, as one of them sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The longest message that we may send.
    pub send: u32,
    /// The longest that we may expect the peer to send.
    pub receive: u32,
    /// The size for our receive buffers.
    pub buffer: u32,
    /// Whether both sides know remote invalidation.
    pub invalidate: bool,
    /// Whether the peer sent no private data, and may predate RFC 8166.
    pub legacy: bool,
}

fn units(size: u32) -> u8 {
    u8::try_from((size / UNIT).saturating_sub(1)).unwrap_or(u8::MAX)
}

fn size(units: u8) -> u32 {
    u32::from(units).saturating_add(1).saturating_mul(UNIT)
}

impl PrivateData {
    /// Finds the message in a peer's private data, which the fabric may have added to.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytes
            .windows(8)
            .find_map(|window| match *window.strip_prefix(&IDENTIFIER)? {
                [flags, send, receive] => Some(Self {
                    send: size(send),
                    receive: size(receive),
                    invalidate: flags & INVALIDATE != 0,
                }),
                _ => None,
            })
    }

    /// Encodes it, with the sizes rounded down to a KiB.
    pub fn encode(self) -> [u8; 8] {
        let [a, b, c, d, version] = IDENTIFIER;
        let (send, receive) = (units(self.send), units(self.receive));
        [a, b, c, d, version, self.invalidate.into(), send, receive]
    }

    /// The size for receive buffers before the peer has spoken.
    pub fn buffer(self) -> u32 {
        self.receive.max(LENIENT_RECEIVE)
    }

    /// Settles our offer with a peer's private data.
    pub fn agree(self, theirs: &[u8]) -> Agreement {
        let theirs = Self::parse(theirs);
        let (sends, receives) = theirs.map_or((UNIT, UNIT), |peer| (peer.send, peer.receive));
        let receive = size(units(self.receive)).min(sends);
        Agreement {
            send: size(units(self.send)).min(receives),
            receive,
            buffer: receive.max(LENIENT_RECEIVE),
            invalidate: self.invalidate && theirs.is_some_and(|peer| peer.invalidate),
            legacy: theirs.is_none(),
        }
    }
}
