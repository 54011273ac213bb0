// SPDX-License-Identifier: GPL-2.0

//! The `key=value` lists of login and text PDUs.

/// Reads an iSCSI number: decimal, or hexadecimal after `0x`.
pub fn number(text: &[u8]) -> Option<u32> {
    let (digits, radix) = match text {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits => (digits, 10),
    };
    u32::from_str_radix(core::str::from_utf8(digits).ok()?, radix).ok()
}

/// Returns `text` in pieces, with every offer for `key` above `limit` lowered to it.
///
/// `limit` is a number in decimal. The pieces are never longer than `text`, and
/// only a number is replaced: whoever negotiates still sees any nonsense.
pub fn lower<'a>(
    text: &'a [u8],
    key: &'a [u8],
    limit: &'a [u8],
) -> impl Iterator<Item = &'a [u8]> + 'a {
    text.split_inclusive(|&byte| byte == 0)
        .flat_map(move |pair| {
            let offer = pair
                .strip_prefix(key)
                .and_then(|rest| rest.strip_prefix(b"="));
            let (value, end): (_, &[u8]) = match offer {
                Some([value @ .., 0]) => (value, b"\0"),
                other => (other.unwrap_or_default(), b""),
            };
            if number(value) > number(limit) && value.len() >= limit.len() {
                [key, b"=", limit, end]
            } else {
                [pair, b"", b"", b""]
            }
        })
}

/// Whether a text request asks for all targets or for one by name.
pub fn is_send_targets(text: &[u8]) -> bool {
    let pair = text.split(|&byte| byte == 0).next().unwrap_or_default();
    pair.strip_prefix(b"SendTargets=").is_some_and(|value| {
        value == b"All" || value.starts_with(b"iqn.") || value.starts_with(b"eui.")
    })
}
