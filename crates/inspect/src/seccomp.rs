//! What a seccomp filter would do to a system call.

/// `AUDIT_ARCH_X86_64`.
#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    Allow,
    /// The call fails with an error.
    Refuse,
    /// The call kills, traps, or goes to a supervisor.
    Harm,
}

/// `instruction` gives the filter's instructions by their index, each as one word.
#[cold]
pub fn verdict(instruction: &dyn Fn(usize) -> Option<u64>, number: usize, arguments: &[usize; 6]) -> Verdict {
    match run(instruction, number, arguments).map(|action| action >> 16) {
        Some(0x7fff | 0x7ffc) => Verdict::Allow,
        Some(0x0005) => Verdict::Refuse,
        _ => Verdict::Harm,
    }
}

/// Classic BPF over a `seccomp_data`. `None` for an instruction that seccomp does not take.
fn run(program: &dyn Fn(usize) -> Option<u64>, number: usize, arguments: &[usize; 6]) -> Option<u32> {
    let field = |offset: u32| match offset / 4 {
        0 => Some(number as u32),
        1 => Some(AUDIT_ARCH),
        2 | 3 => Some(0),
        word => arguments.get(word as usize / 2 - 2).map(|argument| (argument >> (word % 2 * 32)) as u32),
    };
    let (mut a, mut x, mut scratch, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let instruction = program(next)?;
        next += 1;
        let (code, k) = (instruction as u16, (instruction >> 32) as u32);
        let operand = if code & 8 == 0 { k } else { x };
        let skip = |holds: bool| usize::from((instruction >> if holds { 16 } else { 24 }) as u8);
        match code {
            0x00 => a = k,
            0x01 => x = k,
            0x02 => *scratch.get_mut(k as usize)? = a,
            0x03 => *scratch.get_mut(k as usize)? = x,
            0x20 => a = field(k)?,
            0x60 => a = *scratch.get(k as usize)?,
            0x61 => x = *scratch.get(k as usize)?,
            0x80 => a = 64,
            0x81 => x = 64,
            0x07 => x = a,
            0x87 => a = x,
            0x06 => return Some(k),
            0x16 => return Some(a),
            0x05 => next += k as usize,
            0x15 | 0x1d => next += skip(a == operand),
            0x25 | 0x2d => next += skip(a > operand),
            0x35 | 0x3d => next += skip(a >= operand),
            0x45 | 0x4d => next += skip(a & operand != 0),
            0x04 | 0x0c => a = a.wrapping_add(operand),
            0x14 | 0x1c => a = a.wrapping_sub(operand),
            0x24 | 0x2c => a = a.wrapping_mul(operand),
            0x34 | 0x3c => a = a.checked_div(operand)?,
            0x44 | 0x4c => a |= operand,
            0x54 | 0x5c => a &= operand,
            0x64 | 0x6c => a = a.wrapping_shl(operand),
            0x74 | 0x7c => a = a.wrapping_shr(operand),
            0xa4 | 0xac => a ^= operand,
            0x84 => a = a.wrapping_neg(),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_sees_the_call_and_its_arguments() {
        const ALLOW: u32 = 0x7fff_0000;
        // Allows only mmap without PROT_EXEC.
        let program = [
            (0x20, 0, 0, 0),
            (0x15, 0, 3, 9),
            (0x20, 0, 0, 32),
            (0x45, 1, 0, 4),
            (6, 0, 0, ALLOW),
            (6, 0, 0, 0),
        ]
        .map(|(code, yes, no, k): (u64, u64, u64, u32)| code | yes << 16 | no << 24 | u64::from(k) << 32);
        let (program, cut) =
            (|at: usize| program.get(at).copied(), |at: usize| program[..3].get(at).copied());
        assert_eq!(run(&program, 9, &[0, 4096, 3, 0, 0, 0]), Some(ALLOW));
        assert_eq!(run(&program, 9, &[0, 4096, 7, 0, 0, 0]), Some(0));
        assert_eq!(run(&program, 2, &[0; 6]), Some(0));
        assert_eq!(run(&cut, 9, &[0; 6]), None);
    }
}
