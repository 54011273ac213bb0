// SPDX-License-Identifier: GPL-2.0

//! iSER's messages, private data and login text.

use proptest::prelude::*;
use verbena_wire::{
    iser::{
        burst::Burst,
        hello::{Hello, HelloReply},
        message::{Buffers, Message, HEADERS},
        pdu::{padding, Bhs},
        private_data::PrivateData,
        text, Malformed,
    },
    Remote,
};

fn remote() -> impl Strategy<Value = Option<Remote>> {
    prop::option::of(any::<(u32, u64)>().prop_map(|(key, address)| Remote { key, address }))
}

fn control(buffers: Buffers, ahs: &[[u8; 4]], data: &[u8]) -> Vec<u8> {
    let mut bhs = [0; 48];
    bhs[4] = ahs.len() as u8;
    bhs[5..8].copy_from_slice(&(data.len() as u32).to_be_bytes()[1..]);
    [&buffers.encode()[..], &bhs, ahs.as_flattened(), data].concat()
}

fn data_out(data_sn: u32, offset: u32, len: u32, last: bool) -> Bhs {
    let mut bytes = [0; 48];
    bytes[..2].copy_from_slice(&[0x05, u8::from(last) << 7]);
    bytes[5..8].copy_from_slice(&len.to_be_bytes()[1..]);
    bytes[36..40].copy_from_slice(&data_sn.to_be_bytes());
    bytes[40..44].copy_from_slice(&offset.to_be_bytes());
    Bhs(bytes)
}

fn lowered(text: &[u8]) -> Vec<u8> {
    text::lower_segments(text, &[b"Key="])
        .flatten()
        .copied()
        .collect()
}

proptest! {
    #[test]
    fn any_bytes_parse_or_are_refused(
        opcode in 0..5u8,
        mut bytes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 1..200),
    ) {
        bytes[0] = (bytes[0] & 0xf) | (opcode << 4);
        let len = bytes.len();
        match Message::parse(&mut bytes) {
            Ok(Message::Control(_, mut pdu)) => {
                let used = 28 + pdu.headers().len() + pdu.data().len();
                prop_assert!(used <= len && len < used + 4);
            }
            Ok(_) => prop_assert!((12..=28).contains(&len)),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }

    #[test]
    fn a_pdu_comes_back_whole_and_only_at_its_length(
        write in remote(),
        read in remote(),
        ahs in prop::collection::vec(any::<[u8; 4]>(), 0..256),
        data in prop::collection::vec(any::<u8>(), 0..300),
        cut in 1..1000usize,
    ) {
        let buffers = Buffers { write, read };
        let bare = control(buffers, &ahs, &data);
        let padded = [&bare, padding(data.len())].concat();
        prop_assert_eq!(padded.len() % 4, 0);

        for mut bytes in [bare.clone(), padded.clone()] {
            let Ok(Message::Control(found, mut pdu)) = Message::parse(&mut bytes) else {
                panic!("a good PDU was refused");
            };
            prop_assert_eq!(found, buffers);
            prop_assert_eq!(pdu.data(), &data);
            prop_assert_eq!(&pdu.headers()[48..], ahs.as_flattened());
        }

        let declared = bare.len();
        let short = bare[..declared.saturating_sub(cut)].to_vec();
        for mut bytes in [short, [padded, vec![0; cut]].concat()] {
            let received = bytes.len();
            let expected = match received {
                ..HEADERS => Malformed::Truncated { received },
                _ => Malformed::Length { received, declared },
            };
            prop_assert_eq!(Message::parse(&mut bytes).err(), Some(expected));
        }
    }

    #[test]
    fn hello_settles_on_the_newest_common_version(
        min_version in 0..16u8,
        max_version in 0..16u8,
        read_depth: u16,
        ours: u16,
    ) {
        let hello = Hello { min_version, max_version, read_depth };
        let mut bytes = hello.encode().as_bytes().to_vec();
        prop_assert!(matches!(Message::parse(&mut bytes), Ok(Message::Hello(h)) if h == hello));

        let reply = hello.answer(ours);
        let speaks = |version| (min_version..=max_version).contains(&version);
        prop_assert_eq!(reply.rejected, !speaks(1) && !speaks(10));
        prop_assert_eq!(reply.version == 1, speaks(1) && !speaks(10));
        prop_assert_eq!(reply.read_depth, ours.min(read_depth));
        let mut bytes = reply.encode().as_bytes().to_vec();
        prop_assert!(matches!(Message::parse(&mut bytes), Ok(Message::HelloReply(r)) if r == reply));
    }

    #[test]
    fn lowering_touches_only_large_offers(offer: u32, hex: bool, other in "[A-Za-z=]{0,8}[0-9]{0,9}") {
        prop_assume!(!other.starts_with("Key="));
        let value = if hex { format!("{offer:#x}") } else { offer.to_string() };
        let expected = if offer > 8192 { "8192" } else { &value };
        let text = |value: &str| format!("{other}\0Key={value}\0MyKey=99999\0").into_bytes();
        prop_assert_eq!(lowered(&text(&value)), text(expected));
    }

    #[test]
    fn lowering_never_lengthens(text in "(Key=|[0-9x]{1,6}|\0|.){0,20}") {
        prop_assert!(lowered(text.as_bytes()).len() <= text.len());
    }

    #[test]
    fn a_burst_is_covered_in_order_whatever_else_is_sent(
        immediate in 0..100u32,
        lengths in prop::collection::vec(1..9000u32, 1..10),
        strays in prop::collection::vec((0..12u32, any::<u32>(), 0..1u32 << 24, any::<bool>()), 10),
    ) {
        let end = immediate + lengths.iter().sum::<u32>();
        let mut burst = Burst::new(immediate, end);
        let mut offset = immediate;
        for (sn, (&len, stray)) in (0..).zip(lengths.iter().zip(strays)) {
            let last = offset + len == end;
            for wrong in [
                data_out(sn + 1, offset, len, last),
                data_out(sn, offset + 1, len, last),
                data_out(sn, offset, len, !last),
                data_out(sn, offset, end - offset + 1, true),
                data_out(stray.0, stray.1 | (1 << 31), stray.2, stray.3),
            ] {
                prop_assert!(burst.accept(&wrong).is_err());
            }
            prop_assert!(!burst.is_complete());
            prop_assert_eq!(burst.accept(&data_out(sn, offset, len, last)), Ok(offset));
            offset += len;
        }
        prop_assert!(burst.is_complete());
        prop_assert!(burst.accept(&data_out(lengths.len() as u32, end, 0, true)).is_err());
    }
}

#[test]
fn the_header_has_the_layout_of_rfc_7145() {
    let at = |key, address| Some(Remote { key, address });
    let buffers = Buffers {
        write: at(0x0102_0304, 5),
        read: at(6, 0x0700_0000_0000_0008),
    };
    let expected = [
        0x1c, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 6, 7, 0, 0, 0, 0, 0, 0, 8,
    ];
    assert_eq!(buffers.encode(), expected);
}

#[test]
fn an_rfc_5046_hello_gets_a_reply_of_its_own_size() {
    let mut bytes = [0x20, 0x11, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0];
    let Ok(Message::Hello(hello)) = Message::parse(&mut bytes) else {
        panic!("not a Hello");
    };
    let reply: HelloReply = hello.answer(16);
    assert_eq!(
        reply.encode().as_bytes(),
        [0x30, 0xa1, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0]
    );
}

#[test]
fn private_data_of_each_kind_of_peer() {
    let advertised = Remote {
        key: 1,
        address: 1000,
    };
    for (bytes, invalidate, reply, solicited) in [
        (&[0x80, 0, 0, 0][..], true, [0x80, 0, 0, 0], 1000),
        (&[0xc0, 0, 0, 0, 9], false, [0xc0, 0, 0, 0], 1000),
        (&[0, 0, 0, 0xc0], false, [0xc0, 0, 0, 0xc0], 1512),
        (&[], false, [0xc0, 0, 0, 0], 1000),
        (&[0; 56], false, [0xc0, 0, 0, 0], 1000),
    ] {
        let peer = PrivateData::parse(bytes);
        assert_eq!((peer.invalidate, peer.encode()), (invalidate, reply));
        assert_eq!(peer.solicited(advertised, 512).address, solicited);
    }
}

#[test]
fn send_targets_is_recognised() {
    for text in [
        &b"SendTargets=All\0"[..],
        b"SendTargets=iqn.x",
        b"SendTargets=eui.1\0a=b\0",
    ] {
        assert!(text::is_send_targets(text));
    }
    for text in [
        &b""[..],
        b"SendTargets=",
        b"SendTargets=Allx",
        b"a=b\0SendTargets=All\0",
    ] {
        assert!(!text::is_send_targets(text));
    }
}
