//! x86-64: recognises the call instruction that a return address follows.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// Its target lies this far from the return address.
    Direct(isize),
    Indirect,
}

/// `code` is the eight bytes before the return address, as one word.
pub(crate) fn call_ending(code: usize) -> Option<Call> {
    let bytes = code.to_le_bytes();
    if (0..7).any(|start| indirect_call_length(&bytes[start..]) == Some(8 - start)) {
        return Some(Call::Indirect);
    }
    (bytes[3] == 0xe8).then_some(Call::Direct(code as isize >> 32))
}

/// Of an `FF /2` instruction, without its prefixes.
fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let &[0xff, operand, ref rest @ ..] = code else { return None };
    let (mode, operation, register) = (operand >> 6, operand >> 3 & 7, operand & 7);
    let has_index = mode != 3 && register == 4;
    let base = if has_index { *rest.first()? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    (operation == 2).then_some(2 + usize::from(has_index) + displacement)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(instruction: &[u8]) -> Option<Call> {
        let mut bytes = [0x90; 8];
        bytes[8 - instruction.len()..].copy_from_slice(instruction);
        call_ending(usize::from_le_bytes(bytes))
    }

    #[test]
    fn every_form_of_call_is_known_and_no_jump() {
        assert_eq!(after(&[0xe8, 0xf0, 0xff, 0xff, 0xff]), Some(Call::Direct(-16)));
        for call in [
            &[0x41, 0xff, 0xd2][..],
            &[0xff, 0x10],
            &[0xff, 0x14, 0xc8],
            &[0xff, 0x55, 0x08],
            &[0xff, 0x54, 0x24, 0x08],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0xff, 0x93, 1, 2, 3, 4],
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4],
            &[0xff, 0x94, 0x24, 1, 2, 3, 4],
        ] {
            assert_eq!(after(call), Some(Call::Indirect), "{call:x?}");
        }
        for other in [&[0xff, 0xe0][..], &[0xe9, 1, 2, 3, 4], &[0xff, 0xd0, 0x90], &[0xff, 0x15, 1], &[0xc3]]
        {
            assert_eq!(after(other), None, "{other:x?}");
        }
    }
}
