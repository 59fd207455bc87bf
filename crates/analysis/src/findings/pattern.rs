//! One of LeakSanitizer's patterns, matched against the names that a recording has.
//!
//! LeakSanitizer's name for a C++ function has its parameters and, if it is a template, its return type. A
//! recording's has no return type and may lack the parameters, so a pattern is also tried without them.

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern {
    whole: Glob,
    /// With its parameters, and without.
    functions: Vec<Glob>,
    /// The same, without a return type.
    templates: Vec<Glob>,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let function = closed_up(text);
        let name = without_parameters(&function);
        let mut forms = vec![function.clone()];
        if name != function {
            forms.push(format!("{name}$"));
        }
        let templates = match name_at(name) {
            Some(at) => forms.iter().map(|form| Glob::new(&format!("^{}", &form[at..]))).collect(),
            None => Vec::new(),
        };
        Self {
            whole: Glob::new(text),
            functions: forms.iter().map(|form| Glob::new(form)).collect(),
            templates,
        }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.whole.matches(text)
    }

    pub(super) fn matches_function(&self, function: &str) -> bool {
        let closed = closed_up(function);
        let any_matches = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(&closed));
        self.matches(function)
            || any_matches(&self.functions)
            || (any_matches(&self.templates) && without_parameters(&closed).ends_with('>'))
    }
}

/// Demanglers differ in whether they part the `>>` that ends two templates.
fn closed_up(name: &str) -> String {
    name.replace(" >", ">")
}

/// Up to the function's own parameter list: not that of a function that it is local to.
fn without_parameters(text: &str) -> &str {
    let opening = text.match_indices('(').map(|(at, _)| at).find(|&at| {
        let before = &text[..at];
        let after = after_parentheses(&text[at..]).trim_start_matches(" const");
        before.ends_with(|last: char| last.is_alphanumeric() || "_>)]".contains(last))
            && !["operator", "decltype", "{lambda"].iter().any(|word| before.ends_with(word))
            && !after.starts_with("::")
    });
    &text[..opening.unwrap_or(text.len())]
}

/// What follows the parenthesis that closes the one with which `text` starts.
fn after_parentheses(text: &str) -> &str {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '(' => depth += 1,
            ')' if depth == 1 => return &text[at + 1..],
            ')' => depth -= 1,
            _ => {}
        }
    }
    ""
}

/// Where the name starts, if a return type goes before it: after the last space outside all brackets.
fn name_at(text: &str) -> Option<usize> {
    // An operator's name may have spaces and lone brackets of its own.
    let end = text.find("operator").unwrap_or(text.len());
    let (mut depth, mut start) = (0usize, None);
    for (at, c) in text[..end].char_indices() {
        match c {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' | ')' | ']' | '}' => depth = depth.saturating_sub(1),
            ' ' if depth == 0 => start = Some(at + 1),
            _ => {}
        }
    }
    start
}

/// Matches anywhere in a text unless `^` or `$` ties it to an end; `*` stands for anything.
#[derive(Clone, Debug, PartialEq)]
struct Glob {
    /// The literal pieces between stars. The first starts the text and the last ends it.
    pieces: Vec<String>,
}

impl Glob {
    fn new(text: &str) -> Self {
        let text = text.strip_prefix('^').map_or_else(|| format!("*{text}"), str::to_owned);
        let text = text.strip_suffix('$').map_or_else(|| format!("{text}*"), str::to_owned);
        Self { pieces: text.split('*').map(str::to_owned).collect() }
    }

    fn matches(&self, text: &str) -> bool {
        let [first, middle @ .., last] = self.pieces.as_slice() else {
            return self.pieces == [text];
        };
        let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        middle.iter().fold(inner, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suppresses(pattern: &str, function: &str) -> bool {
        Pattern::new(pattern).matches_function(function)
    }

    #[test]
    fn patterns_match_as_in_leak_sanitizer() {
        for (pattern, function, expected) in [
            ("insert", "Cache::insert_all", true),
            ("Insert", "Cache::insert", false),
            ("^Cache", "Cache::insert", true),
            ("^insert", "Cache::insert", false),
            ("insert$", "Cache::insert_all", false),
            ("^main$", "main", true),
            ("^main$", "main_loop", false),
            ("Cache*all", "ns::Cache::insert_all<int>", true),
            ("all*Cache", "Cache::insert_all", false),
            ("^ab*ba$", "aba", false),
            ("a.c", "abc", false),
            ("{lambda()#2}", "main::{lambda()#2}::operator()", true),
            ("{lambda()#2}", "main::{lambda()#1}::operator()", false),
            ("Cache::insert(int, char const*)", "Cache::insert", true),
            ("Cache::insert(", "Cache::insert_all", false),
            ("(anonymous namespace)::fill(int)", "(anonymous namespace)::fill", true),
            ("Task::operator()(int)", "Task::operator()", true),
            ("fill((anonymous namespace)::Row&)", "fill", true),
            ("name[abi:cxx11](int) const", "name[abi:cxx11]", true),
            ("int* make<int>()", "make<int>", true),
            ("int* make<int>()", "make<int>()", true),
            ("int* make<int>()", "make<int>(char)", false),
            ("int* make<int>", "make<int>(char) const", true),
            ("^int* make<int>()$", "make<int>", true),
            ("int* make<int>", "make<int>", true),
            ("int* make<int>()", "make<long>", false),
            ("int* make<int>()", "remake<int>", false),
            ("unsigned long* ns::make<unsigned long>(int, char)", "ns::make<unsigned long>", true),
            ("std::map<int, int> const& make<int>(", "make<int>", true),
            ("std::function<void (int)> make<int>()", "make<int>", true),
            ("decltype(auto) make<int>()", "make<int>", true),
            ("void (anonymous namespace)::fill<int>(int)", "(anonymous namespace)::fill<int>", true),
            ("bool operator< <int>(Id, Id)", "operator< <int>", true),
            ("void push<std::vector<int>>(int)", "push<std::vector<int> >", true),
            ("unsigned int", "internal", false),
            ("operator new", "new_row<int>", false),
        ] {
            assert_eq!(suppresses(pattern, function), expected, "{pattern} on {function}");
        }
    }
}
