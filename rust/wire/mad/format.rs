// SPDX-License-Identifier: GPL-2.0

//! The common header, the RMPP header, and where each class keeps its data.

/// The size of every datagram.
pub const SIZE: usize = 256;

/// The size of the longest header that a class puts before its data.
pub const CLASS_HEADER: usize = 28;

/// A datagram, as it is on the wire.
pub type Datagram = [u8; SIZE];

const BASE_VERSION: u8 = 1;
const COMMON_END: usize = 24;
const RMPP_END: usize = 36;

const RMPP_VERSION: u8 = 1;
const DATA: u8 = 1;
const ACK: u8 = 2;
const STOP: u8 = 3;
const ABORT: u8 = 4;

const ACTIVE: u8 = 1;
const FIRST: u8 = 2;
const LAST: u8 = 4;
const NO_RESPONSE_TIME: u8 = 0x1f << 3;

/// The methods that all classes share.
pub mod method {
    /// Reads an attribute.
    pub const GET: u8 = 0x01;
    /// Writes an attribute. Its reply is that of a Get.
    pub const SET: u8 = 0x02;
    /// Has no reply.
    pub const SEND: u8 = 0x03;
    /// Reports an event.
    pub const TRAP: u8 = 0x05;
    /// The reply to a Trap.
    pub const TRAP_REPRESS: u8 = 0x07;
    /// The bit that marks any other reply.
    pub const RESPONSE: u8 = 0x80;
}

/// The values of a reply's status that all classes share.
pub mod status {
    /// The request was discarded, and may be repeated.
    pub const BUSY: u16 = 0x0001;
    /// The method and the attribute are not supported together.
    pub const UNSUPPORTED: u16 = 0x000c;
    /// A field of the attribute, or its modifier, is not valid.
    pub const INVALID: u16 = 0x001c;
}

/// A management class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    /// Its number.
    pub id: u8,
    /// Its version.
    pub version: u8,
    /// Its vendor, for the classes 0x30 to 0x4f. It is 0 for the others.
    pub oui: u32,
}

impl Class {
    #[inline]
    fn has_oui(self) -> bool {
        matches!(self.id, 0x30..=0x4f)
    }

    /// Whether it is a general service, with an OUI if and only if it needs one.
    pub fn is_valid(self) -> bool {
        // ib_mad knows no later version.
        let known = matches!(self.id, 0x03..=0x4f) && self.version <= 0x82;
        known && self.oui >> 24 == 0 && self.has_oui() == (self.oui != 0)
    }

    #[inline]
    fn data_offset(self) -> usize {
        match self.id {
            // Subnet administration.
            0x03 => 56,
            // Device management, device administration and boot information.
            0x06 | 0x10 | 0x12 => 64,
            _ if self.has_oui() => 40,
            _ => COMMON_END,
        }
    }

    /// Whether its messages can be longer than a datagram.
    #[inline]
    pub fn has_rmpp(self) -> bool {
        self.data_offset() != COMMON_END
    }

    /// The bytes of data in one datagram.
    #[inline]
    pub fn capacity(self) -> usize {
        SIZE.saturating_sub(self.data_offset())
    }

    /// RMPP counts this header, which each segment repeats, as payload.
    pub(super) fn header_len(self) -> usize {
        self.data_offset().saturating_sub(RMPP_END)
    }
}

/// What all datagrams of a message have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The class.
    pub class: Class,
    /// One of [`method`], or of the class's own.
    pub method: u8,
    /// In a reply: 0, one of [`status`], or of the class's own.
    pub status: u16,
    /// The transaction's number.
    pub id: u64,
    /// What the message is about.
    pub attribute: u16,
    /// The attribute's modifier.
    pub modifier: u32,
    /// The header of an RMPP class that has no OUI, such as subnet administration's.
    pub class_header: [u8; CLASS_HEADER],
}

impl Header {
    /// The header of a request.
    #[inline]
    pub const fn new(class: Class, method: u8, attribute: u16) -> Self {
        Self {
            class,
            method,
            status: 0,
            id: 0,
            attribute,
            modifier: 0,
            class_header: [0; CLASS_HEADER],
        }
    }

    /// Whether it travels towards the end that asked.
    #[inline]
    pub fn is_response(&self) -> bool {
        self.method & method::RESPONSE != 0 || self.method == method::TRAP_REPRESS
    }

    /// The header of a reply to this request.
    #[inline]
    pub fn reply(&self, status: u16) -> Self {
        let method = match self.method {
            method::SET => method::GET | method::RESPONSE,
            method::TRAP => method::TRAP_REPRESS,
            other => other | method::RESPONSE,
        };
        Self {
            method,
            status,
            ..*self
        }
    }

    /// The header with which the receiver of this message steers its transfer.
    pub(super) fn reversed(&self) -> Self {
        let method = match self.method {
            method::TRAP_REPRESS => method::TRAP,
            other => other ^ method::RESPONSE,
        };
        Self { method, ..*self }
    }
}

/// Why a transfer ends early: RMPP's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    /// The receiver has no room. This one is sent as a Stop, the others as an Abort.
    pub const NO_ROOM: Self = Self(1);
    /// The transfer is too old.
    pub const TOO_SLOW: Self = Self(118);
    /// The lengths and the last segment do not agree.
    pub const BAD_LENGTH: Self = Self(119);
    /// A segment that was never sent has been acknowledged.
    pub const SEGMENT_TOO_BIG: Self = Self(123);
    /// The receiver does not answer.
    pub const TOO_MANY_RETRIES: Self = Self(126);
    /// Any other.
    pub const UNSPECIFIED: Self = Self(127);
}

/// A piece of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// Its place, from 1.
    pub number: u32,
    /// Whether it ends the message.
    pub last: bool,
    /// In the first of several: the payload of all, if the sender knows it. Otherwise 0.
    pub announced: u32,
    /// Its data. Only the last can be short.
    pub data: &'a [u8],
}

/// What a datagram holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// A message without RMPP. It has no length, and so arrives padded with zeros.
    Whole(&'a [u8]),
    /// A segment.
    Data(Segment<'a>),
    /// An acknowledgement.
    Ack {
        /// All up to this one have arrived.
        segment: u32,
        /// All up to this one may be sent.
        window: u32,
    },
    /// A Stop or an Abort.
    End(Reason),
}

impl Part<'_> {
    /// Whether a message starts with it.
    pub fn is_first(&self) -> bool {
        matches!(self, Self::Whole(_) | Self::Data(Segment { number: 1, .. }))
    }
}

/// A datagram has the wrong size or version, or an RMPP header that contradicts itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*field)
    }
}

fn put(to: &mut [u8], offset: usize, bytes: &[u8]) {
    let room = to.get_mut(offset..).unwrap_or_default();
    let len = room.len().min(bytes.len());
    if let (Some(room), Some(bytes)) = (room.get_mut(..len), bytes.get(..len)) {
        room.copy_from_slice(bytes);
    }
}

/// Reads a datagram.
pub fn decode(bytes: &[u8]) -> Result<(Header, Part<'_>), Malformed> {
    let mut reader = Reader(bytes);
    let [base, id, version, method] = reader.take()?;
    if base != BASE_VERSION || bytes.len() != SIZE {
        return Err(Malformed);
    }
    let class = Class {
        id,
        version,
        oui: 0,
    };
    let mut header = Header::new(class, method, 0);
    header.status = u16::from_be_bytes(reader.take()?);
    reader.take::<2>()?;
    header.id = u64::from_be_bytes(reader.take()?);
    header.attribute = u16::from_be_bytes(reader.take()?);
    reader.take::<2>()?;
    header.modifier = u32::from_be_bytes(reader.take()?);
    if !class.has_rmpp() {
        return Ok((header, Part::Whole(reader.0)));
    }

    let control = reader.take()?;
    let numbers = [reader.take()?, reader.take()?].map(u32::from_be_bytes);
    let (own, data) = (reader.0.split_at_checked(class.header_len())).ok_or(Malformed)?;
    match class.has_oui() {
        true => header.class.oui = u32::from_be_bytes(Reader(own).take()?) & 0xff_ffff,
        false => put(&mut header.class_header, 0, own),
    }
    Ok((header, decode_part(class, control, numbers, data)?))
}

fn decode_part(
    class: Class,
    [version, kind, flags, status]: [u8; 4],
    [number, length]: [u32; 2],
    data: &[u8],
) -> Result<Part<'_>, Malformed> {
    if flags & ACTIVE == 0 {
        return Ok(Part::Whole(data));
    }
    let (first, last) = (flags & FIRST != 0, flags & LAST != 0);
    match (version, kind, status) {
        (RMPP_VERSION, DATA, 0) if number != 0 && first == (number == 1) => {
            let len = match last {
                true => (length as usize).checked_sub(class.header_len()),
                false => Some(data.len()),
            };
            Ok(Part::Data(Segment {
                number,
                last,
                announced: if first && !last { length } else { 0 },
                data: len.and_then(|len| data.get(..len)).ok_or(Malformed)?,
            }))
        }
        (RMPP_VERSION, ACK, 0) if number <= length => Ok(Part::Ack {
            segment: number,
            window: length,
        }),
        (RMPP_VERSION, STOP, 1) | (RMPP_VERSION, ABORT, 118..=127) => Ok(Part::End(Reason(status))),
        _ => Err(Malformed),
    }
}

/// Makes a datagram. Data beyond the class's capacity is left out.
pub fn encode(header: &Header, part: Part<'_>) -> Datagram {
    let (class, mut out) = (header.class, [0; SIZE]);
    let start = [BASE_VERSION, class.id, class.version, header.method];
    put(&mut out, 0, &start);
    put(&mut out, 4, &header.status.to_be_bytes());
    put(&mut out, 8, &header.id.to_be_bytes());
    put(&mut out, 16, &header.attribute.to_be_bytes());
    put(&mut out, 20, &header.modifier.to_be_bytes());

    let mut rmpp = |kind, flags, status, number: u32, length: u32| {
        let flags = flags | ACTIVE | NO_RESPONSE_TIME;
        put(&mut out, COMMON_END, &[RMPP_VERSION, kind, flags, status]);
        put(&mut out, 28, &number.to_be_bytes());
        put(&mut out, 32, &length.to_be_bytes());
    };
    let mut data: &[u8] = &[];
    match part {
        Part::Whole(whole) => data = whole,
        Part::Data(segment) => {
            data = segment.data;
            let first = if segment.number == 1 { FIRST } else { 0 };
            let (last, length) = match segment.last {
                true => (LAST, data.len().saturating_add(class.header_len()) as u32),
                false => (0, segment.announced),
            };
            rmpp(DATA, first | last, 0, segment.number, length);
        }
        Part::Ack { segment, window } => rmpp(ACK, 0, 0, segment, window),
        Part::End(reason @ Reason::NO_ROOM) => rmpp(STOP, 0, reason.0, 0, 0),
        Part::End(reason) => rmpp(ABORT, 0, reason.0, 0, 0),
    }

    let oui = class.oui.to_be_bytes();
    let own = match class.has_oui() {
        true => &oui,
        false => (header.class_header.get(..class.header_len())).unwrap_or_default(),
    };
    put(&mut out, RMPP_END, own);
    put(&mut out, class.data_offset(), data);
    out
}
