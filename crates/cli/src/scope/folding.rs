//! The flags and config keys that say whose code a site is named after.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use heaplapse_analysis::Folding;
use regex::Regex;

use super::regex;
use crate::failure::say;
use crate::record::config;

const HEADING: &str = "Whose code names a site";

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct FoldRules {
    /// Treat the functions that match as allocation wrappers, and name sites after their callers; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = regex, help_heading = HEADING)]
    pub(crate) fold: Vec<Regex>,
    /// Code whose function, source file or module matches is yours, and never a dependency; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = regex, help_heading = HEADING)]
    pub(crate) own: Vec<Regex>,
    /// Name sites after dependencies and installed libraries too
    #[arg(long, help_heading = HEADING)]
    pub(crate) unfold: bool,
}

impl FoldRules {
    /// These add to the file's.
    pub(crate) fn over(self, file: Self) -> Self {
        Self {
            fold: [file.fold, self.fold].concat(),
            own: [file.own, self.own].concat(),
            unfold: self.unfold || file.unfold,
        }
    }

    pub(crate) fn into_folding(self) -> Folding {
        Folding::new(self.fold).with_own(self.own).with_dependencies_unfolded(self.unfold)
    }
}

/// For the commands that read recordings, which take nothing else from the config file.
#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct FoldArgs {
    #[command(flatten)]
    rules: FoldRules,
    /// Read fold, own and unfold from this TOML file too [default: $HEAPLAPSE_CONFIG]
    #[arg(long, value_name = "FILE", value_parser = read_rules, help_heading = HEADING)]
    config: Option<FoldRules>,
}

impl FoldArgs {
    pub(crate) fn folding(&self) -> Folding {
        let file = self.config.as_ref().unwrap_or_else(|| rules_from_environment());
        self.rules.clone().over(file.clone()).into_folding()
    }
}

fn read_rules(path: &str) -> Result<FoldRules, String> {
    config::fold_rules(&PathBuf::from(path)).map_err(|error| format!("{error:#}"))
}

/// The variable may be meant for `record` on another machine, so a fault in its file stops no reader.
fn rules_from_environment() -> &'static FoldRules {
    static RULES: OnceLock<FoldRules> = OnceLock::new();
    RULES.get_or_init(|| {
        let read = config::path_from_environment().map(|path| config::fold_rules(&path)).transpose();
        read.inspect_err(|error| say(&format!("warning: {error:#}"))).ok().flatten().unwrap_or_default()
    })
}
