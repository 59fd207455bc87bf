//! Finds the recordings that were meant, and makes sure that each counts once.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use heaplapse_format::{Header, Reader, Warning, WarningKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// A recording whose header could be read.
#[non_exhaustive]
pub struct Input {
    pub path: PathBuf,
    pub(crate) header: Header,
}

impl Input {
    /// The ids of the original recordings that it holds.
    pub(crate) fn originals(&self) -> &[u128] {
        match self.header.sources.as_slice() {
            [] => std::slice::from_ref(&self.header.id),
            sources => sources,
        }
    }
}

pub(crate) fn skipped(path: &Path, cause: impl std::fmt::Display) -> Warning {
    Warning::new(WarningKind::Skipped, format!("{} was skipped: {cause}", path.display()))
}

/// A folder's `.lapse` files in order of name, without hidden files and subfolders.
pub fn recordings_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, hidden) = (entry.path(), entry.file_name().as_encoded_bytes().starts_with(b"."));
        if !hidden && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("lapse")) && !path.is_dir()
        {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// The usable inputs in order of start, and what was left out. It is an error if none is usable.
pub fn gather(places: &[PathBuf]) -> anyhow::Result<(Vec<Input>, Vec<Warning>)> {
    let (mut inputs, mut warnings) = (Vec::new(), Vec::new());
    for place in places {
        let paths = match place.is_dir().then(|| recordings_in(place)) {
            None => vec![place.clone()],
            Some(Ok(paths)) if !paths.is_empty() => paths,
            Some(listing) => {
                let cause =
                    listing.map_or_else(|error| error.to_string(), |_| "it has no .lapse file".into());
                warnings.push(skipped(place, cause));
                continue;
            }
        };
        for path in paths {
            match header_of(&path) {
                Ok(header) => inputs.push(Input { path, header }),
                Err(error) => warnings.push(skipped(&path, error)),
            }
        }
    }
    if inputs.is_empty() {
        let first = warnings.first().context("no recording was named")?;
        bail!("found no recording to read; {}", first.message);
    }
    let mut inputs = once_each(inputs, &mut warnings);
    inputs.sort_by(|a, b| (a.header.start_unix_ns, &a.path).cmp(&(b.header.start_unix_ns, &b.path)));
    Ok((inputs, warnings))
}

fn header_of(path: &Path) -> anyhow::Result<Header> {
    // An input is opened twice, which a pipe does not survive.
    if !fs::metadata(path)?.is_file() {
        bail!("it is not a regular file");
    }
    Ok(Reader::open(path)?.header().clone())
}

/// Originals go before the merged files that hold them, as they may have grown since; and of two
/// copies the longer goes first. A merged file that adds something replaces what it wholly holds.
fn once_each(mut inputs: Vec<Input>, warnings: &mut Vec<Warning>) -> Vec<Input> {
    inputs.sort_by_cached_key(|input| {
        (input.header.sources.len(), Reverse(fs::metadata(&input.path).map_or(0, |file| file.len())))
    });
    let mut kept: Vec<Option<Input>> = Vec::new();
    let mut holders: FxHashMap<u128, usize> = FxHashMap::default();
    for input in inputs {
        let ids: FxHashSet<u128> = input.originals().iter().copied().collect();
        if ids.iter().all(|id| holders.contains_key(id)) {
            continue;
        }
        let rivals: FxHashSet<usize> = ids.iter().filter_map(|id| holders.get(id).copied()).collect();
        let mut rival_inputs = rivals.iter().filter_map(|&at| kept[at].as_ref());
        if let Some(rival) = rival_inputs.find(|rival| !rival.originals().iter().all(|id| ids.contains(id))) {
            let cause =
                format!("it shares some recordings with {}; merge the originals", rival.path.display());
            warnings.push(skipped(&input.path, cause));
            continue;
        }
        rivals.into_iter().for_each(|at| kept[at] = None);
        holders.extend(ids.into_iter().map(|id| (id, kept.len())));
        kept.push(Some(input));
    }
    kept.into_iter().flatten().collect()
}
