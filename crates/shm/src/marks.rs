//! Which of a program's marks are kept, and which of those end an interval.
//!
//! A program may mark every request. So each *family* of names has an allowance, and a flood of one leaves
//! the others alone. The recorder applies it to one process, and the collector to all together.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

/// A program's longer names are cut here.
pub const MAX_NAME_BYTES: usize = 200;

/// Families beyond this many share their allowances.
const FAMILIES: usize = 256;
/// How many marks may come at once: of one family, and of all.
const CUTS_AT_ONCE: [u64; 2] = [16, 32];
const KEPT_AT_ONCE: [u64; 2] = [500, 2000];
/// Once an allowance has been overrun, the next mark uses up this many times as much.
const FLOOD_FACTOR: u64 = 10;
/// What a mark uses up of its family's allowance doubles after each so many, or months of them would fill the file.
const MARKS_PER_DOUBLING: u64 = 2048;
/// No mark uses up more than this, beyond its wait.
const LONGEST_NS: u64 = 600_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// An interval ends at it.
    Exact,
    /// It is listed, inside an interval.
    Kept,
    Dropped,
}

/// A leaky bucket. Threads may race for it, and a few more marks then pass. Zeros are a fresh one.
struct Allowance {
    /// When it will be whole again.
    whole_at_ns: AtomicU64,
    was_overrun: AtomicBool,
    /// How long the program waited at the last mark. That time must not earn it another.
    waited_ns: AtomicU64,
}

impl Allowance {
    const fn new() -> Self {
        Self {
            whole_at_ns: AtomicU64::new(0),
            was_overrun: AtomicBool::new(false),
            waited_ns: AtomicU64::new(0),
        }
    }

    fn grant(&self, at_once: u64, doublings: u64, now_ns: u64, interval_ns: u64) -> bool {
        let used_ns = self.whole_at_ns.load(Relaxed).saturating_sub(now_ns);
        if used_ns > interval_ns.saturating_mul(at_once - 1) {
            // Every thread of a flood comes here, so the line is written only once.
            if !self.was_overrun.load(Relaxed) {
                self.was_overrun.store(true, Relaxed);
            }
            return false;
        }
        let factor = if self.was_overrun.swap(false, Relaxed) { FLOOD_FACTOR } else { 1 };
        let cost_ns = interval_ns.saturating_mul(factor << doublings).min(LONGEST_NS.max(interval_ns));
        let cost_ns = cost_ns.saturating_add(self.waited_ns.swap(0, Relaxed).saturating_mul(factor));
        self.whole_at_ns.store(now_ns.saturating_add(used_ns).saturating_add(cost_ns), Relaxed);
        true
    }
}

struct Allowances {
    cuts: Allowance,
    kept: Allowance,
    granted: AtomicU64,
}

impl Allowances {
    const fn new() -> Self {
        Self { cuts: Allowance::new(), kept: Allowance::new(), granted: AtomicU64::new(0) }
    }
}

pub struct Pace {
    families: [Allowances; FAMILIES],
    all: Allowances,
}

impl Default for Pace {
    fn default() -> Self {
        Self::new()
    }
}

impl Pace {
    pub const fn new() -> Self {
        Self { families: [const { Allowances::new() }; FAMILIES], all: Allowances::new() }
    }

    /// `may_cut` is false for a mark that its program has not waited at.
    pub fn admit(&self, name: &[u8], may_cut: bool, now_ns: u64, interval_ns: u64) -> Fate {
        let family = &self.families[family_of(name)];
        let grant = |[of_family, of_all]: [&Allowance; 2], at_once: [u64; 2]| {
            let doublings = (family.granted.load(Relaxed) / MARKS_PER_DOUBLING).min(32);
            let is_granted = of_family.grant(at_once[0], doublings, now_ns, interval_ns)
                && of_all.grant(at_once[1], 0, now_ns, interval_ns);
            if is_granted {
                family.granted.fetch_add(1, Relaxed);
            }
            is_granted
        };
        if may_cut && grant([&family.cuts, &self.all.cuts], CUTS_AT_ONCE) {
            Fate::Exact
        } else if grant([&family.kept, &self.all.kept], KEPT_AT_ONCE) {
            Fate::Kept
        } else {
            Fate::Dropped
        }
    }

    /// The program has waited this long at an exact mark.
    pub fn waited(&self, name: &[u8], ns: u64) {
        self.families[family_of(name)].cuts.waited_ns.store(ns, Relaxed);
    }
}

/// Words with a digit are left out, so that `request 17` and `request 5f3a` are one family.
fn family_of(name: &[u8]) -> usize {
    let words = name.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    let letters = words.filter(|word| !word.iter().any(u8::is_ascii_digit)).flatten();
    let hash = letters.fold(0u64, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (hash >> 32) as usize % FAMILIES
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL_NS: u64 = 100_000_000;

    /// How many of the marks, one every `step_ns`, are exact and how many are only kept.
    fn fates(pace: &Pace, marks: u64, step_ns: u64, name: impl Fn(u64) -> String) -> [usize; 2] {
        let fates: Vec<_> =
            (0..marks).map(|at| pace.admit(name(at).as_bytes(), true, at * step_ns, INTERVAL_NS)).collect();
        [Fate::Exact, Fate::Kept].map(|wanted| fates.iter().filter(|&&fate| fate == wanted).count())
    }

    #[test]
    fn a_burst_and_one_mark_an_interval_are_all_exact() {
        assert_eq!(fates(&Pace::new(), 16, 0, |_| "step".into()), [16, 0]);
        assert_eq!(fates(&Pace::new(), 2000, INTERVAL_NS, |_| "step".into()), [2000, 0]);
    }

    #[test]
    fn a_flood_is_thinned_and_spares_other_names() {
        let pace = Pace::new();
        let [exact, kept] = fates(&pace, 100_000, 100_000, |at| format!("request {at:05x}0"));
        assert!((16..30).contains(&exact) && (500..520).contains(&kept), "{exact} and {kept}");
        assert_eq!(pace.admit(b"done", true, 100_000 * 100_000, INTERVAL_NS), Fate::Exact);
    }

    #[test]
    fn a_flood_spends_a_tenth_of_its_time_waiting_however_long_a_wait_is() {
        const WAIT_NS: u64 = 30 * INTERVAL_NS;
        let (pace, mut now_ns, mut waits) = (Pace::new(), 0, 0);
        while now_ns < 2000 * WAIT_NS {
            now_ns += INTERVAL_NS / 10;
            if pace.admit(b"request", true, now_ns, INTERVAL_NS) == Fate::Exact {
                pace.waited(b"request", WAIT_NS);
                (now_ns, waits) = (now_ns + WAIT_NS, waits + 1);
            }
        }
        assert!((180..220).contains(&waits), "{waits}");
    }

    #[test]
    fn a_month_of_marks_stays_small() {
        let (pace, marks, step_ns) = (Pace::new(), 30 * 86_400 / 4, 40 * INTERVAL_NS);
        let [exact, kept] = fates(&pace, marks, step_ns, |_| "request".into());
        assert!(exact + kept < 30_000, "{exact} and {kept}");
        assert_eq!(pace.admit(b"deploy", true, marks * step_ns, INTERVAL_NS), Fate::Exact);
    }
}
