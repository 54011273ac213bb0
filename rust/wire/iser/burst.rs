// SPDX-License-Identifier: GPL-2.0

//! The unsolicited Data-Out PDUs that follow a write command.

use super::{pdu::Bhs, Malformed};

/// The progress of one command's first burst.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    received: u32,
    end: u32,
    data_sn: u32,
}

impl Burst {
    /// A burst that runs to `end`, of which `immediate` bytes came with the command.
    pub fn new(immediate: u32, end: u32) -> Self {
        Self {
            received: immediate,
            end,
            data_sn: 0,
        }
    }

    /// Checks the next Data-Out, and returns the offset of its data.
    ///
    /// The PDUs must cover the burst in order and without a gap, so a buffer
    /// filled from them holds nothing of its earlier use.
    pub fn accept(&mut self, bhs: &Bhs) -> Result<u32, Malformed> {
        let (offset, length) = (bhs.offset(), bhs.data_len());
        let next = offset.checked_add(length).filter(|&next| {
            !self.is_complete()
                && offset == self.received
                && bhs.data_sn() == self.data_sn
                && next <= self.end
                && bhs.is_final() == (next == self.end)
        });
        self.received = next.ok_or(Malformed::DataOut {
            offset,
            length,
            expected: self.received,
            end: self.end,
        })?;
        self.data_sn = self.data_sn.wrapping_add(1);
        Ok(offset)
    }

    /// The bytes received so far.
    pub fn received(&self) -> u32 {
        self.received
    }

    /// Whether the last PDU has come.
    pub fn is_complete(&self) -> bool {
        self.received >= self.end
    }
}
