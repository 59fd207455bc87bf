//! Round distances between the ticks of a chart's axis.

use crate::units::SECOND;

const DAY: u64 = 86_400 * SECOND;

/// In seconds: what divides a minute, an hour or a day evenly.
const CLOCK_STEPS: [u64; 13] = [15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200];

/// The smallest of 1, 2 or 5 times a power of ten that is at least `least`.
pub fn step(least: f64) -> f64 {
    let decade = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * decade)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * decade)
}

/// The smallest [`step`] of bytes, KiB, MiB and so on that is at least `least_bytes`.
pub fn size_step(least_bytes: f64) -> f64 {
    let unit = 1024f64.powf(least_bytes.log(1024.0).floor().max(0.0));
    match step((least_bytes / unit).max(1.0)) {
        1000.0.. => 1024.0 * unit,
        units => units * unit,
    }
}

/// The shortest round time that is at least `least_ns`, and at least a microsecond.
pub fn time_step(least_ns: u64) -> u64 {
    if least_ns <= 10 * SECOND {
        return step(least_ns.max(1_000) as f64).round() as u64;
    }
    let mut on_the_clock = CLOCK_STEPS.into_iter().map(|seconds| seconds * SECOND);
    on_the_clock.find(|step| *step >= least_ns).unwrap_or(least_ns.div_ceil(DAY).saturating_mul(DAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_round_in_their_unit() {
        assert_eq!([1.0, 1.1, 30.0, 501.0].map(step), [1.0, 2.0, 50.0, 1000.0]);
        assert_eq!([0.2, 3000.0, 600.0 * 1024.0].map(size_step), [1.0, 5.0 * 1024.0, 1024.0 * 1024.0]);
        assert_eq!([0, 3 * SECOND / 10].map(time_step), [1_000, SECOND / 2]);
        assert_eq!([6, 11, 61, 90_000].map(|s| time_step(s * SECOND) / SECOND), [10, 15, 120, 172_800]);
    }
}
