//! Turns linkage names into what the programmer wrote.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions};

use crate::source_names::{fortran, outlined_from};

/// A short symbol can expand exponentially, so a name is cut here.
const MAX_NAME_BYTES: usize = 256 << 10;
/// Above the demangler's default, which real template code exceeds.
const MAX_RECURSION: u32 = 1024;
/// Each nested conversion operator doubles the time that parsing takes.
const MAX_CONVERSIONS: usize = 10;

/// What compilers append to the parts and copies of a function.
const CLONE_SUFFIXES: [&str; 9] =
    ["cold", "constprop", "isra", "part", "lto_priv", "localalias", "llvm", "__uniq", "specialized"];

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || rustc_demangle::try_demangle(name).is_ok()
}

/// `None` where the name is mangled and cannot be read.
pub(crate) fn demangle(name: &str) -> Option<String> {
    let name = without_clone_suffix(outlined_from(name).unwrap_or(name));
    let mut out = Bounded::default();
    // Rust's legacy names are valid C++ names, so Rust goes first.
    let written = if let Some(rust) = rust_symbol(name) {
        write!(out, "{rust:#}")
    } else if name.starts_with("_Z") {
        write_cpp(name, &mut out)
    } else if let Some(procedure) = fortran(name) {
        out.write_str(&procedure)
    } else {
        // glibc calls its own functions through aliases with this prefix.
        out.write_str(name.strip_prefix("__GI_").unwrap_or(name))
    };
    (written.is_ok() || out.is_cut).then_some(out.text)
}

pub(crate) fn demangle_or_keep(name: &str) -> String {
    demangle(name).unwrap_or_else(|| bounded(name))
}

pub(crate) fn bounded(name: &str) -> String {
    let mut out = Bounded::default();
    let _cut = out.write_str(name);
    out.text
}

fn write_cpp(name: &str, out: &mut Bounded) -> fmt::Result {
    let is_conversion =
        |text: &[u8]| !text[0].is_ascii_digit() && text[1..3] == *b"cv" && text[3].is_ascii_uppercase();
    if name.as_bytes().windows(4).filter(|text| is_conversion(text)).count() > MAX_CONVERSIONS {
        return Err(fmt::Error);
    }
    let parse = ParseOptions::default().recursion_limit(MAX_RECURSION);
    let symbol = cpp_demangle::Symbol::new_with_options(name, &parse).map_err(|_| fmt::Error)?;
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_RECURSION);
    // The demangler loses the first parameter of a constructor template. No list beats a wrong one.
    let is_constructor_template = ["C1I", "C2I", "C4I"].iter().any(|code| name.contains(code));
    symbol.structured_demangle(out, &if is_constructor_template { options.no_params() } else { options })
}

pub(crate) fn rust_symbol(name: &str) -> Option<rustc_demangle::Demangle<'_>> {
    let is_rust = name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h");
    rustc_demangle::try_demangle(name).ok().filter(|_| is_rust)
}

/// `parse.part.0` and `parse.cold` are `parse`, and their numbers change from build to build.
fn without_clone_suffix(name: &str) -> &str {
    let is_suffix = |dot: usize| {
        let word = name[dot + 1..].split('.').next().unwrap_or_default();
        // Rust's legacy names spell `::` as two dots.
        dot > 0 && !name[..dot].ends_with('.') && CLONE_SUFFIXES.contains(&word)
    };
    name.match_indices('.').find(|&(dot, _)| is_suffix(dot)).map_or(name, |(dot, _)| &name[..dot])
}

#[derive(Default)]
struct Bounded {
    text: String,
    is_cut: bool,
}

impl Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if !self.is_cut {
            let room = MAX_NAME_BYTES - self.text.len();
            if part.len() <= room {
                self.text.push_str(part);
                return Ok(());
            }
            let end = (0..=room).rfind(|&end| part.is_char_boundary(end)).unwrap_or(0);
            self.text.extend([&part[..end], "…"]);
            self.is_cut = true;
        }
        Err(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_written() {
        for (mangled, plain) in [
            ("main", "main"),
            ("parse.part.0.cold", "parse"),
            ("__GI___strdup", "__strdup"),
            ("_Read_all", "_Read_all"),
            ("runtime.main", "runtime.main"),
            ("_Znwm", "operator new(unsigned long)"),
            ("_ZN5Cache6insertEi.constprop.3", "Cache::insert(int)"),
            ("_ZN1AC2IiEEmT_", "A::A<int>"),
            ("_Z4makeIiEPT_v", "make<int>()"),
            ("_ZN3app5cache6insert17h0123456789abcdefE", "app::cache::insert"),
            ("_ZN3app4load17h0123456789abcdefE.llvm.4711", "app::load"),
            ("_ZN19_$LT$a..part..B$GT$2go17h0123456789abcdefE", "<a::part::B>::go"),
            ("__mesh_MOD_refine_all", "mesh::refine_all"),
            ("__mesh.io_MOD_load.constprop.0", "mesh::io::load"),
            ("mesh_mp_refine_", "mesh::refine"),
            ("_QMmeshFrefinePsplit", "mesh::refine::split"),
            ("_QPsolve", "solve"),
            ("_Queue_add", "_Queue_add"),
            ("gf_mp_add", "gf_mp_add"),
            ("__mesh_MOD_refine._omp_fn.2", "mesh::refine"),
            ("_Z5solvei._omp_fn.0.cold", "solve(int)"),
            ("solve.omp_outlined_debug__", "solve"),
            (".omp_outlined..3", ".omp_outlined..3"),
            ("_RNvNtCs1234_3app5cache6insert", "app::cache::insert"),
        ] {
            assert_eq!(demangle_or_keep(mangled), plain);
        }
    }

    #[test]
    fn a_name_of_100_kb_stays_whole() {
        let name = "x".repeat(100_000);
        assert_eq!(demangle_or_keep(&format!("_Z100000{name}v")), format!("{name}()"));
    }

    #[test]
    fn deep_nesting_stays_mangled() {
        let names = [
            format!("_Z1f{}i", "P".repeat(100_000)),
            format!("_Z1f{}i{}", "1aI".repeat(20_000), "E".repeat(20_000)),
            format!("_Z1f{}i{}", "N1a1bI".repeat(10_000), "EE".repeat(10_000)),
            format!("_ZN1a{}1b{}Ev", "cvT_IN1a".repeat(30), "EE".repeat(30)),
            format!("_RINvC1a1f{}uE", "R".repeat(100_000)),
        ];
        let check = move || names.iter().all(|name| demangle_or_keep(name) == *name);
        let thread = std::thread::Builder::new().stack_size(crate::STACK_BYTES).spawn(check).unwrap();
        assert!(thread.join().unwrap());
    }

    #[test]
    fn exponential_expansion_is_cut() {
        // Each parameter is a pair of the one before it.
        let mut name = String::from("_Z1f1pIiiE");
        for digit in ('0'..='9').chain('A'..='Z') {
            name += &format!("S_IS{digit}_S{digit}_E");
        }
        let plain = demangle_or_keep(&name);
        assert!(plain.starts_with("f(p<int, int>, p<p<int, int>, p<int, int> >"));
        assert!(plain.ends_with('…') && plain.len() <= MAX_NAME_BYTES + 3);
    }
}
