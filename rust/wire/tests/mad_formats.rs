// SPDX-License-Identifier: GPL-2.0

//! Management datagrams byte by byte, address prefixes, and the rate limit.

mod seeded;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use verbena_wire::mad::{
    decode, encode, method, Bucket, Class, Header, Malformed, Part, Prefix, Reason, Segment, SIZE,
};

const PING: Class = Class {
    id: 0x32,
    version: 1,
    oui: 0x001405,
};

#[test]
fn a_first_segment_is_laid_out_as_the_standard_says() {
    let header = Header {
        status: 0x0102,
        id: 0x1112_1314_1516_1718,
        modifier: 0x3132_3334,
        ..Header::new(PING, method::SET, 0x2122)
    };
    let segment = Segment {
        number: 1,
        last: false,
        announced: 0x0304,
        data: &[0xdd; 216],
    };
    let bytes = encode(&header, Part::Data(segment));
    assert_eq!(bytes[..8], [1, 0x32, 1, 2, 1, 2, 0, 0]);
    assert_eq!(bytes[8..16], header.id.to_be_bytes());
    assert_eq!(bytes[16..24], [0x21, 0x22, 0, 0, 0x31, 0x32, 0x33, 0x34]);
    assert_eq!(bytes[24..36], [1, 1, 0xfb, 0, 0, 0, 0, 1, 0, 0, 3, 4]);
    assert_eq!(bytes[36..40], [0, 0, 0x14, 5]);
    assert_eq!(bytes[40..], [0xdd; 216]);
}

#[test]
fn each_class_has_its_capacity() {
    let capacities = [0x03, 0x04, 0x06, 0x2f, 0x30].map(|id| Class { id, ..PING }.capacity());
    assert_eq!(capacities, [200, 232, 192, 232, 216]);
}

#[test]
fn replies_have_their_methods() {
    let reply = |method| Header::new(PING, method, 0).reply(0);
    assert_eq!(
        [1, 2, 5, 0x12].map(|m| reply(m).method),
        [0x81, 0x81, 7, 0x92]
    );
    assert!([1, 2, 5, 0x12].into_iter().all(|m| reply(m).is_response()));
}

#[test]
fn prefixes_are_read_strictly() {
    for bad in [
        "",
        "/8",
        "1.2.3/8",
        "1.2.3.4/33",
        "1.2.3.4/",
        "::/129",
        "::ffff:1.2.3.4/95",
        "host",
    ] {
        assert_eq!(Prefix::parse(bad), None, "{bad}");
    }
    let shown = |text| Prefix::parse(text).unwrap().to_string();
    assert_eq!(shown("::FFFF:1.2.3.0/120"), "1.2.3.0/24");
    assert_eq!(shown("FE80::1"), "fe80::1/128");
}

seeded::properties! {
    fn what_is_encoded_is_decoded(
        id in prop::sample::select(vec![0x03u8, 0x06, 0x30, 0x4f]),
        (method, status, attribute, modifier, transaction) in any::<(u8, u16, u16, u32, u64)>(),
        number in 1..u32::MAX,
        fill in any::<u8>(),
        len in 0..=192usize,
    ) {
        let class = Class { id, version: 2, oui: if id < 0x30 { 0 } else { 0xabcdef } };
        let mut header = Header::new(class, method, attribute);
        (header.status, header.modifier, header.id) = (status, modifier, transaction);
        if id < 0x30 {
            header.class_header[..SIZE - 36 - class.capacity()].fill(fill);
        }
        let data = vec![fill; class.capacity()];
        for part in [
            Part::Whole(&data),
            Part::Data(Segment { number, last: true, announced: 0, data: &data[..len] }),
            Part::Data(Segment { number: 1, last: false, announced: number, data: &data }),
            Part::Ack { segment: number - 1, window: number },
            Part::End(Reason::NO_ROOM),
            Part::End(Reason::TOO_SLOW),
        ] {
            let bytes = encode(&header, part);
            prop_assert_eq!(decode(&bytes), Ok((header, part)));
        }
    }

    fn only_one_size_and_version_are_taken(base in 0..3u8, len in 250..260usize) {
        let mut bytes = encode(&Header::new(PING, method::GET, 0), Part::Whole(&[])).to_vec();
        bytes.resize(len, 0);
        bytes[0] = base;
        prop_assert_eq!(decode(&bytes).err(), (base != 1 || len != SIZE).then_some(Malformed));
    }

    fn whatever_is_decoded_means_the_same_when_encoded(
        mut bytes in prop::collection::vec(any::<u8>(), SIZE),
        id in 0..0x52u8,
        control in (1..3u8, 0..6u8, 0..8u8, 0..2u8),
        numbers in (0..3u32, 0..230u32),
    ) {
        bytes[..2].copy_from_slice(&[1, id]);
        bytes[24..28].copy_from_slice(&<[u8; 4]>::from(control));
        bytes[28..32].copy_from_slice(&numbers.0.to_be_bytes());
        bytes[32..36].copy_from_slice(&numbers.1.to_be_bytes());
        if let Ok((header, part)) = decode(&bytes) {
            let again = encode(&header, part);
            prop_assert_eq!(decode(&again), Ok((header, part)));
        }
    }

    fn a_prefix_ends_at_its_length(bits in any::<u128>(), len in 0..=128u32, flipped in 0..128u32) {
        let v6 = |bits| IpAddr::from(Ipv6Addr::from_bits(bits));
        let prefix = Prefix::parse(&format!("{}/{len}", v6(bits))).unwrap();
        prop_assert_eq!(prefix.contains(v6(bits ^ (1 << (127 - flipped)))), flipped >= len);

        let (bits, len, flipped) = (bits as u32, len / 4, flipped / 4);
        let other = Ipv4Addr::from_bits(bits ^ (1 << (31 - flipped)));
        let prefix = Prefix::parse(&format!("{}/{len}", Ipv4Addr::from_bits(bits))).unwrap();
        prop_assert_eq!(prefix.contains(other.into()), flipped >= len);
        prop_assert_eq!(prefix.contains(other.to_ipv6_mapped().into()), flipped >= len);
        prop_assert!(!Prefix::parse("::/0").unwrap().contains(other.into()));
    }

    fn a_bucket_gives_its_rate_and_no_more(
        rate in 1..500u32,
        pauses in prop::collection::vec(0..900u64, 1..20),
    ) {
        let (mut bucket, mut now, mut taken) = (Bucket::default(), 5, 0);
        while bucket.take(rate, now) {
            taken += 1;
        }
        prop_assert_eq!(taken, u64::from(rate));
        for pause in pauses {
            now += pause;
            while bucket.take(rate, now) {
                taken += 1;
            }
        }
        let due = u64::from(rate) * (now - 5 + 1000) / 1000;
        prop_assert!(taken <= due && (rate < 10 || taken == due), "{taken} of {due}");
    }
}
