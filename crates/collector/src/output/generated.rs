//! The recording's frames of generated code, by the names that their runtimes gave.

use std::rc::Rc;

use heaplapse_format::{LocationId, ModuleId, Symbol};
use rustc_hash::FxHashMap;

/// The path of the module that stands for them all.
pub(super) const MODULE: &str = "[generated]";

/// What V8 puts before a function's name. A mark for the tier that compiled it follows.
const V8_PREFIXES: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];
const V8_TIERS: [char; 4] = ['~', '^', '+', '*'];

#[derive(Default)]
pub(crate) struct Generated {
    pub(super) module: Option<ModuleId>,
    pub(super) locations: FxHashMap<Rc<str>, LocationId>,
}

pub(super) fn symbol(name: &str) -> Symbol {
    javascript(name).unwrap_or_else(|| Symbol { function: Some(name.into()), file: None, line: None })
}

/// Takes `JS:*parse /app/a.js:12:5` apart, so that all tiers of a function are one. The line is where it starts.
fn javascript(name: &str) -> Option<Symbol> {
    let name = V8_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    let (name, column) = name.strip_prefix(V8_TIERS).unwrap_or(name).rsplit_once(':')?;
    let (name, line) = match name.rsplit_once(':').map(|(name, line)| (name, line.parse())) {
        Some((name, Ok(line))) => (name, line),
        // Older releases give no column.
        _ => (name, column.parse().ok()?),
    };
    // Both may have spaces.
    let gap = name.find(" /").or_else(|| name.find(" file:///")).or_else(|| name.rfind(' '))?;
    let (function, file) = (&name[..gap], &name[gap + 1..]);
    Some(Symbol {
        function: Some(if function.is_empty() { "(anonymous)" } else { function }.into()),
        file: Some(file.strip_prefix("file://").unwrap_or(file).into()),
        line: Some(line),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_javascripts_names_are_taken_apart() {
        for (name, function, file, line) in [
            ("JS:*get size /my app/a.js:12:5", "get size", Some("/my app/a.js"), Some(12)),
            ("JS:~ file:///app/a.mjs:1:1", "(anonymous)", Some("/app/a.mjs"), Some(1)),
            ("LazyCompile:~load node:fs:40", "load", Some("node:fs"), Some(40)),
            ("Builtin:ArrayMap", "Builtin:ArrayMap", None, None),
            ("long Pool.grab(int)", "long Pool.grab(int)", None, None),
        ] {
            let expected = Symbol { function: Some(function.into()), file: file.map(Into::into), line };
            assert_eq!(symbol(name), expected);
        }
    }
}
