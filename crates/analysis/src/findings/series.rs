//! Tells growth and spikes from their harmless look-alikes, in a plain series of evenly spaced levels.

/// With fewer samples than this, any shape can pass for any other.
pub(super) const FEWEST_SAMPLES: usize = 8;

/// A stretch of samples, both ends included, over which the level kept rising.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rise {
    pub(super) first: usize,
    pub(super) last: usize,
    /// From here to `last` the level is flat, which is no part of the rise's rate or length.
    pub(super) last_step: usize,
    /// What the trend gained over the stretch, without the noise around it.
    pub(super) gained: u64,
}

/// The longest rise of at least `least` that lasts until the series ends or is released at its end.
pub(super) fn sustained_rise(levels: &[u64], least: u64) -> Option<Rise> {
    // Most sites leave here, and there may be 100,000 of them.
    if levels.iter().max()? - levels.iter().min()? < least / 2 {
        return None;
    }
    let levels = without_final_release(levels);
    let count = levels.len();
    // Later starts find a leak that follows a large warm-up, or that begins late.
    [0, count / 8, count / 4, count / 2, count * 5 / 8].into_iter().find_map(|start| {
        let first = start + levels[start..].windows(2).position(|pair| pair[0] != pair[1])?;
        let (before, stretch) = levels.split_at(first);
        if stretch.len() < FEWEST_SAMPLES || stretch.len() * 3 < count {
            return None;
        }
        let gained = staircase(stretch).or_else(|| trend(stretch))?;
        (gained >= least && !regains_lost_ground(before, stretch, gained)).then_some(Rise {
            first,
            last: count - 1,
            last_step: levels.windows(2).rposition(|pair| pair[0] != pair[1])? + 1,
            gained,
        })
    })
}

/// A [`sustained_rise`] of a site's blocks, which may have a table among them that doubles now and then.
pub(super) fn growth(levels: &[u64], least: u64) -> Option<Rise> {
    if levels.iter().max()? - levels.iter().min()? < least / 2 {
        return None;
    }
    let beside_doublings = || {
        let smooth = without_doublings(without_final_release(levels))?;
        let rise = sustained_rise(&smooth, least / 4)?;
        let doubled = |at: usize| levels[at] - smooth[at];
        Some(Rise { gained: rise.gained + doubled(rise.last) - doubled(rise.first), ..rise })
    };
    let rise = from_its_start(levels, sustained_rise(levels, least / 4).or_else(beside_doublings)?);
    let stretch = &levels[rise.first..=rise.last];
    let gained = match hardly_falls(stretch) {
        true => levels[rise.last].saturating_sub(levels[rise.first]),
        false => rise.gained.min(stretch.iter().max()? - stretch.iter().min()?),
    };
    (gained >= least).then_some(Rise { gained, ..rise })
}

/// Whether no fall amounts to much, beside what the levels gain from the first to the last.
pub(super) fn hardly_falls(levels: &[u64]) -> bool {
    let [first, .., last] = *levels else { return true };
    let mut highest = 0;
    levels.iter().all(|&level| {
        highest = highest.max(level);
        highest - level <= last.saturating_sub(first) / 20
    })
}

/// The levels less each jump that stands out from the usual step, and is about what was there before it.
fn without_doublings(levels: &[u64]) -> Option<Vec<u64>> {
    let mut steps: Vec<u64> = levels.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect();
    let middle = steps.len().checked_sub(1)? / 2;
    let usual = *steps.select_nth_unstable(middle).1;
    if usual == 0 || !hardly_falls(levels) {
        return None;
    }
    let (mut smooth, mut doubled) = (vec![levels[0]], 0);
    for pair in levels.windows(2) {
        let step = pair[1].saturating_sub(pair[0]);
        if step / 4 > usual && step / 3 <= pair[0] {
            doubled += step - usual;
        }
        smooth.push(pair[1].checked_sub(doubled)?);
    }
    (doubled > 0).then_some(smooth)
}

/// Doublings make a rise uneven, so that only its last stretch passes for one. What came before belongs to it if it
/// is never further ahead of an even pace than a doubling gets. A warm-up is.
fn from_its_start(levels: &[u64], rise: Rise) -> Rise {
    let earliest = [0, rise.last / 8, rise.last / 4, rise.last / 2].into_iter().find_map(|start| {
        let first = start + levels[start..].windows(2).position(|pair| pair[0] != pair[1])?;
        let stretch = levels.get(first..=rise.last).filter(|_| first < rise.first)?;
        let gained = levels[rise.last].checked_sub(levels[first])? as f64;
        let keeps_pace = stretch.iter().zip(1..).all(|(&level, at)| {
            let even = f64::from(at) / stretch.len() as f64;
            level.saturating_sub(levels[first]) as f64 <= gained * (2.2 * even + 0.05)
        });
        let steps = levels[first..=rise.first].windows(2).filter(|pair| pair[0] < pair[1]).count();
        (keeps_pace && steps >= 3 && hardly_falls(stretch)).then_some(first)
    });
    Rise { first: earliest.unwrap_or(rise.first), ..rise }
}

/// The first and the last sample of a level stretch that ends a smooth rise of `gained`, if it has a twelfth of all.
pub(super) fn final_plateau(levels: &[u64], gained: u64) -> Option<std::ops::Range<usize>> {
    let levels = without_final_release(levels);
    let top = *levels.last()?;
    let first = levels.iter().rposition(|level| level.abs_diff(top) > gained / 50)? + 1;
    let last = levels.len() - 1;
    // A table that has just doubled is level too, and a leak in bursts has been so before.
    let rise = &levels[first / 2..=first];
    let is_smooth = rise.windows(2).all(|pair| pair[0].abs_diff(pair[1]) <= gained / 6);
    let is_first =
        rise.windows(last - first + 1).all(|before| before[before.len() - 1] > before[0] + gained / 50);
    (is_smooth && is_first && last - first >= (levels.len() / 12).max(2)).then_some(first..last)
}

/// What the levels lose if they fall all the way through, as no noise does. Otherwise nothing.
pub(super) fn steady_loss(levels: &[u64]) -> f64 {
    if levels.len() < FEWEST_SAMPLES || levels[0] <= levels[levels.len() - 1] {
        return 0.0;
    }
    let quarters: Vec<&[u64]> = levels.chunks(levels.len().div_ceil(4)).collect();
    let falls = quarters.windows(2).all(|pair| pair[0].iter().min() >= pair[1].iter().max());
    let steps = levels.windows(2).filter(|pair| pair[0] > pair[1]).count();
    if falls && steps >= 4 { (levels[0] - levels[levels.len() - 1]) as f64 } else { 0.0 }
}

/// Drops a fall that ends the series: what is freed on shutdown has still grown.
fn without_final_release(levels: &[u64]) -> &[u64] {
    let mut top = levels.len().saturating_sub(1);
    while top > 0 && levels[top - 1] >= levels[top] {
        top -= 1;
    }
    let held = levels[top..].iter().take_while(|&&level| level == levels[top]).count();
    let released = levels.len() - top - held;
    if released <= levels.len() / 4 { &levels[..top + held] } else { levels }
}

/// The last tooth of a sawtooth rises too, but only to where the series has been before.
fn regains_lost_ground(before: &[u64], stretch: &[u64], gained: u64) -> bool {
    let highest = |levels: &[u64]| levels.iter().copied().max().unwrap_or(0);
    highest(stretch) < highest(before).saturating_add(gained / 2)
}

/// A level that never falls and still steps up at its old pace, such as a vector that doubles.
fn staircase(levels: &[u64]) -> Option<u64> {
    if !levels.is_sorted() {
        return None;
    }
    let last = levels.len() - 1;
    let gained = levels[last] - levels[0];
    let steps: Vec<usize> = (1..=last).filter(|&at| levels[at] > levels[at - 1]).collect();
    let &[.., fourth_latest, third_latest, second_latest, latest] = steps.as_slice() else {
        return None;
    };
    // Doubling waits twice as long for each step as for the one before.
    let longest_wait =
        (latest - second_latest).max(second_latest - third_latest).max(third_latest - fourth_latest);
    let overdue = last - latest > longest_wait * 2 + 1;
    let one_step_is_most = steps.iter().any(|&at| (levels[at] - levels[at - 1]) as f64 > gained as f64 * 0.7);
    // Measured up to the latest step, so that the wait for the next one does not count against it.
    let since = steps.iter().rev().copied().find(|&at| at <= latest * 2 / 3)?;
    let late_pace = (levels[latest] - levels[since]) as f64 / (latest - since) as f64;
    let keeps_pace = late_pace >= 0.7 * gained as f64 / latest as f64;
    (keeps_pace && !overdue && !one_step_is_most && latest * 5 >= last * 2).then_some(gained)
}

/// A rise that every part of the series shares in, seen in the parts' floors or in their means.
fn trend(levels: &[u64]) -> Option<u64> {
    let count = if levels.len() >= 24 { 8 } else { 5 };
    let parts: Vec<&[u64]> = (0..count)
        .map(|part| &levels[part * levels.len() / count..(part + 1) * levels.len() / count])
        .collect();
    let floors: Vec<f64> = parts.iter().map(|part| part.iter().copied().min().unwrap_or(0) as f64).collect();
    let means: Vec<f64> = parts.iter().map(|part| mean(part.iter().map(|&level| level as f64))).collect();

    // Sampling a sawtooth makes its floor drift by up to one sample's change, and its mean by less
    // than its scatter.
    let mut changes: Vec<u64> = levels.windows(2).map(|pair| pair[0].abs_diff(pair[1])).collect();
    let middle = changes.len() / 2;
    let typical_change = *changes.select_nth_unstable(middle).1 as f64;
    let scatter = mean(
        parts
            .iter()
            .zip(&means)
            .flat_map(|(part, mean)| part.iter().map(move |&level| (level as f64 - mean).powi(2))),
    )
    .sqrt();

    let gained = (even_gain(&floors).filter(|&gained| gained > 3.0 * typical_change))
        .or_else(|| even_gain(&means).filter(|&gained| gained > 3.0 * scatter))?;
    Some(if levels.is_sorted() { levels[levels.len() - 1] - levels[0] } else { gained as u64 })
}

/// The gain over all the parts, if none lags far behind, and they agree too well for a random walk.
fn even_gain(parts: &[f64]) -> Option<f64> {
    let rises: Vec<f64> = parts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = mean(rises.iter().copied());
    let spread = mean(rises.iter().map(|rise| (rise - usual).powi(2))).sqrt();
    let half = rises.len() / 2;
    let late = mean(rises[rises.len() - half..].iter().copied());
    let early = mean(rises[..half].iter().copied());
    let even = rises.iter().all(|&rise| rise > 0.2 * usual)
        && spread < 0.08 * rises.len() as f64 * usual
        && late >= 0.55 * early;
    even.then_some(usual * parts.len() as f64)
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// A peak that towers over the rest of a series and is soon over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spike {
    pub(super) at: usize,
    /// The samples around it that came near it, both ends included.
    pub(super) first: usize,
    pub(super) last: usize,
}

/// `highs` has the highest level within each sample, and `levels` the level at its end.
pub(super) fn spike(highs: &[u64], levels: &[u64], least: u64) -> Option<Spike> {
    let peak = highs.iter().copied().max()?;
    let at = highs.iter().position(|&high| high == peak)?;
    let near = |high: &&u64| **high > peak / 3;
    let first = at - highs[..at].iter().rev().take_while(near).count();
    let last = at + highs[at + 1..].iter().take_while(near).count();
    // A block that is held across one sample's end shows in two.
    let brief = highs.iter().filter(near).count() <= (highs.len() / 5).max(2);
    let over = !near(&levels.last()?);

    let mut others: Vec<u64> =
        levels.iter().zip(highs).filter(|(_, high)| !near(high)).map(|(&l, _)| l).collect();
    others.sort_unstable();
    // The highest level that the series keeps up otherwise.
    let usual = *others.get(others.len() * 9 / 10)?;
    (brief && over && others.len() >= 3 && peak - usual >= least).then_some(Spike { at, first, last })
}
