//! The warnings as people are shown them. Nearly every program uses stripped libraries, and a line for each would
//! bury the rest.

use std::cmp::Reverse;

use heaplapse_format::{Location, LocationId, Warning, WarningKind};

use crate::{Recording, Usage, text, units};

const MODULES_NAMED: usize = 3;

impl Recording {
    /// [`Self::warnings`], with all those about missing symbols in one, which is the last. It names the modules whose
    /// nameless frames hold the most at the peak of `heap`.
    pub fn brief_warnings(&self, heap: &Usage) -> Vec<Warning> {
        let (nameless, mut warnings): (Vec<_>, Vec<_>) =
            self.warnings().into_iter().partition(|warning| warning.is(WarningKind::NoSymbols));
        if nameless.len() < 2 {
            warnings.extend(nameless);
            return warnings;
        }
        let is_about = |warning: &Warning, path: &str| warning.message.contains(&format!(" {path} "));
        let mut modules: Vec<(&str, u64)> = Vec::new();
        let mut places = Vec::new();
        for module in self.modules() {
            let known = modules.iter().position(|(path, _)| *path == module.path);
            places.push(known.or_else(|| {
                nameless.iter().find(|warning| is_about(warning, &module.path))?;
                modules.push((&module.path, 0));
                Some(modules.len() - 1)
            }));
        }
        let nameless_module = |id: LocationId| match self.defined.locations[id.index()] {
            Location::Code { module, .. } if self.frames_at(id).all(|frame| frame.function.is_none()) => {
                places[module.index()].map(|at| at as u32)
            }
            _ => None,
        };
        let by_location: Vec<_> =
            (0..self.defined.locations.len() as u32).map(LocationId).map(nameless_module).collect();
        // A stack comes after its caller's, so one pass finds the innermost such frame of each.
        let mut by_stack = Vec::with_capacity(1 + self.defined.stacks.len());
        by_stack.push(None);
        for node in &self.defined.stacks {
            by_stack.push(by_location[node.location.index()].or(by_stack[node.caller.index()]));
        }
        for site in &heap.sites {
            if let Some(at) = by_stack[site.stack.index()] {
                let (_, bytes) = &mut modules[at as usize];
                *bytes = bytes.saturating_add(site.counters.peak_bytes);
            }
        }
        let others: Vec<_> = nameless
            .iter()
            .filter(|warning| !modules.iter().any(|(path, _)| is_about(warning, path)))
            .collect();
        let mut parts = Vec::new();
        if !modules.is_empty() {
            parts.push(about_modules(modules));
        }
        match others[..] {
            [] => {}
            [only] => parts.push(only.message.clone()),
            [first, ..] => parts.push(format!("{} (and {} more like it)", first.message, others.len() - 1)),
        }
        warnings.push(Warning::new(WarningKind::NoSymbols, parts.join(". Also, ")));
        warnings
    }
}

/// Each path comes with its bytes at the peak.
fn about_modules(mut modules: Vec<(&str, u64)>) -> String {
    modules.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let name = |(path, bytes): &(&str, u64)| match bytes {
        0 => text::file_name(path).to_owned(),
        _ => format!("{} ({})", text::file_name(path), units::size(*bytes)),
    };
    let mut names = modules.iter().take(MODULES_NAMED).map(name).collect::<Vec<_>>().join(", ");
    if modules.len() > MODULES_NAMED {
        names += &format!(" and {} more", modules.len() - MODULES_NAMED);
    }
    format!(
        "some frames have no name in {names}. Install their debug packages, or use --debug-dir; `report --full` has each cause"
    )
}
