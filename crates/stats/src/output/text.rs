//! The report as text with plots, for 80 columns.

use std::io::{self, Write};

use heaplapse_analysis::text::visible;

use super::plot::{self, COLUMNS};
use super::{Glyphs, OVERVIEW};
use crate::Report;
use crate::axis::Axis;
use crate::group::Group;
use crate::math::curve::Model;
use crate::math::density::Density;
use crate::metric::Rounded;
use crate::series::Series;
use crate::words::{self, paragraph};

/// How many outliers, and how many failed runs, are named.
const LISTED: usize = 10;

impl Report<'_> {
    pub fn write_text(&self, out: &mut dyn Write, glyphs: Glyphs) -> io::Result<()> {
        if self.groups.len() > 1 {
            writeln!(out, "{}, costliest first", words::count(self.groups.len(), "group"))?;
            let mut row = |[cost, runs, failed, time, memory]: [String; 5], title: &str| {
                writeln!(out, "{cost:>9} {runs:>6} {failed:>7} {time:>12} {memory:>14}  {}", visible(title))
            };
            row(OVERVIEW.map(String::from), "Group")?;
            self.groups.iter().try_for_each(|group| row(group.overview(), &self.title(group)))?;
        }
        for group in &self.groups {
            if self.groups.len() > 1 {
                writeln!(out, "\n{}", "=".repeat(words::LINE))?;
            }
            writeln!(out, "{}\n{}", visible(&self.title(group)), group.census())?;
            self.distributions(out, group, glyphs)?;
            if let Some(axis) = &self.axis {
                scaling(out, group, axis, glyphs)?;
            }
            odd_runs(out, group)?;
            if !group.notes.is_empty() {
                writeln!(out, "\nNotes")?;
                group.notes.iter().try_for_each(|note| paragraph(out, "  - ", note))?;
            }
            self.advice(out, group)?;
        }
        Ok(())
    }

    fn distributions(&self, out: &mut dyn Write, group: &Group, glyphs: Glyphs) -> io::Result<()> {
        let mut alike = Vec::new();
        for series in &group.series {
            let Some(density) = Density::new(&series.sample, self.options.bandwidth) else {
                alike.extend(series.sole_value().map(|value| (series.heading(group), value)));
                continue;
            };
            writeln!(
                out,
                "\n{:<room$}{}",
                series.heading(group),
                series.interval_heading(),
                room = COLUMNS + 25
            )?;
            let mut picture = plot::density(&density, glyphs);
            picture.push(plot::scale(density.range().map(|end| series.metric.rounded(end))));
            let figures = series.figures().into_iter();
            beside(
                out,
                &picture,
                figures.map(|[name, value, interval]| format!("{name:<9} {value:>9}  {interval}")),
            )?;
            series.drift_sentence().iter().try_for_each(|sentence| paragraph(out, "  ! ", sentence))?;
        }
        if !alike.is_empty() {
            writeln!(out)?;
        }
        alike.iter().try_for_each(|(heading, value)| writeln!(out, "{heading:<COLUMNS$}    {value}"))
    }

    fn advice(&self, out: &mut dyn Write, group: &Group) -> io::Result<()> {
        let Some(advice) = &group.advice else { return Ok(()) };
        writeln!(out, "\n{}", visible(&group.advice_heading(self.axis.as_ref())))?;
        group.requests().iter().try_for_each(|(name, amount)| writeln!(out, "  {name:<7} {amount}"))?;
        writeln!(out, "  sbatch {}", advice.sbatch_flags())?;
        advice.notes.iter().try_for_each(|note| paragraph(out, "  - ", note))
    }
}

/// Writes `figures` to the right of `picture`, which has at least as many rows.
fn beside(
    out: &mut dyn Write,
    picture: &[String],
    mut figures: impl Iterator<Item = String>,
) -> io::Result<()> {
    picture.iter().try_for_each(|row| {
        writeln!(out, "{}", format!("  {row:<COLUMNS$}  {}", figures.next().unwrap_or_default()).trim_end())
    })
}

fn scaling(out: &mut dyn Write, group: &Group, axis: &Axis, glyphs: Glyphs) -> io::Result<()> {
    let fitted = || group.series.iter().filter_map(|series| Some((series, series.fit.as_ref()?)));
    if fitted().next().is_none() {
        return Ok(());
    }
    let target =
        axis.target.map(|size| format!(", predicted for {}", axis.unit.rounded(size))).unwrap_or_default();
    writeln!(out, "\nScaling with x = {}{target}\n  {}", visible(&axis.key), glyphs.legend())?;
    let figures = |series: &Series, fit| {
        series.fit_figures(fit, axis).into_iter().map(|[name, text]| format!("{name:<10} {text}"))
    };
    for (series, fit) in fitted().filter(|(_, fit)| fit.curve.model != Model::Constant) {
        let (sizes, top) = plot::extent(series, fit);
        writeln!(out, "\n{}, from 0 to {}", series.metric.title(), series.metric.rounded(top))?;
        let mut picture = plot::scatter(series, fit, glyphs);
        picture.push(plot::scale(sizes.map(|size| axis.unit.rounded(size))));
        beside(out, &picture, figures(series, fit))?;
    }
    writeln!(out)?;
    for (series, fit) in fitted().filter(|(_, fit)| fit.curve.model == Model::Constant) {
        let rows = if series.sole_value().is_some() { 1 } else { usize::MAX };
        let mut title = Some(series.metric.title());
        for row in figures(series, fit).take(rows) {
            writeln!(out, "{:<COLUMNS$}    {row}", title.take().unwrap_or_default())?;
        }
    }
    Ok(())
}

fn odd_runs(out: &mut dyn Write, group: &Group) -> io::Result<()> {
    let rest = |out: &mut dyn Write, count: usize| match count.saturating_sub(LISTED) {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which --json, --csv and --html list"),
    };
    if !group.outliers.is_empty() {
        writeln!(out, "\nOutliers")?;
    }
    for outlier in group.outliers.iter().take(LISTED) {
        writeln!(out, "  {}", visible(&outlier.run.name()))?;
        paragraph(out, "    ", &outlier.sentence())?;
        writeln!(out, "    {}", outlier.run.diff_command(outlier.typical))?;
    }
    rest(out, group.outliers.len())?;
    if !group.failed.is_empty() {
        writeln!(out, "\nFailed or cut short, and left out")?;
    }
    for run in group.failed.iter().take(LISTED) {
        writeln!(out, "  {}: {}", visible(&run.name()), run.failure().unwrap_or_default())?;
    }
    rest(out, group.failed.len())
}
