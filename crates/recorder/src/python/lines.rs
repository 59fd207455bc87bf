//! The three formats in which a code object says which line each instruction is on.
//!
//! A program can put any bytes there with `code.replace`, so nothing here trusts them.

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// `co_lnotab`, up to 3.9.
    Increments,
    /// `co_linetable` in 3.10.
    Ranges,
    /// `co_linetable` from 3.11, which has columns too.
    Locations,
}

/// The line of instructions that the compiler made up.
pub(super) const NO_LINE: i32 = 0;

/// Calls `run(end, line)` for each run of instructions, in order. `end` counts units of two bytes from the
/// start of the bytecode. Returns the line of any instructions after the last run.
pub(super) fn decode(format: Format, table: &[u8], first_line: i32, run: &mut dyn FnMut(usize, i32)) -> i32 {
    let (mut line, mut bytes) = (first_line, 0usize);
    match format {
        Format::Increments => {
            for &[length, change] in table.as_chunks().0 {
                bytes += usize::from(length);
                run(bytes.div_ceil(2), line);
                line = line.wrapping_add((change as i8).into());
            }
            return line;
        }
        Format::Ranges => {
            for &[length, change] in table.as_chunks().0 {
                bytes += usize::from(length);
                if change as i8 == i8::MIN {
                    run(bytes.div_ceil(2), NO_LINE);
                } else {
                    line = line.wrapping_add((change as i8).into());
                    run(bytes.div_ceil(2), line);
                }
            }
        }
        Format::Locations => {
            // Only the first byte of an entry has its top bit set.
            for (at, &first) in table.iter().enumerate().filter(|&(_, &byte)| byte >= 0x80) {
                let kind = first >> 3 & 15;
                bytes += 2 * (usize::from(first & 7) + 1);
                line = line.wrapping_add(match kind {
                    10..=12 => i32::from(kind - 10),
                    13 | 14 => signed_number(&table[at + 1..]),
                    _ => 0,
                });
                run(bytes / 2, if kind == 15 { NO_LINE } else { line });
            }
        }
    }
    NO_LINE
}

/// Six bits a byte, lowest first, with bit 6 set where more follow. The lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let mut value = 0u32;
    for (shift, &byte) in (0..32).step_by(6).zip(bytes) {
        value |= u32::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    let magnitude = (value >> 1) as i32;
    if value & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line of each unit, and of those after them.
    fn lines(format: Format, table: &[u8]) -> (Vec<i32>, i32) {
        let mut lines = Vec::new();
        let last = decode(format, table, 10, &mut |end, line| lines.resize(end, line));
        (lines, last)
    }

    #[test]
    fn increments_may_take_several_pairs_and_go_back() {
        let (lines, last) = lines(Format::Increments, &[0, 1, 4, 127, 0, 73, 255, 0, 3, -5i8 as u8]);
        assert_eq!((lines, last), ([vec![11; 2], vec![211; 129]].concat(), 206));
    }

    #[test]
    fn a_range_without_a_line_leaves_the_count_alone() {
        let table = [2, 1, 4, 0x80, 0, 127, 2, 3, 2, -2i8 as u8];
        assert_eq!(lines(Format::Ranges, &table), (vec![11, NO_LINE, NO_LINE, 141, 139], NO_LINE));
    }

    #[test]
    fn each_kind_of_location_moves_the_line_its_own_way() {
        let entry = |kind: u8, units: u8| 0x80 | kind << 3 | (units - 1);
        let table = [
            &[entry(3, 1), 0x12][..],
            &[entry(12, 2), 4, 9],
            &[entry(15, 1)],
            &[entry(13, 1), 0x48, 0x03],
            &[entry(14, 1), 0x07, 0, 5, 6],
        ];
        assert_eq!(lines(Format::Locations, &table.concat()).0, [10, 12, 12, NO_LINE, 112, 109]);
    }

    #[test]
    fn a_table_that_breaks_off_keeps_its_sound_start() {
        assert_eq!(lines(Format::Locations, &[0xd8, 0, 0, 0xf0]).0, [11, 11]);
        assert_eq!(
            lines(Format::Locations, &[0xd8, 0xe8, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f, 0x7f]).0[0],
            11
        );
        assert_eq!(lines(Format::Ranges, &[2, 1, 9]).0, [11]);
    }
}
