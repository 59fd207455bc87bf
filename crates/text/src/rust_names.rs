//! Which crate a Rust function is from, going by its name in either mangling.

const STANDARD: [&str; 5] = ["std", "core", "alloc", "proc_macro", "std_detect"];

/// The crates that may define a demangled function, apart from the standard library: the first of its path, or
/// for `<Type as Trait>::method` those of the type and of the trait. Type arguments may be anybody's, and don't count.
pub fn rust_crates(function: &str) -> impl Iterator<Item = &str> {
    let (own, role) = match function.strip_prefix('<') {
        Some(inner) => (inner, trait_in(inner)),
        None => (function, None),
    };
    [Some(own), role].into_iter().flatten().filter_map(first_segment).filter(|name| !STANDARD.contains(name))
}

/// What follows the `as` of the brackets that were opened just before `inner`.
fn trait_in(inner: &str) -> Option<&str> {
    let mut depth = 0usize;
    for (at, c) in inner.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if !inner[..at].ends_with('-') => depth = depth.checked_sub(1)?,
            ' ' if depth == 0 && inner[at..].starts_with(" as ") => return Some(&inner[at + 4..]),
            _ => {}
        }
    }
    None
}

/// A primitive, a slice, a tuple and a type parameter have none.
fn first_segment(mut path: &str) -> Option<&str> {
    while let Some(rest) =
        ["<", "&", "*const ", "*", "mut ", "dyn "].iter().find_map(|mark| path.strip_prefix(mark))
    {
        path = rest;
    }
    let (name, _) = path.split_once("::")?;
    name.chars().all(|c| c.is_alphanumeric() || c == '_').then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_its_types_or_its_traits() {
        for (function, crates) in [
            ("app::run::{{closure}}", "app"),
            ("core::ptr::drop_in_place<app::Row>", ""),
            ("alloc::str::<impl str>::to_uppercase", ""),
            ("<str>::to_uppercase", ""),
            ("<[app::Row]>::to_vec", ""),
            ("<alloc::vec::Vec<app::Row> as core::clone::Clone>::clone", ""),
            ("<alloc::vec::Vec<<u8 as a::B>::C> as app::Encode>::encode", "app"),
            ("<fn() -> u8 as app::Job>::run", "app"),
            ("<&mut serde_json::de::Deserializer<R> as serde::de::Deserializer>::any", "serde_json serde"),
            ("<<app::Pool>::get::{closure#0} as core::ops::FnOnce<()>>::call_once", "app"),
            ("<tokio::runtime::Runtime>::block_on::<<u8 as app::T>::F>", "tokio"),
        ] {
            assert_eq!(rust_crates(function).collect::<Vec<_>>().join(" "), crates, "{function}");
        }
    }
}
