//! The options of `record`. Flags and the config file fill the same struct, and flags win.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use heaplapse_collector::{Arguments, Options, Python};
use heaplapse_format::{Measured, Mode};

use super::settings::{Plan, Settings};
use super::values::{
    parse_duration, parse_file_size, parse_interval, parse_io_path, parse_keep, parse_label,
    parse_max_stacks, parse_mode, parse_python, parse_python_depth, parse_runs, parse_warmups,
};
use crate::debug_files::parse_folder;
use crate::scope::FoldRules;

const MEASUREMENTS: &str = "What is measured";

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Args {
    /// Attach to this running process. Ctrl-C, SIGTERM or --duration detaches, and it runs on
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    #[arg(conflicts_with_all = ["command", "repeat", "warmup"])]
    pub(super) pid: Option<u32>,

    /// The recording, or a folder for it [default: a new file here, named after the program]
    #[arg(short, long, value_name = "FILE")]
    pub(super) output: Option<PathBuf>,

    /// The timeline's resolution [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_interval)]
    pub(super) interval: Option<Duration>,

    /// Finish the recording after this time, and leave the program running
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,

    /// Keep this much of the latest time at full detail, such as 1h, and older time ever coarser, in a bounded file
    #[arg(long, value_name = "TIME", value_parser = parse_keep)]
    pub(super) keep: Option<Duration>,

    /// Finish the recording at this size, such as 64M, and leave the program running
    #[arg(long, value_name = "SIZE", value_parser = parse_file_size)]
    pub(super) max_file_size: Option<u64>,

    /// Merge a process's stacks beyond this many into one site [default: 4M, at most 8M]
    #[arg(long, value_name = "N", value_parser = parse_max_stacks)]
    pub(super) max_stacks: Option<u32>,

    /// Record the program N times, into the folder that -o names
    #[arg(long, value_name = "N", value_parser = parse_runs)]
    pub(super) repeat: Option<u32>,

    /// First run the program N times without keeping a recording
    #[arg(long, value_name = "N", value_parser = parse_warmups)]
    pub(super) warmup: Option<u32>,

    /// Record only the first process and what it execs
    #[arg(long)]
    pub(super) no_follow: bool,

    /// Store a label with the recording; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub(super) labels: Vec<(String, String)>,

    /// Record arguments and labels as they are, without masking what looks like a secret
    #[arg(long, conflicts_with = "no_arguments")]
    pub(super) keep_arguments: bool,

    /// Record only each program's name, and none of its arguments
    #[arg(long)]
    pub(super) no_arguments: bool,

    /// Look for debug files below this folder too; repeatable
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = parse_folder)]
    pub(super) debug_dirs: Vec<PathBuf>,

    /// Read options from a TOML file; flags win [default: $HEAPLAPSE_CONFIG]
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,

    /// Print no summary
    #[arg(short, long)]
    pub(super) quiet: bool,

    /// The level of detail: stacks, sizes (no stacks) or counts [default: stacks]
    #[arg(long, value_parser = parse_mode, help_heading = MEASUREMENTS)]
    pub(super) mode: Option<Mode>,

    /// For Python: objects, lines (no small objects), native (all native frames too) or off [default: objects]
    #[arg(long, value_name = "MODE", value_parser = parse_python, help_heading = MEASUREMENTS)]
    pub(super) python: Option<Python>,

    /// Keep only the innermost N Python frames of a stack [default and most: 1024]
    #[arg(long, value_name = "N", value_parser = parse_python_depth, help_heading = MEASUREMENTS)]
    pub(super) python_depth: Option<u32>,

    /// Time each block from its allocation to its free, for a histogram of each site
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) lifetimes: bool,

    /// Find lost blocks, and who holds the others: scan for pointers at exit and at each mark. Zeroes new blocks
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) leaks: bool,

    /// Leave the code of a linked-in jemalloc, mimalloc or tcmalloc alone, and so its blocks uncounted
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_patch: bool,

    /// Count file I/O only below this folder; repeatable
    #[arg(long = "io-path", value_name = "DIR", value_parser = parse_io_path, help_heading = MEASUREMENTS)]
    pub(super) io_paths: Vec<PathBuf>,

    /// Don't count I/O
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_io: bool,

    /// Don't count the program's own anonymous mmap
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_mappings: bool,

    /// Don't sample resident memory, CPU time, page faults and context switches
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_vitals: bool,

    /// Don't read /proc/PID/smaps, which tells the parts of resident memory
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_memory_parts: bool,

    /// Don't time condition-variable waits
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_waits: bool,

    /// Don't count instructions, branches, loads and stores
    #[arg(long, help_heading = MEASUREMENTS)]
    pub(super) no_hardware_counters: bool,

    #[command(flatten)]
    pub(super) folding: FoldRules,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
}

impl Args {
    /// What these leave open is taken from `file`.
    pub(super) fn over(self, file: Self) -> Self {
        let or = |flags: Vec<PathBuf>, file| if flags.is_empty() { file } else { flags };
        Self {
            pid: self.pid,
            output: self.output.or(file.output),
            interval: self.interval.or(file.interval),
            duration: self.duration.or(file.duration),
            keep: self.keep.or(file.keep),
            max_file_size: self.max_file_size.or(file.max_file_size),
            max_stacks: self.max_stacks.or(file.max_stacks),
            repeat: self.repeat.or(file.repeat),
            warmup: self.warmup.or(file.warmup),
            no_follow: self.no_follow || file.no_follow,
            no_patch: self.no_patch || file.no_patch,
            // Of two labels with one key, the later counts.
            labels: [file.labels, self.labels].concat(),
            debug_dirs: or(self.debug_dirs, file.debug_dirs),
            keep_arguments: self.keep_arguments || file.keep_arguments && !self.no_arguments,
            no_arguments: self.no_arguments || file.no_arguments && !self.keep_arguments,
            config: None,
            quiet: self.quiet || file.quiet,
            folding: self.folding.over(file.folding),
            mode: self.mode.or(file.mode),
            python: self.python.or(file.python),
            python_depth: self.python_depth.or(file.python_depth),
            leaks: self.leaks || file.leaks,
            lifetimes: self.lifetimes || file.lifetimes,
            // `--io-path` asks for I/O, whatever the file says.
            no_io: self.no_io || file.no_io && self.io_paths.is_empty(),
            io_paths: or(self.io_paths, file.io_paths),
            no_mappings: self.no_mappings || file.no_mappings,
            no_vitals: self.no_vitals || file.no_vitals,
            no_memory_parts: self.no_memory_parts || file.no_memory_parts,
            no_waits: self.no_waits || file.no_waits,
            no_hardware_counters: self.no_hardware_counters || file.no_hardware_counters,
            command: self.command,
        }
    }

    /// Takes the options as they are, with no look at a config file.
    pub(crate) fn into_settings(self) -> anyhow::Result<Settings> {
        ensure!(
            !self.command.is_empty() || self.pid.is_some(),
            "no command to record; try `heaplapse record -- ./program`, or --pid for one that is running"
        );
        let mut options = Options::default();
        options.interval = self.interval.unwrap_or(options.interval);
        options.keep = self.keep;
        options.mode = self.mode.unwrap_or(options.mode);
        options.python = self.python.unwrap_or(options.python);
        options.python_depth = self.python_depth.unwrap_or(options.python_depth);
        options.lifetimes = self.lifetimes;
        options.leaks = self.leaks;
        options.measured = Measured {
            io: !self.no_io,
            mappings: !self.no_mappings,
            vitals: !self.no_vitals,
            waits: !self.no_waits,
            hardware: !self.no_hardware_counters,
        };
        options.io_paths = if self.no_io { Vec::new() } else { self.io_paths };
        options.memory_parts = !self.no_memory_parts;
        options.follow = !self.no_follow;
        options.patch = !self.no_patch;
        options.max_stacks = self.max_stacks.unwrap_or(options.max_stacks);
        options.arguments = match (self.keep_arguments, self.no_arguments) {
            (false, false) => Arguments::Masked,
            (true, false) => Arguments::Kept,
            (false, true) => Arguments::Dropped,
            (true, true) => bail!("the config file has both keep-arguments and no-arguments; leave one out"),
        };
        options.labels = self.labels.into_iter().collect();
        options.debug_dirs = self.debug_dirs;
        Ok(Settings {
            command: self.command,
            pid: self.pid,
            output: self.output,
            options,
            waits_for_children: !self.no_follow,
            duration: self.duration,
            max_file_bytes: self.max_file_size,
            quiet: self.quiet,
            folding: self.folding.into_folding(),
            series: if self.pid.is_some() { None } else { Plan::new(self.repeat, self.warmup) },
        })
    }
}
