//! The report as one page that needs no network. Only sorting and selecting need a script.

mod chart;

use std::collections::BTreeSet;
use std::io::{self, Write};

use heaplapse_text::escape;

use super::OVERVIEW;
use crate::group::Group;
use crate::math::density::Density;
use crate::metric::{self, Metric, Rounded};
use crate::{Report, select, words};

/// Everything from a recording passes through here.
fn safe(text: &str) -> String {
    escape::html(text).into_owned()
}

fn cells(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|text| format!("<{tag}>{}</{tag}>", safe(text.as_ref()))).collect()
}

fn notes(out: &mut dyn Write, class: &str, notes: &[String]) -> io::Result<()> {
    if notes.is_empty() { Ok(()) } else { writeln!(out, "<ul class={class}>{}</ul>", cells("li", notes)) }
}

impl Report<'_> {
    pub fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let (style, script) = (include_str!("page.css"), include_str!("page.js"));
        write!(out, "{}", include_str!("head.html").replace("@style@", style))?;
        let selection = safe(&select::describe(self.options));
        writeln!(out, "<nav><b>heap<span>lapse</span></b> stats <code>{selection}</code></nav><main>")?;
        notes(out, "warn", self.warnings)?;
        if self.groups.len() > 1 {
            let count = words::count(self.groups.len(), "group");
            writeln!(
                out,
                "<section><h2>{count}, costliest first</h2><div class=scroll tabindex=0><table class=list>"
            )?;
            writeln!(out, "<tr><th>Group</th>{}", cells("th", OVERVIEW))?;
            for (index, group) in self.groups.iter().enumerate() {
                let (title, figures) = (safe(&self.title(group)), cells("td", group.overview()));
                writeln!(out, "<tr><td><a href=#group{index}>{title}</a></td>{figures}")?;
            }
            writeln!(out, "</table></div></section>")?;
        }
        for (index, group) in self.groups.iter().enumerate() {
            writeln!(out, "<h1 id=group{index}>{}</h1>", safe(&self.title(group)))?;
            writeln!(out, "<p class=soft>{}</p>", group.census())?;
            notes(out, "warn", &group.notes)?;
            self.advice_section(out, group)?;
            odd_runs(out, group)?;
            self.scaling_section(out, group)?;
            self.distribution_section(out, group)?;
            table_of_runs(out, group)?;
        }
        writeln!(out, "</main><script>{script}</script></body></html>")
    }

    fn advice_section(&self, out: &mut dyn Write, group: &Group) -> io::Result<()> {
        let Some(advice) = &group.advice else { return Ok(()) };
        writeln!(
            out,
            "<section><h2>{}</h2><div class=tiles>",
            safe(&group.advice_heading(self.axis.as_ref()))
        )?;
        group
            .requests()
            .iter()
            .try_for_each(|(name, amount)| writeln!(out, "<div>{name}<b>{amount}</b></div>"))?;
        writeln!(out, "<code class=paste tabindex=0>sbatch {}</code></div>", advice.sbatch_flags())?;
        notes(out, "soft", &advice.notes)?;
        writeln!(out, "</section>")
    }

    fn scaling_section(&self, out: &mut dyn Write, group: &Group) -> io::Result<()> {
        let varying = group.series.iter().filter(|series| series.sole_value().is_none());
        let fitted: Vec<_> = varying.filter_map(|series| Some((series, series.fit.as_ref()?))).collect();
        let Some(axis) = self.axis.as_ref().filter(|_| !fitted.is_empty()) else { return Ok(()) };
        writeln!(out, "<section><h2>Scaling with x = {}</h2>", safe(&axis.key))?;
        writeln!(
            out,
            "<p class=soft>Dots are runs, rings outliers and a diamond the prediction. The band should hold 95% of runs.</p>"
        )?;
        writeln!(out, "<div class=figures>")?;
        for (series, fit) in fitted {
            writeln!(
                out,
                "<figure><h3>{}</h3>{}<table>",
                series.metric.title(),
                chart::scatter(series, fit, axis)
            )?;
            series
                .fit_figures(fit, axis)
                .iter()
                .try_for_each(|row| writeln!(out, "<tr>{}", cells("td", row)))?;
            writeln!(out, "</table></figure>")?;
        }
        writeln!(out, "</div></section>")
    }

    fn distribution_section(&self, out: &mut dyn Write, group: &Group) -> io::Result<()> {
        if group.series.is_empty() {
            return Ok(());
        }
        writeln!(out, "<section><h2>Distributions</h2><div class=figures>")?;
        for series in &group.series {
            let Some(density) = Density::new(&series.sample, self.options.bandwidth) else { continue };
            writeln!(out, "<figure><h3>{}</h3>{}", series.heading(group), chart::density(series, &density))?;
            writeln!(out, "<table><tr>{}", cells("th", ["", "", series.interval_heading()]))?;
            series.figures().iter().try_for_each(|row| writeln!(out, "<tr>{}", cells("td", row)))?;
            writeln!(out, "</table>")?;
            notes(out, "warn", series.drift_sentence().as_slice())?;
            writeln!(out, "</figure>")?;
        }
        writeln!(out, "</div><table class=alike>")?;
        for (series, value) in group.series.iter().filter_map(|series| Some((series, series.sole_value()?))) {
            writeln!(out, "<tr>{}", cells("td", [series.heading(group), value]))?;
        }
        writeln!(out, "</table></section>")
    }
}

fn odd_runs(out: &mut dyn Write, group: &Group) -> io::Result<()> {
    if !group.outliers.is_empty() {
        writeln!(out, "<section><h2>Outliers</h2><div class=scroll tabindex=0>")?;
        for outlier in &group.outliers {
            let [name, sentence, command] =
                [outlier.run.name(), outlier.sentence(), outlier.run.diff_command(outlier.typical)]
                    .map(|t| safe(&t));
            writeln!(
                out,
                "<p class=entry><b>{name}</b>: {sentence}<br><code class=paste tabindex=0>{command}</code></p>"
            )?;
        }
        writeln!(out, "</div></section>")?;
    }
    if !group.failed.is_empty() {
        writeln!(out, "<section><h2>Failed or cut short, and left out</h2><div class=scroll tabindex=0>")?;
        for run in &group.failed {
            writeln!(
                out,
                "<p class=entry><b>{}</b>: {}</p>",
                safe(&run.name()),
                run.failure().unwrap_or_default()
            )?;
        }
        writeln!(out, "</div></section>")?;
    }
    Ok(())
}

fn table_of_runs(out: &mut dyn Write, group: &Group) -> io::Result<()> {
    let rows = group.rows();
    let measured = |metric: &Metric| {
        !metric::is_ratio(*metric) && rows.iter().any(|row| row.run.value(*metric).is_some())
    };
    let metrics: Vec<Metric> = metric::all().filter(measured).collect();
    let keys = rows.iter().flat_map(|row| row.run.summary.header.labels.keys());
    let labels: BTreeSet<&String> = keys.filter(|key| metric::named(key).is_none()).collect();
    let titles = ["File", "Started", "Host", "Exit"].into_iter().chain(labels.iter().map(|key| key.as_str()));
    let titles = titles.chain(metrics.iter().map(|metric| metric.title()));
    let titles: String = titles.map(|title| format!("<th><button>{}</button>", safe(title))).collect();
    writeln!(
        out,
        "<section><h2>Runs</h2><div class=scroll tabindex=0><table class=list><thead><tr>{titles}<tbody>"
    )?;
    for row in &rows {
        let (run, header) = (row.run, &row.run.summary.header);
        write!(out, "<tr{}><td>{}", if row.counted { "" } else { " class=failed" }, safe(&run.name()))?;
        write!(out, "<td data-value={}>{}", run.start_ns(), select::local_start(run))?;
        write!(out, "{}", cells("td", [&header.host, &run.exit()]))?;
        for text in labels.iter().map(|&key| header.labels.get(key).map_or("", String::as_str)) {
            let value = crate::run::number(text).map(|value| format!(" data-value={value}"));
            write!(out, "<td{}>{}", value.unwrap_or_default(), safe(text))?;
        }
        for metric in &metrics {
            let mark = if row.odd_in.contains(metric) { " class=odd title=outlier" } else { "" };
            match run.value(*metric) {
                Some(value) => write!(out, "<td data-value={value}{mark}>{}", metric.rounded(value))?,
                None => write!(out, "<td data-value=-1 title='not available'>-")?,
            }
        }
        writeln!(out)?;
    }
    writeln!(out, "</table></div></section>")
}
