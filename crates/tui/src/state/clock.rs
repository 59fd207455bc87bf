//! The viewer's place in time, counted in intervals: the zoom, the selected range, the cursor and replay.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use heaplapse_analysis::Recording;
use heaplapse_format::extras::Boundaries;

use super::marks::Marks;

/// Zooming stops at this many intervals.
const NARROWEST: u64 = 4;
/// At first, a replay is sped up or slowed down to take between these many seconds.
const REPLAY_SECONDS: Range<f64> = 4.0..30.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Clock {
    intervals: u64,
    boundaries: Arc<Boundaries>,
    pub(crate) marks: Arc<Marks>,
    zoom: Option<Range<u64>>,
    pub(crate) range: Option<Range<u64>>,
    pub(crate) cursor: Option<u64>,
    /// Where the range that is being selected began.
    pub(crate) anchor: Option<u64>,
    /// While playing: the part of an interval that has passed since the cursor last moved.
    playing: Option<f64>,
    /// A power of two.
    speed: Option<i32>,
    /// The width of the chart, since a key moves the cursor by one of its cells.
    pub(crate) columns: u16,
}

impl Clock {
    pub(crate) fn follow(&mut self, recording: &Recording) {
        self.set_length(recording.duration_ns(), recording.boundaries());
        self.marks = Arc::new(Marks::of(recording));
    }

    /// A zoomed window that showed the end keeps showing it as the recording grows.
    fn set_length(&mut self, duration_ns: u64, boundaries: &Boundaries) {
        let intervals = boundaries.at_or_after(duration_ns).max(1);
        if intervals < self.intervals {
            *self = Self { columns: self.columns, ..Self::default() };
        }
        if let Some(zoom) =
            self.zoom.as_mut().filter(|zoom| zoom.end == self.intervals && self.cursor.is_none())
        {
            *zoom = intervals - (zoom.end - zoom.start)..intervals;
        }
        self.intervals = intervals;
        self.boundaries = Arc::new(boundaries.clone());
    }

    pub(crate) fn select_ns(&mut self, span: Range<u64>) {
        let end = self.boundaries.at_or_after(span.end).clamp(1, self.intervals);
        self.range = Some(self.boundaries.at_or_before(span.start).min(end - 1)..end);
    }

    pub(crate) fn ns(&self, intervals: Range<u64>) -> Range<u64> {
        self.boundaries.time_ns(intervals.start)..self.boundaries.time_ns(intervals.end)
    }

    pub(crate) fn whole(&self) -> Range<u64> {
        0..self.intervals
    }

    /// What the charts show.
    pub(crate) fn window(&self) -> Range<u64> {
        self.zoom.clone().unwrap_or(self.whole())
    }

    pub(crate) fn is_zoomed(&self) -> bool {
        self.zoom.is_some()
    }

    /// The time part of the scope.
    pub(crate) fn selected(&self) -> Range<u64> {
        match (self.anchor, self.cursor) {
            (Some(anchor), Some(cursor)) => anchor.min(cursor)..anchor.max(cursor) + 1,
            _ => self.range.clone().unwrap_or(self.whole()),
        }
    }

    /// The interval whose end is the moment shown: the cursor's, unless that is selecting a range.
    pub(crate) fn moment(&self) -> Option<u64> {
        if self.anchor.is_some() { None } else { self.cursor }
    }

    /// The scope up to the moment shown.
    pub(crate) fn elapsed(&self) -> Range<u64> {
        let selected = self.selected();
        match self.moment() {
            Some(cursor) => selected.start..cursor + 1,
            None => selected,
        }
    }

    fn reach(&self) -> Range<u64> {
        if self.anchor.is_some() { self.whole() } else { self.selected() }
    }

    /// Moves the cursor as near to `interval` as the range allows, and pans to show it.
    pub(crate) fn go(&mut self, interval: u64) {
        let reach = self.reach();
        let cursor = interval.clamp(reach.start, reach.end - 1);
        self.cursor = Some(cursor);
        let window = self.window();
        let length = window.end - window.start;
        if !window.contains(&cursor) {
            self.show(cursor.saturating_sub(length / 2), length);
        }
    }

    /// The one interval that ends at `ns`.
    pub(crate) fn ending_at(&self, ns: u64) -> Range<u64> {
        let interval = self.boundaries.at_or_before(ns.saturating_sub(1));
        interval..interval + 1
    }

    pub(crate) fn step(&mut self, forwards: bool) {
        self.pause();
        let window = self.window();
        let stride = ((window.end - window.start) / u64::from(self.columns.max(1))).max(1);
        self.go(match (self.cursor, forwards) {
            (Some(cursor), true) => cursor.saturating_add(stride),
            (Some(cursor), false) => cursor.saturating_sub(stride),
            (None, true) => window.start,
            (None, false) => window.end - 1,
        });
    }

    fn show(&mut self, start: u64, length: u64) {
        self.zoom = (length < self.intervals).then(|| {
            let start = start.min(self.intervals - length);
            start..start + length
        });
    }

    pub(crate) fn pan(&mut self, forwards: bool) {
        let window = self.window();
        let length = window.end - window.start;
        let stride = length.div_ceil(4);
        self.show(if forwards { window.start + stride } else { window.start.saturating_sub(stride) }, length);
    }

    /// Zooms in on a selected range first, and otherwise keeps `around` or the cursor where it is.
    pub(crate) fn zoom(&mut self, closer: bool, around: Option<u64>) {
        let window = self.window();
        let old = window.end - window.start;
        if let Some(range) =
            self.range.clone().filter(|range| closer && around.is_none() && range.end - range.start < old)
        {
            return self.show(range.start, range.end - range.start);
        }
        let new = if closer { (old / 2).max(NARROWEST).min(old) } else { old.saturating_mul(2) };
        let pivot = around.or(self.cursor).filter(|at| window.contains(at)).unwrap_or(window.start + old / 2);
        let before = u128::from(pivot - window.start) * u128::from(new) / u128::from(old);
        self.show(pivot.saturating_sub(before as u64), new);
    }

    pub(crate) fn unzoom(&mut self) {
        self.zoom = None;
    }

    /// Starts a range at the cursor, or finishes the one that was started.
    pub(crate) fn mark(&mut self) {
        self.pause();
        if self.anchor.is_some() {
            self.range = Some(self.selected()).filter(|range| *range != self.whole());
            (self.anchor, self.cursor) = (None, None);
        } else {
            self.cursor = self.cursor.or(Some(self.window().start));
            self.anchor = self.cursor;
        }
    }

    /// Selects from a mark to the next: around the cursor, beside the stretch that is selected, or else after the
    /// first mark or the last.
    pub(crate) fn select_between_marks(&mut self, forwards: bool) {
        self.pause();
        let stretches = self.marks.stretches(self.intervals);
        let (count, place) = (stretches.len(), self.cursor.or(self.range.as_ref().map(|range| range.start)));
        let selected = stretches.iter().position(|stretch| Some(stretch) == self.range.as_ref());
        let chosen = match (selected, place) {
            (Some(selected), _) => (selected + if forwards { 1 } else { count - 1 }) % count,
            (None, Some(place)) => stretches.iter().rposition(|stretch| stretch.start <= place).unwrap_or(0),
            (None, None) if forwards => 1 % count,
            (None, None) => count - 1,
        };
        let range = stretches[chosen].clone();
        let window = self.window();
        if range.end <= window.start || window.end <= range.start {
            self.show(range.start, window.end - window.start);
        }
        self.range = Some(range).filter(|range| *range != self.whole());
        (self.anchor, self.cursor) = (None, None);
    }

    /// Selects from one cell of the chart to another.
    pub(crate) fn drag(&mut self, from: u16, to: u16) {
        self.pause();
        let (left, right) = (self.under(from.min(to)).start, self.under(from.max(to)).end - 1);
        let (anchor, cursor) = if from <= to { (left, right) } else { (right, left) };
        (self.anchor, self.cursor) = (Some(anchor), Some(cursor));
    }

    /// Ends a drag, or a click on `cell`. A click outside the range gives the range up.
    pub(crate) fn release(&mut self, cell: u16) {
        if self.anchor.is_some() {
            return self.mark();
        }
        self.pause();
        let interval = self.under(cell).end - 1;
        self.range.take_if(|range| !range.contains(&interval));
        self.go(interval);
    }

    /// Undoes the latest kind of narrowing, and tells whether there was one.
    pub(crate) fn widen(&mut self) -> bool {
        self.pause();
        if self.anchor.take().is_some() {
            self.cursor = None;
            return true;
        }
        self.cursor.take().is_some() || self.range.take().is_some() || self.zoom.take().is_some()
    }

    pub(crate) fn is_playing(&self) -> bool {
        self.playing.is_some()
    }

    pub(crate) fn pause(&mut self) {
        self.playing = None;
    }

    pub(crate) fn play_or_pause(&mut self) {
        if self.playing.take().is_none() {
            let reach = self.reach();
            self.go(self.cursor.filter(|cursor| cursor + 1 < reach.end).unwrap_or(reach.start));
            self.playing = Some(0.0);
        }
    }

    fn speed_exponent(&self) -> i32 {
        self.speed.unwrap_or_else(|| {
            let span = self.ns(self.reach());
            let seconds = heaplapse_text::units::seconds(span.end - span.start);
            (seconds / seconds.clamp(REPLAY_SECONDS.start, REPLAY_SECONDS.end)).log2().round() as i32
        })
    }

    /// Seconds of the recording for each second of replay.
    fn speed(&self) -> f64 {
        2f64.powi(self.speed_exponent())
    }

    pub(crate) fn speed_text(&self) -> String {
        let exponent = self.speed_exponent();
        format!("{}{}×", if exponent < 0 { "1/" } else { "" }, 1u64 << exponent.unsigned_abs().min(63))
    }

    pub(crate) fn change_speed(&mut self, doublings: i32) {
        self.speed = Some(self.speed_exponent().saturating_add(doublings).clamp(-12, 20));
    }

    pub(crate) fn advance(&mut self, passed: Duration) {
        let (Some(carried), Some(cursor)) = (self.playing, self.cursor) else { return };
        let intervals =
            carried + passed.as_nanos() as f64 * self.speed() / self.boundaries.interval_ns() as f64;
        self.go(cursor.saturating_add(intervals as u64));
        self.playing = (self.cursor < Some(self.reach().end - 1)).then_some(intervals.fract());
    }

    /// The intervals under a cell of the chart: at least one.
    pub(crate) fn under(&self, column: u16) -> Range<u64> {
        let window = self.window();
        let columns = self.columns.max(1);
        let edge = |column: u16| {
            window.start
                + (u128::from(window.end - window.start) * u128::from(column) / u128::from(columns)) as u64
        };
        let column = column.min(columns - 1);
        edge(column)..edge(column + 1).max(edge(column) + 1)
    }

    /// The cells of the chart that show any of `intervals`.
    pub(crate) fn cells(&self, intervals: Range<u64>) -> Range<u16> {
        let first = (0..self.columns).take_while(|&column| self.under(column).end <= intervals.start).count();
        let end = (0..self.columns).take_while(|&column| self.under(column).start < intervals.end).count();
        first as u16..end as u16
    }

    /// The cells of the chart in which a marked interval begins, each with its first mark's label.
    pub(crate) fn marked_cells(&self) -> Vec<(u16, &str)> {
        let mut unseen = self.window().start;
        let marked = (0..self.columns).filter_map(|cell| {
            // A recording that is still growing may end at a mark.
            let end = self.under(cell).end;
            let end = end + u64::from(cell + 1 == self.columns && end == self.intervals);
            let mark = self.marks.first_in(std::mem::replace(&mut unseen, end)..end)?;
            Some((cell, mark.label.as_str()))
        });
        marked.collect()
    }

    /// How far across a chart of the window a time lies, out of `width`. All intervals are equally wide, also those
    /// that a mark has cut short. The window's times are `span`.
    pub(crate) fn place_of(&self, ns: u64, span: &Range<u64>, width: u64) -> u64 {
        let (window, ns) = (self.window(), ns.clamp(span.start, span.end.max(span.start)));
        let interval = self.boundaries.at_or_before(ns).clamp(window.start, window.end - 1);
        let Range { start, end } = self.ns(interval..interval + 1);
        let length = u128::from(end.min(span.end).saturating_sub(start).max(1));
        let passed = u128::from(interval - window.start) * length + u128::from(ns.saturating_sub(start));
        (passed.saturating_mul(width.into()) / (u128::from(window.end - window.start) * length)) as u64
    }

    /// Whether the last interval is not like the one before, so that it cannot be drawn as if it had its full length.
    pub(crate) fn ends_unevenly(&self) -> bool {
        let last = self.intervals - 1;
        last == 0 || self.boundaries.time_ns(last) < last.saturating_mul(self.boundaries.interval_ns())
    }

    pub(crate) fn cursor_cell(&self) -> Option<u16> {
        self.cursor.and_then(|cursor| self.cells(cursor..cursor + 1).last())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clock(intervals: u64, columns: u16) -> Clock {
        let mut clock = Clock { columns, ..Clock::default() };
        clock.set_length(intervals * 100_000_000, &Boundaries::every(100_000_000));
        clock
    }

    #[test]
    fn every_interval_is_under_some_cell() {
        for (intervals, columns) in [(1, 50), (7, 50), (50, 50), (51, 50), (1_003, 57)] {
            let clock = clock(intervals, columns);
            assert!((0..intervals).all(|at| !clock.cells(at..at + 1).is_empty()), "{intervals} in {columns}");
        }
    }

    #[test]
    fn a_replay_keeps_to_its_speed_and_stops_at_the_range_s_end() {
        let mut clock = clock(200, 50);
        clock.range = Some(50..150);
        clock.play_or_pause();
        (0..20).for_each(|_| clock.advance(Duration::from_millis(50)));
        assert_eq!(clock.elapsed(), 50..61);
        clock.change_speed(2);
        clock.advance(Duration::from_secs(1));
        assert_eq!(clock.cursor, Some(100));
        clock.advance(Duration::from_secs(60));
        assert_eq!((clock.cursor, clock.is_playing()), (Some(149), false));
    }

    #[test]
    fn a_zoomed_window_follows_the_growing_end() {
        let mut clock = clock(100, 50);
        clock.zoom(true, Some(99));
        assert_eq!(clock.window(), 50..100);
        clock.set_length(12_000_000_000, &Boundaries::every(100_000_000));
        assert_eq!(clock.window(), 70..120);
    }
}
