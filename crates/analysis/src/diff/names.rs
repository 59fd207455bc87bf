//! Strips from function and module names the parts that a rebuild changes.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::naming::short_name::without_arguments;
use crate::text;

static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    let parts = [
        // Clones, as symbols and as the C++ demangler spells them.
        r"\.(?:isra|constprop|part|cold|llvm|lto_priv|localalias|specialized|__uniq|_omp_fn|clone)\b(?:\.[0-9A-F]+)*",
        r"\.[0-9]+$",
        r" ?\[clone [^\]]*\]",
        // Rust's symbol hash and crate disambiguators.
        r"::h[0-9a-f]{16}\b",
        r"\[[0-9a-f]{12,16}\]",
        // Closures go by their number in the function, or by their place in the file.
        r"#[0-9]+",
        r"\$_[0-9]+",
        r" at [^()]*:[0-9]+:[0-9]+",
        // Symbol versions.
        r"@.*$",
    ];
    Regex::new(&parts.join("|")).expect("the pattern is fixed")
});

pub(super) fn lasting_function(name: &str) -> Cow<'_, str> {
    INCIDENTAL.replace_all(name, "")
}

/// What is left of a name however it was spelled. GCC's debug information has `load` for an inlined
/// static function or lambda whose symbol is `load(int)`, and `make<long int>` for `make<long>`.
pub(super) fn bare_function(name: &str) -> String {
    let name = lasting_function(name);
    let name = without_arguments(&name).replace("{{closure}}", "{closure}");
    let parts = name.split("::").filter(|part| !matches!(*part, "" | "{lambda}" | "'lambda'"));
    parts.collect::<Vec<_>>().join("::")
}

/// A library's name without its folder, version or hash. Programs all share the empty name, since
/// the two builds of one are often called `old` and `new`.
pub(super) fn lasting_module(path: &str) -> &str {
    let name = text::file_name(path);
    if name.contains(".so") { name.split(['.', '-']).next().unwrap_or(name) } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_rebuild_changes_is_dropped() {
        for (name, lasting) in [
            ("fill.isra.0", "fill"),
            ("fill.constprop.3.part.0", "fill"),
            ("fill.cold", "fill"),
            ("fill.lto_priv.12", "fill"),
            ("fill.llvm.8F30A2C1", "fill"),
            ("fill.7", "fill"),
            ("Cache::fill(int) [clone .isra.0] [clone .cold]", "Cache::fill(int)"),
            ("app::fill::h0123456789abcdef", "app::fill"),
            ("app[1a2b3c4d5e6f7a8b]::fill::{closure#2}", "app::fill::{closure}"),
            ("main::$_3::operator()", "main::::operator()"),
            ("run<(lambda at /home/a/b.cpp:12:7)>", "run<(lambda)>"),
            ("fopen@@GLIBC_2.2.5", "fopen"),
        ] {
            assert_eq!(lasting_function(name), lasting);
        }
    }

    #[test]
    fn a_function_has_one_bare_name_inlined_or_not() {
        for (symbol, inlined) in [
            ("load(int) [clone .constprop.0]", "load"),
            ("long* make<long>(int)", "make<long int>"),
            ("(anonymous namespace)::Box::fill(int) const", "(anonymous namespace)::Box::fill"),
            ("run(int)::{lambda(auto:1)#3}::operator()<int>(int) const", "run::{lambda}::operator()<int>"),
            ("run(int)::$_0::operator()(int) const", "run::{lambda}::operator()"),
            ("call<run(int)::{lambda(int)#2}&>(int&&)", "call<run(int)::<lambda(int)>&>"),
            ("app::fill::<u8>::{closure#0}", "app::fill::{{closure}}"),
        ] {
            assert_eq!(bare_function(symbol), bare_function(inlined));
        }
        assert_ne!(bare_function("A::operator<(A)"), bare_function("A::operator<<(A)"));
    }

    #[test]
    fn what_tells_functions_apart_is_kept() {
        for name in ["fill2", "main.partition", "app::hash", "Table<16>::operator[]", "sha256_init"] {
            assert_eq!(lasting_function(name), name);
        }
    }

    #[test]
    fn modules_lose_folder_and_version() {
        let paths = ["/a/libz.so.1.2", "/b/libstd-8c3f.so", "/c/_ssl.cpython-311.so", "/d/app-old"];
        assert_eq!(paths.map(lasting_module), ["libz", "libstd", "_ssl", ""]);
    }
}
