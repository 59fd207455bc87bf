//! Shortens C++ and Rust function names to what a person would say.

use std::borrow::Cow;

/// Template arguments up to this long say more than they cost.
const KEPT_ARGUMENT_BYTES: usize = 12;
const ANONYMOUS: &str = "(anonymous namespace)::";

/// Drops the return type, parameters and clone suffixes, and replaces long template arguments by `<..>`.
/// Rust's `<Type as Trait>::method` becomes `Type::method`.
pub fn short_name(function: &str) -> Cow<'_, str> {
    shorten(function, true)
}

/// As [`short_name`], with no trace of template arguments.
pub(crate) fn without_arguments(function: &str) -> Cow<'_, str> {
    shorten(function, false)
}

/// What follows a name's first `::`. One within brackets belongs to another name, and so does one in the type
/// that a conversion operator is named after.
pub fn after_namespace(name: &str) -> Option<&str> {
    let mut rest = name;
    while let Some(first) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("::") {
            return Some(after);
        }
        let word = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        let length = match operator_length(rest) {
            Some(length) => length,
            None if matches!(first, '<' | '(' | '[' | '{') => bracket_length(rest)?,
            None => word.max(first.len_utf8()),
        };
        rest = &rest[length..];
    }
    None
}

fn shorten(function: &str, marks_arguments: bool) -> Cow<'_, str> {
    if !function.contains(['<', '(', '[', ' ']) {
        return function.into();
    }
    let mut short = String::with_capacity(function.len().min(128));
    let unwrapped = without_trait(function);
    let mut rest = unwrapped.as_deref().unwrap_or(function);
    while let Some(c) = rest.chars().next() {
        let word = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        let taken = if rest.starts_with(ANONYMOUS) {
            ANONYMOUS.len()
        } else if let Some(length) = operator_length(rest) {
            short.push_str(&rest[..length]);
            length
        } else if word > 0 {
            short.push_str(&rest[..word]);
            word
        } else if matches!(c, '<' | '(' | '[' | '{') {
            let Some(length) = bracket_length(rest) else { return function.into() };
            match c {
                '<' if !marks_arguments => {}
                '<' if length <= KEPT_ARGUMENT_BYTES + 2 => short.push_str(&rest[..length]),
                '<' => short.push_str("<..>"),
                '{' if rest.starts_with("{lambda") => short.push_str("{lambda}"),
                '{' => short.push_str(&rest[..length]),
                '[' if short.is_empty() => short.push_str(&rest[..length]),
                _ => {}
            }
            length
        } else if c == ' ' {
            let qualifier = [" const", " volatile", " &&", " &"].into_iter().find(|word| {
                rest.strip_prefix(word).is_some_and(|after| after.is_empty() || after.starts_with([' ', ':']))
            });
            if qualifier.is_none() && !rest[1..].starts_with(['[', '<']) && unwrapped.is_none() {
                short.clear();
            }
            qualifier.map_or(1, str::len)
        } else {
            short.push(c);
            c.len_utf8()
        };
        rest = &rest[taken..];
    }
    if short.contains("::__") {
        short = short.replace("::__cxx11::", "::").replace("::__1::", "::");
    }
    if short.is_empty() { function.into() } else { short.into() }
}

fn without_trait(function: &str) -> Option<String> {
    let length = bracket_length(function).filter(|_| function.starts_with('<'))?;
    let inner = &function[1..length - 1];
    let mut at = 0;
    while at < inner.len() && !inner[at..].starts_with(" as ") {
        at += bracket_length(&inner[at..]).or_else(|| inner[at..].chars().next().map(char::len_utf8))?;
    }
    let (own, role) =
        (inner[..at].trim_start_matches("&mut ").trim_start_matches('&'), inner[at..].strip_prefix(" as "));
    // A bare `T` or `str` says less than the trait does.
    let owner = role.filter(|_| !own.contains("::") || own.starts_with(['(', '['])).unwrap_or(own);
    Some(format!("{}{}", owner.trim_start_matches("dyn "), &function[length..]))
}

/// The length of `operator<<`, `operator()`, `operator new[]` and their kin at the start of `text`.
fn operator_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix("operator")?;
    let length = if rest.starts_with("()") || rest.starts_with("[]") {
        2
    } else if rest.starts_with(' ') {
        rest.find(['(', '<']).unwrap_or(rest.len())
    } else {
        rest.find(|c| !"<>=!+-*/%&|^~,".contains(c)).unwrap_or(rest.len())
    };
    (length > 0).then_some("operator".len() + length)
}

/// The length of the bracketed group with which `text` starts, if it does and the group is closed.
fn bracket_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let pair = [b"<>", b"()", b"[]", b"{}"].into_iter().find(|pair| Some(&pair[0]) == bytes.first())?;
    let mut depth = 0usize;
    for (at, &byte) in bytes.iter().enumerate() {
        if byte == pair[0] {
            depth += 1;
        } else if byte == pair[1] && !bytes[..=at].ends_with(b"->") {
            depth -= 1;
            if depth == 0 {
                return Some(at + 1);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_never_within_brackets() {
        for (name, rest) in [
            ("app::Pool<std::string>::grow", Some("Pool<std::string>::grow")),
            ("Pool<std::string>::grow", Some("grow")),
            ("<fn() -> a::B as c::D>::call", Some("call")),
            ("operator<<::{lambda}", Some("{lambda}")),
            ("parse<json::Value>", None),
            ("operator std::string", None),
            ("broken<a::b", None),
        ] {
            assert_eq!(after_namespace(name), rest, "{name}");
        }
    }

    #[test]
    fn names_keep_what_a_person_would_say() {
        for (name, short) in [
            ("main", "main"),
            ("Cache::insert(std::string const&, int) const", "Cache::insert"),
            (
                "void std::vector<int, std::allocator<int> >::_M_realloc_insert<int>(int&&)",
                "std::vector<..>::_M_realloc_insert<int>",
            ),
            ("std::string const& (anonymous namespace)::name[abi:cxx11](int) [clone .cold]", "name"),
            ("operator new[](unsigned long)", "operator new[]"),
            ("std::ostream& operator<< <char>(std::ostream&, char)", "operator<<<char>"),
            ("run(int) const::{lambda(int)#1}::operator()(int) const", "run::{lambda}::operator()"),
            ("<app::Item<T> as core::clone::Clone>::clone", "app::Item<T>::clone"),
            ("<T as alloc::string::ToString>::to_string", "alloc::string::ToString::to_string"),
            ("app::run<fn(u32) -> alloc::string::String>::{{closure}}", "app::run<..>::{{closure}}"),
            ("cooperator(int)", "cooperator"),
            ("broken<é(", "broken<é("),
            ("<é", "<é"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }
}
