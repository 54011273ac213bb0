// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA: headers, private data, credits, and calls and replies from end to end.

use std::ops::Range;

use proptest::{collection::vec, prelude::*};
use verbena_wire::{
    rpcrdma::{
        call::{assemble, Source},
        chunk::Segment,
        credits::{Credits, Exhausted, Window, BACK},
        header::{Body, Content, Encoder, Message, Refusal},
        offer::{position, Offer, Size, Way, Written},
        padded,
        private_data::PrivateData,
        reply::{Plan, Results},
        Malformed,
    },
    Remote,
};

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn body(bytes: &[u8]) -> Body<'_> {
    match Message::parse(bytes).unwrap().content {
        Ok(Content::Rpc(body)) => body,
        other => panic!("{other:?}"),
    }
}

fn segment(key: u32, address: usize, len: usize) -> Segment {
    let address = address as u64;
    Segment {
        remote: Remote { key, address },
        len: len as u32,
    }
}

fn span(range: Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

fn header(
    long: bool,
    reads: &[(u32, Segment)],
    writes: &[Vec<Segment>],
    reply: Option<&[Segment]>,
) -> Vec<u8> {
    let encode = |room: &mut [u8]| {
        let writes = writes.iter().map(|chunk| chunk.iter().copied());
        let reply = reply.map(|chunk| chunk.iter().copied());
        Encoder::rpc(room, (7, 9, long), reads.iter().copied(), writes, reply)
    };
    let mut bytes = vec![0xff; encode(&mut []) as usize];
    encode(&mut bytes);
    bytes
}

/// Cuts `range` of the client's memory into segments of up to `step` bytes.
fn cut(range: Range<usize>, step: usize) -> Vec<Segment> {
    let end = range.end;
    range
        .step_by(step)
        .map(|start| segment(1, start, step.min(end - start)))
        .collect()
}

/// What a server makes of a call whose chunks are in `memory`.
fn received(message: &[u8], memory: &[u8]) -> Result<Vec<u8>, Malformed> {
    let (body, mut buffer) = (body(message), Vec::new());
    let layout = assemble(&body, 1 << 20, |range, source| {
        assert_eq!(range.start as usize, buffer.len());
        buffer.extend_from_slice(match source {
            Source::Inline(offset) => &body.inline[offset as usize..][..range.len()],
            Source::Remote(from) => &memory[from.address as usize..][..range.len()],
            Source::Zero => &[0; 3][..range.len()],
        });
    })?;
    let (head, tail) = (layout.head as usize, layout.tail as usize);
    Ok([
        &body.inline[..head],
        &buffer[..layout.buffer as usize],
        &body.inline[tail..],
    ]
    .concat())
}

/// XDR's words, and then some opaque data that may go into a chunk.
fn items() -> impl Strategy<Value = Vec<(Vec<u8>, Vec<u8>)>> {
    let fixed = vec(any::<u32>(), 2..8).prop_map(|fixed| words(&fixed));
    vec((fixed, vec(any::<u8>(), 1..300)), 1..5)
}

/// The whole RPC message, the same without its data, and where the data is in the first.
fn streams(items: &[(Vec<u8>, Vec<u8>)]) -> (Vec<u8>, Vec<u8>, Vec<Range<usize>>) {
    let (mut whole, mut reduced, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for (fixed, data) in items {
        whole.extend(fixed);
        reduced.extend(fixed);
        places.push(whole.len()..whole.len() + data.len());
        whole.extend(data);
        whole.resize(whole.len().next_multiple_of(4), 0);
    }
    whole.extend(b"tail");
    reduced.extend(b"tail");
    (whole, reduced, places)
}

#[test]
fn header_has_the_layout_of_rfc_8166() {
    let (read, write, reply) = (segment(1, 2, 3), segment(4, 5 << 32, 6), segment(7, 8, 9));
    let expected = words(&[
        7, 1, 9, 0, 1, 40, 1, 3, 0, 2, 0, 1, 1, 4, 6, 5, 0, 1, 0, 0, 1, 1, 7, 9, 0, 8,
    ]);
    assert_eq!(
        header(false, &[(40, read)], &[vec![write], vec![]], Some(&[reply])),
        expected
    );

    let parsed = body(&expected);
    let writes: Vec<Vec<_>> = parsed
        .writes()
        .map(|chunk| chunk.segments().collect())
        .collect();
    assert_eq!(parsed.reads().collect::<Vec<_>>(), [(40, read)]);
    assert_eq!(writes, [vec![write], vec![]]);
    assert_eq!(
        parsed.reply.unwrap().segments().collect::<Vec<_>>(),
        [reply]
    );
}

#[test]
fn bad_headers_get_their_verdicts() {
    let content = |header: &[u32]| Message::parse(&words(header))?.content.map(drop);
    assert_eq!(content(&[7, 1, 9, 0, 0, 0]), Err(Malformed::Short));
    assert_eq!(content(&[7, 2, 9, 0, 0, 0, 0]), Err(Malformed::Version(2)));
    assert_eq!(
        content(&[7, 1, 9, 2, 0, 0, 0]),
        Err(Malformed::Procedure(2))
    );
    assert_eq!(content(&[7, 1, 9, 0, 2, 0, 0]), Err(Malformed::Lists));
    assert_eq!(
        content(&[7, 1, 9, 0, 0, 1, u32::MAX]),
        Err(Malformed::Lists)
    );

    let verdict = |bytes: Vec<u8>| Message::parse(&bytes).unwrap().content.map(drop);
    let many = |count| header(false, &[], &[], Some(&cut(0..count, 1)));
    assert_eq!(verdict(many(256)), Ok(()));
    assert_eq!(verdict(many(257)), Err(Malformed::TooManyChunks));
    assert_eq!(verdict(header(false, &[], &vec![vec![]; 8], None)), Ok(()));
    assert_eq!(
        verdict(header(false, &[], &vec![vec![]; 9], None)),
        Err(Malformed::TooManyChunks)
    );
}

#[test]
fn refusals_have_the_layout_of_rfc_8166() {
    for (refusal, expected) in [
        (Refusal::Version, words(&[7, 1, 9, 4, 1, 1, 1])),
        (Refusal::Chunk, words(&[7, 1, 9, 4, 2])),
    ] {
        let mut room = [0; 28];
        let len = Encoder::refusal(&mut room, 7, 9, refusal) as usize;
        assert_eq!(room[..len], expected);
        assert_eq!(
            Message::parse(&expected).unwrap().content,
            Ok(Content::Refused(refusal))
        );
    }
}

#[test]
fn private_data_settles_on_the_smaller_sizes() {
    let ours = PrivateData {
        send: 8192,
        receive: 16384,
        invalidate: true,
    };
    assert_eq!(ours.encode(), [0xf6, 0xab, 0x0e, 0x18, 1, 1, 7, 15]);

    let linux = ours.agree(&[0, 0, 0, 0, 0xf6, 0xab, 0x0e, 0x18, 1, 1, 31, 3, 0]);
    assert_eq!(
        (linux.send, linux.receive, linux.invalidate, linux.legacy),
        (4096, 16384, true, false)
    );
    let illumos = ours.agree(&[0; 56]);
    assert_eq!(
        (illumos.send, illumos.receive, illumos.buffer),
        (1024, 1024, 4096)
    );
    assert_eq!((illumos.invalidate, illumos.legacy), (false, true));
}

#[test]
fn credits_start_at_one_and_are_lost_only_when_nobody_waits() {
    let mut credits = Credits::default();
    assert_eq!(
        [credits.take(8), credits.take(8)],
        [Ok(()), Err(Exhausted::Wait)]
    );
    credits.answered(100, true);
    assert_eq!([credits.take(2), credits.take(2)], [Ok(()), Ok(())]);
    credits.abandon();
    assert_eq!(credits.take(2), Err(Exhausted::Wait));
    credits.abandon();
    assert_eq!(credits.take(2), Err(Exhausted::Lost));
    credits.answered(0, false);
    credits.answered(0, false);
    assert_eq!(credits.take(2), Ok(()));
}

#[test]
fn a_reply_must_fill_the_offered_segments_in_order() {
    let size = |total, placeable| Size { total, placeable };
    let mut offer = Offer::plan(size(100, 0), size(9000, 8192), 4096, 4096);
    assert_eq!((offer.call, offer.reply), (Way::Inline, Way::Placed));
    offer.push(segment(1, 0, 4096), false).unwrap();
    offer.push(segment(2, 0, 4096), false).unwrap();

    let check = |used: &[(u32, usize)]| {
        let chunk = used
            .iter()
            .map(|&(key, len)| segment(key, 0, len))
            .collect();
        offer.check(&body(&header(false, &[], &[chunk], None)))
    };
    assert_eq!(check(&[(1, 4096), (2, 5)]), Ok(Written::Placed(4101)));
    assert_eq!(check(&[(1, 7)]), Ok(Written::Placed(7)));
    for wrong in [
        &[(1, 4097)][..],
        &[(2, 1)],
        &[(1, 7), (2, 1)],
        &[(1, 0), (2, 0), (3, 0)],
    ] {
        assert_eq!(check(wrong), Err(Malformed::NotOffered));
    }
    let long = header(true, &[], &[], Some(&[segment(1, 0, 100)]));
    assert_eq!(offer.check(&body(&long)), Err(Malformed::NotOffered));
}

#[test]
fn placed_data_follows_its_length() {
    assert_eq!(position(&words(&[0, 0, 5]), 5, 100), Ok(12));
    assert_eq!(position(&words(&[0, 5, 1]), 8, 8), Ok(8));
    assert_eq!(position(&words(&[0, 5, 1]), 9, 8), Err(Malformed::Misfit));
}

proptest! {
    #[test]
    fn any_message_is_laid_out_within_its_limits(
        start in vec(prop_oneof![0..3_u32, 0..64_u32, any::<u32>()], 0..40),
        long in any::<bool>(),
        (offset, len, total) in any::<(u32, u32, u32)>(),
    ) {
        let bytes = [words(&[7, 1, 9, long.into()]), words(&start)].concat();
        if let Ok(Message { content: Ok(Content::Rpc(body)), .. }) = Message::parse(&bytes) {
            let laid_out = assemble(&body, 4096, |range, source| {
                assert!(range.start < range.end && range.end <= 4096);
                if let Source::Inline(offset) = source {
                    assert!(offset as usize + range.len() <= body.inline.len());
                }
            });
            if let Ok(layout) = laid_out {
                prop_assert!(layout.head <= layout.tail && layout.tail as usize <= body.inline.len());
            }
            let mut results = Results::default();
            let _ = results.mark(&body, offset, len);
            if let Ok(plan) = Plan::new(&body, &results, total, 1024) {
                prop_assert!(plan.header + plan.long.map_or(plan.rest, |_| 0) <= 1024);
            }
        }
    }

    #[test]
    fn a_call_is_put_together_as_it_was(items in items(), long in any::<bool>(), step in 8..200_usize) {
        let (whole, reduced, places) = streams(&items);
        let memory = [&whole[..], &reduced].concat();
        let mut reads = Vec::new();
        if long {
            reads.extend(cut(whole.len()..memory.len(), step).into_iter().map(|part| (0, part)));
        }
        for place in places {
            let position = place.start as u32;
            reads.extend(cut(place, step).into_iter().map(|part| (position, part)));
        }
        let inline = if long { &[][..] } else { &reduced };
        let message = [&header(long, &reads, &[], None), inline].concat();
        prop_assert_eq!(received(&message, &memory), Ok(whole));
    }

    #[test]
    fn a_reply_is_spread_over_its_chunks(items in items(), step in 50..400_usize, spare in 0..200_u32) {
        let (whole, reduced, places) = streams(&items);
        let room = |index: usize| cut(index * 400..index * 400 + 400, step);
        let writes: Vec<_> = (0..places.len()).map(room).collect();
        let call = header(false, &[], &writes, Some(&room(4)));
        let (body, mut results) = (body(&call), Results::default());
        for place in &places {
            results.mark(&body, place.start as u32, place.len() as u32).unwrap();
        }
        let plan = Plan::new(&body, &results, whole.len() as u32, call.len() as u32 + spare).unwrap();

        let mut memory = [0; 2000];
        for (part, to) in plan.placed().flat_map(|(chunk, result)| chunk.place(result)) {
            memory[to.address as usize..][..part.len()].copy_from_slice(&whole[span(part)]);
        }
        let rest: Vec<u8> = plan.remainder().flat_map(|part| whole[span(part)].to_vec()).collect();
        prop_assert_eq!(plan.long.is_some(), reduced.len() as u32 > spare);
        prop_assert_eq!(rest, reduced);

        let mut reply = vec![0; plan.header as usize];
        plan.encode(&mut reply, 7, 9);
        for (index, (chunk, (_, data))) in self::body(&reply).writes().zip(&items).enumerate() {
            prop_assert_eq!(&memory[index * 400..][..chunk.capacity() as usize], &data[..]);
        }
    }

    #[test]
    fn a_planned_call_fits_its_threshold(
        fixed in 40..2000_u32,
        data in 0..3000_u32,
        reply in 24..3000_u32,
        placeable in any::<bool>(),
    ) {
        let call = Size { total: fixed + padded(data), placeable: data * u32::from(placeable) };
        let mut offer = Offer::plan(call, Size { total: reply, placeable: 0 }, 1024, 1024);
        for (way, for_call) in [(offer.call, true), (offer.reply, false)] {
            for _ in 0..2 * u32::from(way != Way::Inline) {
                offer.push(segment(1, 0, 1), for_call).unwrap();
            }
        }
        let inline = match offer.call {
            Way::Inline => call.total,
            Way::Placed => fixed,
            Way::Long => 0,
        };
        prop_assert!(offer.encode(&mut [], 7, 9, fixed) + inline <= 1024);
        prop_assert_eq!(offer.reply == Way::Inline, reply + 28 <= 1024);
    }

    #[test]
    fn a_window_grants_no_more_than_its_receives(limit in 4..200_u32, depths in vec(0..300_u32, 0..50)) {
        let mut window = Window::new(limit);
        for depth in depths {
            window.observe(depth);
            let receives = window.wanted_receives();
            prop_assert!((depth.min(limit)..=limit).contains(&window.backed(receives)));
            prop_assert!(window.backed(receives - 1) + BACK < receives);
        }
    }
}
