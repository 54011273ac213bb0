// SPDX-License-Identifier: GPL-2.0

//! Hello and HelloReply, which settle the version and the RDMA Read depth.

use super::{
    message::{HELLO, HELLO_REPLY},
    Malformed,
};

/// The version of RFC 7145.
const CURRENT: u8 = 10;
/// The version of RFC 5046.
const ORIGINAL: u8 = 1;

/// The length of both messages in RFC 7145.
const LONG: usize = 28;
/// Their length in RFC 5046.
const SHORT: usize = 12;

const REJECT: u8 = 0x01;

/// An encoded Hello or HelloReply.
pub struct Encoded {
    bytes: [u8; LONG],
    len: usize,
}

impl Encoded {
    fn new(first: u8, versions: [u8; 2], depth: u16, len: usize) -> Self {
        let mut bytes = [0; LONG];
        bytes[0] = first;
        bytes[1] = (versions[0] << 4) | versions[1];
        [bytes[2], bytes[3]] = depth.to_be_bytes();
        Self { bytes, len }
    }

    /// The message.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or(&self.bytes)
    }
}

/// Returns the first byte, the two versions and the depth.
fn decode(bytes: &[u8]) -> Result<(u8, [u8; 2], u16), Malformed> {
    let received = bytes.len();
    match *bytes {
        _ if received > LONG => Err(Malformed::Length {
            received,
            declared: LONG,
        }),
        [first, versions, high, low, ..] if received >= SHORT => Ok((
            first,
            [versions >> 4, versions & 0xf],
            u16::from_be_bytes([high, low]),
        )),
        _ => Err(Malformed::Truncated { received }),
    }
}

/// The initiator's offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The oldest version that it speaks.
    pub min_version: u8,
    /// The newest.
    pub max_version: u8,
    /// How many RDMA Reads it can serve at once (iSER-IRD).
    pub read_depth: u16,
}

impl Hello {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (_, [max_version, min_version], read_depth) = decode(bytes)?;
        Ok(Self {
            min_version,
            max_version,
            read_depth,
        })
    }

    /// Verbena's offer.
    pub fn new(read_depth: u16) -> Self {
        Self {
            min_version: ORIGINAL,
            max_version: CURRENT,
            read_depth,
        }
    }

    /// Encodes the offer.
    pub fn encode(&self) -> Encoded {
        let versions = [self.max_version, self.min_version];
        Encoded::new(HELLO << 4, versions, self.read_depth, LONG)
    }

    /// The answer of a target that could issue `read_depth` RDMA Reads at once.
    pub fn answer(&self, read_depth: u16) -> HelloReply {
        let version = [CURRENT, ORIGINAL]
            .into_iter()
            .find(|version| (self.min_version..=self.max_version).contains(version));
        HelloReply {
            rejected: version.is_none(),
            version: version.unwrap_or(CURRENT),
            read_depth: read_depth.min(self.read_depth),
        }
    }
}

/// The target's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HelloReply {
    /// Whether it refuses the connection.
    pub rejected: bool,
    /// The version in use.
    pub version: u8,
    /// How many RDMA Reads it will issue at once (iSER-ORD).
    pub read_depth: u16,
}

impl HelloReply {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let (first, [_, version], read_depth) = decode(bytes)?;
        Ok(Self {
            rejected: first & REJECT != 0,
            version,
            read_depth,
        })
    }

    /// Whether it is an acceptance within what `hello` offered.
    pub fn accepts(&self, hello: &Hello) -> bool {
        !self.rejected
            && self.read_depth <= hello.read_depth
            && [ORIGINAL, CURRENT].contains(&self.version)
    }

    /// Encodes the answer in the format of its version.
    pub fn encode(&self) -> Encoded {
        let first = (HELLO_REPLY << 4) | if self.rejected { REJECT } else { 0 };
        let len = if self.version == ORIGINAL {
            SHORT
        } else {
            LONG
        };
        Encoded::new(first, [CURRENT, self.version], self.read_depth, len)
    }
}
