//! Numbers as strings of block glyphs: sparklines and horizontal bars.

const RISING: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDENING: [char; 8] = [' ', '▏', '▎', '▍', '▌', '▋', '▊', '▉'];

/// `value` as a number of `steps` out of `top`. Anything above zero shows.
pub(crate) fn scaled(value: u64, top: u64, steps: u32) -> u32 {
    if value == 0 || top == 0 || steps == 0 {
        return 0;
    }
    let nearest = (u128::from(value.min(top)) * u128::from(steps) + u128::from(top / 2)) / u128::from(top);
    (nearest as u32).max(1)
}

pub(crate) fn rising(eighths: u32) -> char {
    RISING[eighths.min(8) as usize]
}

pub(crate) fn sparkline(values: &[u64]) -> String {
    let top = values.iter().copied().max().unwrap_or(0);
    // The tallest blocks are left out, so that the lines of neighbouring rows do not touch.
    values.iter().map(|&value| rising(scaled(value, top, 6))).collect()
}

pub(crate) fn bar(value: u64, top: u64, cells: u16) -> String {
    let eighths = scaled(value, top, u32::from(cells) * 8) as usize;
    let mut bar = "█".repeat(eighths / 8);
    if let part @ 1.. = eighths % 8 {
        bar.push(WIDENING[part]);
    }
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_amount_differs_from_none() {
        assert_eq!(sparkline(&[0, 1, u64::MAX / 2, u64::MAX]), " ▁▃▆");
        assert_eq!([0, 1, 550, 1000].map(|value| bar(value, 1000, 3)), ["", "▏", "█▋", "███"]);
    }
}
