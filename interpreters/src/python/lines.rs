//! Decodes the three formats of a code object's line table.

/// Runs of instructions, as the byte offset at which each ends and its line. Line 0 stands for none.
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    pub fn decode(minor: u8, table: &[u8], first_line: u32) -> Option<Self> {
        let mut lines = Self(vec![]);
        match minor {
            ..=9 => lines.add_lnotab(table, first_line),
            10 => lines.add_linetable(table, first_line),
            _ => lines.add_locations(table, first_line),
        }?;
        Some(lines)
    }

    pub fn at(&self, offset: u32) -> u32 {
        self.0.get(self.0.partition_point(|&(end, _)| end <= offset)).map_or(0, |&(_, line)| line)
    }

    pub fn runs(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, bytes: u32, line: u32) {
        match self.0.last_mut() {
            Some((end, last)) if *last == line => *end = end.saturating_add(bytes),
            last => {
                let start = last.map_or(0, |&mut (end, _)| end);
                self.0.push((start.saturating_add(bytes), line));
            }
        }
    }

    /// Pairs of a length, and the change of line that follows it.
    fn add_lnotab(&mut self, table: &[u8], mut line: u32) -> Option<()> {
        for &[bytes, change] in table.as_chunks().0 {
            self.add(bytes.into(), line);
            line = line.checked_add_signed(change.cast_signed().into())?;
        }
        self.add(u32::MAX, line);
        Some(())
    }

    /// Pairs of a length, and the change of line that precedes it.
    fn add_linetable(&mut self, table: &[u8], mut line: u32) -> Option<()> {
        for &[bytes, change] in table.as_chunks().0 {
            if change.cast_signed() == i8::MIN {
                self.add(bytes.into(), 0);
            } else {
                line = line.checked_add_signed(change.cast_signed().into())?;
                self.add(bytes.into(), line);
            }
        }
        Some(())
    }

    /// Only the first byte of an entry has its top bit set. That byte has the entry's form and its length in
    /// instructions.
    fn add_locations(&mut self, table: &[u8], mut line: u32) -> Option<()> {
        const NO_LOCATION: u8 = 15;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (head, rest) = entry.split_first()?;
            let form = head >> 3 & 15;
            line = line.checked_add_signed(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(rest)?,
                _ => 0,
            })?;
            self.add(2 * (u32::from(head & 7) + 1), if form == NO_LOCATION { 0 } else { line });
        }
        Some(())
    }
}

/// Six bits a byte, lowest first. The number's lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i32::from(byte & 0x3f));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}
