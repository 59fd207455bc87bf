//! One run as the statistics see it, and reading many of them.

use std::path::PathBuf;
use std::sync::OnceLock;

use heaplapse_analysis::diff::{Coverage, Mismatch, Sides};
use heaplapse_analysis::{Figures, Recording, text, units};
use heaplapse_format::{Exit, Labels, Summary};

use crate::job::{self, Task};
use crate::kills::OutOfMemory;
use crate::metric::{self, Metric};
use crate::{Error, Options, words};

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) file: PathBuf,
    pub(crate) summary: Summary,
    figures: Figures,
    pub(crate) max_memory_bytes: Option<u64>,
    /// What only the summary's extras know.
    extra_figures: Figures,
    pub(crate) out_of_memory: Option<OutOfMemory>,
    /// None unless there are several.
    pub(crate) tasks: Vec<Task>,
    stated: Coverage,
    /// It takes reading the whole file.
    found: OnceLock<Coverage>,
}

/// How the runs differ in what they counted. `new` may be empty.
pub(crate) fn mismatch(old: &[&Run], new: &[&Run]) -> Mismatch {
    let is_in_doubt = Coverage::are_in_doubt(old.iter().chain(new).map(|run| &run.stated));
    let [old, new] =
        [old, new].map(|runs| runs.iter().map(|run| run.coverage(is_in_doubt)).collect::<Vec<_>>());
    Mismatch::between(Sides { old: &old, new: &new })
}

impl Run {
    pub(crate) fn new(file: PathBuf, summary: Summary, stated: Coverage) -> Self {
        Self {
            file,
            figures: (&summary).into(),
            summary,
            max_memory_bytes: None,
            extra_figures: Figures::default(),
            out_of_memory: None,
            tasks: Vec::new(),
            stated,
            found: OnceLock::new(),
        }
    }

    pub(crate) fn with_summary(&self, summary: Summary) -> Self {
        Self { figures: (&summary).into(), summary, ..self.clone() }
    }

    fn coverage(&self, is_in_doubt: bool) -> &Coverage {
        if !is_in_doubt || self.stated.is_settled() {
            return &self.stated;
        }
        self.found.get_or_init(|| {
            let found = Recording::open(&self.file).and_then(|recording| Coverage::found_in(&recording));
            found.unwrap_or_else(|_| self.stated.clone())
        })
    }

    pub(crate) fn value(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::MaxMemoryBytes => self.max_memory_bytes.map(|bytes| bytes as f64),
            _ => metric.value(&self.figures).or_else(|| metric.value(&self.extra_figures)),
        }
    }

    /// Seconds of one core. A run holds a core for each task, even while it waits.
    pub(crate) fn cost_s(&self) -> f64 {
        let of_tasks = self.tasks.iter().map(|task| units::seconds(task.cost_ns())).sum();
        [Metric::CpuS, Metric::DurationS]
            .iter()
            .filter_map(|&metric| self.value(metric))
            .fold(of_tasks, f64::max)
    }

    pub(crate) fn name(&self) -> String {
        self.file.to_string_lossy().into_owned()
    }

    pub(crate) fn command(&self) -> String {
        text::command_line(&self.summary.header.command)
    }

    pub(crate) fn program(&self) -> &str {
        text::program(&self.summary.header.command)
    }

    pub(crate) fn start_ns(&self) -> u64 {
        self.summary.header.start_unix_ns
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        let labels = &self.summary.header.labels;
        let loosely =
            || labels.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value);
        labels.get(key).or_else(loosely).map(String::as_str)
    }

    /// The text of a label, or of one of the [`FIELDS`] or metrics.
    pub(crate) fn field(&self, key: &str) -> Option<String> {
        self.label(key).map(String::from).or_else(|| match key.to_lowercase().as_str() {
            "command" => Some(self.command()),
            "program" => Some(self.program().into()),
            "host" => Some(self.summary.header.host.clone()),
            "exit" => Some(self.exit()),
            _ => Some(self.value(metric::named(key)?)?.to_string()),
        })
    }

    fn is_cut_short(&self) -> bool {
        !self.summary.is_whole() || self.summary.exit == Exit::StillRunning
    }

    /// `0`, `1`, `SIGKILL`, `cut-short` or `unknown`.
    pub(crate) fn exit(&self) -> String {
        match self.summary.exit {
            _ if self.is_cut_short() => "cut-short".into(),
            Exit::Code(code) => code.to_string(),
            Exit::Signal(signal) => text::signal_name(signal),
            _ => "unknown".into(),
        }
    }

    /// Why this run is no measure of the whole job, if it isn't.
    pub(crate) fn failure(&self) -> Option<String> {
        let cause = self.out_of_memory.map(|kill| format!(", {}", kill.in_words()));
        Some(self.bad_ending()? + &cause.unwrap_or_default())
    }

    fn bad_ending(&self) -> Option<String> {
        match self.summary.exit {
            _ if !self.summary.complete => Some("the recording was cut short".into()),
            _ if !self.summary.is_whole() => Some("a part of the recording is missing".into()),
            Exit::StillRunning => Some("still running when the recording ended".into()),
            Exit::Code(code) if code != 0 => Some(format!("exit {code}")),
            Exit::Signal(_) => Some(format!("killed by {}", self.exit())),
            _ => None,
        }
    }

    /// The command that shows how this run differs from `typical`.
    pub(crate) fn diff_command(&self, typical: &Self) -> String {
        let word =
            |run: &Self| if run.name().starts_with('-') { format!("./{}", run.name()) } else { run.name() };
        text::command_line(&["heaplapse".into(), "diff".into(), word(typical), word(self)])
    }
}

/// What every run has, to select or group by.
pub(crate) const FIELDS: [&str; 4] = ["command", "program", "host", "exit"];

/// Reads `1e6`, `0.5`, `10M`, `1.5GiB` or `250ms`.
pub(crate) fn number(text: &str) -> Option<f64> {
    let plain = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    let size = || units::parse_size(text).ok().map(|bytes| bytes as f64);
    plain.or_else(size).or_else(|| units::parse_time(text).ok().map(|time| time.as_secs_f64()))
}

/// The summaries of some recordings, oldest first.
pub struct Runs {
    /// One for each file.
    pub(crate) all: Vec<Run>,
    /// The same with the tasks of each job joined, if there are any.
    joined: Option<Vec<Run>>,
    pub(crate) warnings: Vec<String>,
}

impl Runs {
    /// A file that can't be read is skipped. That, or damage, adds to the `warnings` that came up in finding the files.
    pub fn read(files: impl IntoIterator<Item = PathBuf>, mut warnings: Vec<String>) -> Result<Self, Error> {
        let mut all = Vec::new();
        for file in files {
            match heaplapse_format::read_summary_with_extras(&file) {
                // The header's labels describe the run. Those of its processes would only take up memory.
                Ok((summary, extras)) => {
                    if !summary.complete {
                        warnings.push(format!(
                            "{} is cut short or damaged, and has only its sound part",
                            file.display()
                        ));
                    }
                    let has_ranks = summary.process_labels.contains_key("rank");
                    let summary = Summary { process_labels: Labels::new(), ..summary };
                    let mut run = Run::new(file, summary, Coverage::stated(&extras));
                    run.max_memory_bytes = extras.max_memory_bytes();
                    run.extra_figures = Figures::default().with_extras(&extras);
                    run.out_of_memory = OutOfMemory::of(&run.summary, &extras);
                    if has_ranks {
                        run.tasks = run.tasks_of_merge().unwrap_or_default();
                    }
                    all.push(run);
                }
                Err(error) => warnings.push(format!("{} was skipped: {error}", file.display())),
            }
        }
        if all.is_empty() {
            return Err(Error(format!("found no recording to read; {}", words::list(warnings, 1))));
        }
        Ok(Self::new(all, warnings))
    }

    pub(crate) fn new(mut all: Vec<Run>, warnings: Vec<String>) -> Self {
        all.sort_by_key(Run::start_ns);
        Self { joined: job::join_tasks(&all), all, warnings }
    }

    /// Whole jobs, unless the options are about single tasks.
    pub(crate) fn as_meant_by(&self, options: &Options) -> &[Run] {
        match &self.joined {
            Some(jobs) if !job::tells_tasks_apart(options, &self.all, jobs) => jobs,
            _ => &self.all,
        }
    }

    /// What was skipped or read only in part, and why.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
