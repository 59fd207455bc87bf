//! Finds the secrets in a command line, whose words are parted by zeros. A word may itself be a
//! script, a URL, a header or JSON, in any nesting, so it is searched for names and not parsed.

use std::ops::Range;

use super::names::{self, Flag, Takes};

pub(super) const MASK: &str = "***";
/// A user name this long, with no password, is a token.
const SHORTEST_TOKEN_IN_URL: usize = 20;
/// The search for the `@` of one URL ends here, so that many URLs in a row take linear time.
const LONGEST_USER_AND_PASSWORD: usize = 4096;

pub(super) fn mask(line: &str) -> String {
    let line = mask_urls(line);
    let line = replace(&line, passwords_in_data_sources(&line));
    let mut scan = Scan { text: &line, ..Scan::default() };
    replace(&line, std::iter::from_fn(|| scan.next_secret()))
}

/// Masks only the passwords in URLs.
pub(crate) fn mask_urls(text: &str) -> String {
    let passwords = text.match_indices("://").filter_map(|(at, mark)| {
        let start = at + mark.len();
        password_in(&text.as_bytes()[start..]).map(|found| start + found.start..start + found.end)
    });
    replace(text, passwords)
}

/// Go's way to name a database: `ann:PASSWORD@tcp(db:3306)/shop`.
fn passwords_in_data_sources(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut searched = 0;
    let ends = text.match_indices('@').map(|(at, _)| at);
    ends.filter(|&at| text[at..].starts_with("@tcp(") || text[at..].starts_with("@unix(")).filter_map(
        move |end| {
            let before = &text[std::mem::replace(&mut searched, end)..end];
            let source = before.rsplit(['\0', ' ']).next()?;
            Some(end - source.split_once(':')?.1.len()..end)
        },
    )
}

/// `secrets` are in the order of their starts.
fn replace(text: &str, secrets: impl Iterator<Item = Range<usize>>) -> String {
    let (mut masked, mut done) = (String::new(), 0);
    for secret in secrets {
        if secret.start >= done {
            masked += &text[done..secret.start];
            masked += MASK;
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

/// In what follows a URL's `://`.
fn password_in(rest: &[u8]) -> Option<Range<usize>> {
    let length =
        rest.iter().take(LONGEST_USER_AND_PASSWORD).take_while(|byte| !b"\0\t\n ".contains(byte)).count();
    let url = &rest[..length];
    let authority = url.split(|&byte| byte == b'/').next()?;
    let colon = authority.iter().position(|&byte| byte == b':');
    match (colon, authority.iter().rposition(|&byte| byte == b'@')) {
        // A password may hold both `@` and `/`, but `/@` begins the name of a package or a person.
        (Some(colon), Some(at)) if colon < at => {
            let path_end = url.iter().position(|&byte| byte == b'?').unwrap_or(length);
            let last = (at..path_end).rfind(|&later| url[later] == b'@' && url[later - 1] != b'/');
            Some(colon + 1..last.unwrap_or(at))
        }
        (_, Some(at)) => (at >= SHORTEST_TOKEN_IN_URL).then_some(0..at),
        // People leave a `/` in a password unescaped. What comes before it is then no port.
        (Some(colon), None)
            if !authority.starts_with(b"[") && !authority[colon + 1..].iter().all(u8::is_ascii_digit) =>
        {
            Some(colon + 1..url.iter().position(|&byte| byte == b'@')?)
        }
        (_, None) => None,
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether the word after this one is a script: `-c`, `-ec`, `--command`.
fn announces_script(word: &str) -> bool {
    word == "--command" || (word.starts_with('-') && word.ends_with('c') && word.len() <= 5)
}

#[derive(Default)]
struct Scan<'a> {
    text: &'a str,
    at: usize,
    word_start: usize,
    /// Whether this word is more than one `name=value`, so that a value need not run to its end.
    is_nested: bool,
    /// The flags that take a password in the command at hand, each with the start of the word that names
    /// its program.
    flags: Vec<(Flag, usize)>,
    /// A quote that was opened since a program was named. Within it, a `;` ends no command.
    open_quote: Option<u8>,
}

impl Scan<'_> {
    /// Zero beyond the end, like the end of any word.
    fn byte(&self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn skip(&self, from: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
        from + self.text.as_bytes().iter().skip(from).take_while(|&&byte| is_skipped(byte)).count()
    }

    fn skip_blanks(&self, from: usize) -> usize {
        let mut at = from;
        loop {
            match (self.byte(at), self.byte(at + 1)) {
                (b' ' | b'\t', _) => at += 1,
                (b'\\', b'\n') => at += 2,
                _ => return at,
            }
        }
    }

    fn end_of_word(&self, from: usize) -> usize {
        self.skip(from, |byte| byte != 0)
    }

    fn next_secret(&mut self) -> Option<Range<usize>> {
        while self.at < self.text.len() {
            let name = self.at..self.skip(self.at, is_in_name);
            if name.is_empty() {
                self.pass_byte();
                continue;
            }
            self.at = name.end;
            if let Some(secret) =
                self.secret_of(name).filter(|secret| !names::is_switch(&self.text[secret.clone()]))
            {
                while self.at < secret.start {
                    self.pass_byte();
                }
                self.at = secret.end;
                return Some(secret);
            }
        }
        None
    }

    fn pass_byte(&mut self) {
        match self.byte(self.at) {
            0 => {
                self.is_nested = announces_script(&self.text[self.word_start..self.at]);
                self.word_start = self.at + 1;
                self.open_quote = None;
            }
            b';' | b'&' | b'|' | b'\n' if self.is_nested && self.open_quote.is_none() => {
                let is_continued = self.at > 0 && self.byte(self.at - 1) == b'\\';
                self.flags.retain(|&(_, named_in)| is_continued || named_in != self.word_start);
            }
            byte => {
                self.is_nested |= b" \t\n\"'?&;".contains(&byte);
                match self.open_quote {
                    None if is_quote(byte) => self.open_quote = Some(byte),
                    Some(quote) if quote == byte => self.open_quote = None,
                    _ => {}
                }
            }
        }
        self.at += 1;
    }

    fn secret_of(&mut self, name: Range<usize>) -> Option<Range<usize>> {
        let word = &self.text[name.clone()];
        for (index, &(flag, _)) in self.flags.iter().enumerate() {
            let Some(end) = flag.end_in(word) else { continue };
            // The next `-p` after sshpass's is ssh's, but curl takes its flags again.
            if flag.takes != Takes::UserAndPassword {
                self.flags.swap_remove(index);
            }
            return self.secret_of_flag(flag, name.start..name.start + end);
        }
        if names::is_token(word) {
            return Some(name);
        }
        self.note_program(name.clone());
        if self.is_password_in_sql(name.clone()) {
            return Some(self.value(name.clone(), self.skip_blanks(name.end)));
        }
        // Most names have no value, which is the quicker thing to tell.
        let value = self.assigned_value(name.clone()).or_else(|| {
            let takes_next = word.starts_with('-')
                || word.eq_ignore_ascii_case("bearer")
                || self.follows(name.start, &["set", "setenv"]);
            if takes_next && names::takes_value(word) { self.next_argument(name.end) } else { None }
        })?;
        names::is_secret(word).then(|| self.value(name, self.after_scheme(value)))
    }

    fn note_program(&mut self, name: Range<usize>) {
        let flags = names::flags_after(&self.text[name.clone()]);
        if flags.is_empty() || !matches!(self.byte(name.end), 0 | b' ' | b'\t') {
            return;
        }
        // The end of `-I/usr/include/mysql` or of a URL is no program.
        let folder = self.text[..name.start].rsplit(['\0', ' ', '\t', '\n', '=']).next().unwrap_or_default();
        if folder.starts_with('-') || folder.contains("://") {
            return;
        }
        self.flags.retain(|(known, _)| flags.iter().all(|flag| flag.name != known.name));
        self.flags.extend(flags.into_iter().map(|flag| (flag, self.word_start)));
        self.open_quote = None;
    }

    /// Whether one of these words comes just before `at`.
    fn follows(&self, at: usize, words: &[&str]) -> bool {
        let before = self.text[..at].trim_end_matches(['\0', ' ', '\t', '=', '"', '\'']);
        let last = before.bytes().rev().take_while(|&byte| is_in_name(byte)).count();
        words.iter().any(|word| before[before.len() - last..].eq_ignore_ascii_case(word))
    }

    /// `PASSWORD 'x'` and `IDENTIFIED BY 'x'`.
    fn is_password_in_sql(&self, name: Range<usize>) -> bool {
        let (word, next) = (&self.text[name.clone()], self.skip_blanks(name.end));
        next > name.end
            && self.byte(next) == b'\''
            && (word.eq_ignore_ascii_case("password")
                || (word.eq_ignore_ascii_case("by") && self.follows(name.start, &["identified"])))
    }

    fn secret_of_flag(&self, flag: Flag, name: Range<usize>) -> Option<Range<usize>> {
        let value = match self.byte(name.end) {
            0 | b' ' | b'\t' if flag.takes == Takes::Attached => return None,
            0 | b' ' | b'\t' => self.next_argument(name.end)?,
            b'=' => name.end + 1,
            _ => name.end,
        };
        let mut secret = self.value(name, value);
        if flag.takes == Takes::UserAndPassword {
            secret.start += self.text[secret.clone()].find(':')? + 1;
        } else if names::is_port_mapping(&self.text[secret.clone()]) {
            return None;
        }
        Some(secret)
    }

    /// Where the value starts in `name=value`, `name = value`, `Name: value` and `"name":value`.
    fn assigned_value(&self, name: Range<usize>) -> Option<usize> {
        let after_quote = self.skip(name.end, |byte| is_quote(byte) || byte == b'\\' || byte == b']');
        let sign = self.skip_blanks(after_quote);
        let after_blanks = self.skip_blanks(sign + 1);
        match (self.byte(sign), self.byte(sign + 1)) {
            (b'=', b'=') | (b':', b':' | b'/') => None,
            (b'=', b'>') | (b':', b'=') => Some(self.skip_blanks(sign + 2)),
            // In a shell, `NAME= command` sets nothing.
            (b'=', _) => Some(if sign > name.end { after_blanks } else { sign + 1 }),
            // Not `image:tag` or `host:port`.
            (b':', _) => {
                let is_field = after_quote > name.end
                    || after_blanks > sign + 1
                    || self.follows(name.start, &["-H", "--header"]);
                (is_field || matches!(self.byte(name.start), b'A'..=b'Z' | b'-')).then_some(after_blanks)
            }
            _ => None,
        }
    }

    /// Where the argument after a flag starts, unless that is a flag too.
    fn next_argument(&self, flag_end: usize) -> Option<usize> {
        let start = match self.byte(flag_end) {
            0 => flag_end + 1,
            // As in `["--token", "x"]`.
            b'"' | b'\'' => self.skip_blanks(self.skip(flag_end + 1, |byte| byte == b',')),
            _ => self.skip_blanks(flag_end),
        };
        let is_flag = self.byte(start) == b'-'
            && (self.byte(start + 1) == b'-' || self.skip(start, is_in_name) <= start + 2);
        (start > flag_end && start < self.text.len() && !is_flag).then_some(start)
    }

    fn after_scheme(&self, value: usize) -> usize {
        let end = self.skip(value, is_in_name);
        if names::is_scheme(&self.text[value..end]) && self.byte(end) == b' ' {
            self.skip_blanks(end)
        } else {
            value
        }
    }

    /// The value of `name` that begins at `start`, without the quotes around it.
    fn value(&self, name: Range<usize>, start: usize) -> Range<usize> {
        let is_own_word = self.text.as_bytes()[name.end..start].contains(&0);
        if is_own_word || !self.is_nested {
            return start..self.end_of_word(start);
        }
        // As in `"Cookie: a=1; b=2"`.
        let before = name.start.checked_sub(1).map_or(0, |at| self.byte(at));
        if is_quote(before)
            && !self.text.as_bytes()[name.end..=start.min(self.text.len() - 1)].contains(&before)
        {
            return start..self.closing_quote(before, start);
        }
        // In a connection string, a value may hold spaces.
        if before == b';' && !is_quote(self.byte(start)) {
            return start..self.skip(start, |byte| !b"\0;\n".contains(&byte));
        }
        let quote_at = self.skip(start, |byte| byte == b'\\');
        if is_quote(self.byte(quote_at)) {
            let close = self.closing_quote(self.byte(quote_at), quote_at + 1);
            if self.ends_value(close + 1) || self.byte(close) == 0 {
                return quote_at + 1..close;
            }
        }
        start..self.end_of_shell_word(start)
    }

    /// Or the end of the word. A quote after a backslash closes only what one after a backslash opened.
    fn closing_quote(&self, quote: u8, from: usize) -> usize {
        let is_escaped = |at: usize| at > 0 && self.byte(at - 1) == b'\\';
        let is_close = |&at: &usize| {
            self.byte(at) == 0 || (self.byte(at) == quote && (!is_escaped(at) || is_escaped(from - 1)))
        };
        (from..self.text.len()).find(is_close).unwrap_or(self.text.len())
    }

    fn ends_value(&self, at: usize) -> bool {
        b"\0 \t\n;&|,)]}".contains(&self.byte(at))
    }

    fn end_of_shell_word(&self, start: usize) -> usize {
        let (mut at, mut depth) = (start, 0);
        loop {
            match self.byte(at) {
                0 => return at,
                b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' if depth == 0 => return at,
                b'(' => depth += 1,
                b')' if depth > 0 => depth -= 1,
                b'\\' if self.byte(at + 1) != 0 => at += 1,
                // One that ends the word closes a quote from before it.
                b'"' | b'\'' if at > start && depth == 0 && self.ends_value(at + 1) => return at,
                quote @ (b'"' | b'\'') => {
                    at = self.closing_quote(quote, at + 1);
                    if self.byte(at) == 0 {
                        return at;
                    }
                }
                _ => {}
            }
            at += 1;
        }
    }
}
