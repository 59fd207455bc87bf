//! Which names and words give a secret away.

/// A word that ends in one of these makes a name secret: `PGPASSWORD`, `client-secret`.
const ENDINGS: &str =
    "password passwd passphrase secret token apikey accesskey secretkey privatekey storepass keypass sshpass";
/// These do only as a name's last word.
const LAST_WORDS: &str = "pass pw pwd pat passin passout requirepass auth authorization bearer cookie credential credentials creds passwords secrets apikeys";
/// So does `key` after one of these. Alone it is more often a column or a file.
const KINDS_OF_KEY: &str = "access account admin api app application auth encryption license master private secret service session shared signing subscription";
/// With one of these last, a name is about a secret, and its value is none.
const ABOUT: &str = "arn budget command count dir endpoint env expiry fd file filename format header id ids len length lifetime limit max method min mode name path policy prefix prompt provider rate ref size source stdin store timeout ttl type uri url";
/// With one of these anywhere, it is a limit or a setting of a language model.
const HARMLESS: &str = "bos eos max min num pad per stop unk";
/// With one of these anywhere, an option stands alone, and the next argument is not its value.
const SWITCHES: &str = "ask disable enable no skip without";
/// A compiler's flags, which are no `-p` with a password.
const LOOKALIKES: &str = "-pthread -pipe -pie -pedantic -pedantic-errors";
/// How the tokens of some large services begin.
const TOKEN_PREFIXES: &str =
    "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- hf_ xoxb- xoxp- sk- sk_live_ sk_test_ AIza pypi- npm_ eyJ";
const SHORTEST_TOKEN: usize = 24;

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// In lower case, without digits: `AWS_SECRET2` and `awsSecret` are both `aws`, `secret`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(String::from).collect()
}

/// Whether the value of an option, variable, header or field of this name is a secret.
pub(super) fn is_secret(name: &str) -> bool {
    let words = words_of(name.strip_prefix("-D").unwrap_or(name));
    let Some(last) = words.last() else { return false };
    // Vault's AppRole password.
    if words.ends_with(&["secret".into(), "id".into()]) {
        return true;
    }
    if name == "PWD" || has(ABOUT, last) || words.iter().any(|word| has(HARMLESS, word)) {
        return false;
    }
    let is_variable = words.len() > 1 && !name.contains(char::is_lowercase);
    let is_kind_of_key = words.iter().rev().nth(1).is_some_and(|word| has(KINDS_OF_KEY, word));
    has(LAST_WORDS, last)
        || (has("key keys", last) && (is_variable || is_kind_of_key))
        || words.iter().any(|word| ENDINGS.split(' ').any(|ending| word.ends_with(ending)))
}

/// Such a value is no secret, whatever it is called.
pub(super) fn is_switch(value: &str) -> bool {
    value.is_empty() || has("true false none yes no on off 0 1 2", &value.to_ascii_lowercase())
}

/// Whether an option of this name may take the next argument as its value.
pub(super) fn takes_value(option: &str) -> bool {
    !option.starts_with("-D") && !words_of(option).iter().any(|word| has(SWITCHES, word))
}

/// As in `docker run -p 80:8080`.
pub(super) fn is_port_mapping(value: &str) -> bool {
    value
        .split_once(':')
        .is_some_and(|(outer, inner)| outer.parse::<u16>().is_ok() && inner.parse::<u16>().is_ok())
}

/// The word before the credentials in an `Authorization` header.
pub(super) fn is_scheme(word: &str) -> bool {
    has("basic bearer digest negotiate token apikey", &word.to_ascii_lowercase())
}

/// Whether a word is a token by its own looks.
pub(super) fn is_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && TOKEN_PREFIXES.split(' ').any(|prefix| word.starts_with(prefix))
        && word.bytes().filter(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()).count()
            >= SHORTEST_TOKEN / 3
}

/// An option whose name does not say that it takes a password.
#[derive(Clone, Copy)]
pub(super) struct Flag {
    pub(super) name: &'static str,
    pub(super) takes: Takes,
}

impl Flag {
    /// Where the flag ends, if the word has it. A short one may have its value attached, and curl's
    /// may come last in a bundle.
    pub(super) fn end_in(&self, word: &str) -> Option<usize> {
        let is_short = |flag: &str| flag.starts_with('-') && !flag.starts_with("--");
        if word == self.name || (is_short(self.name) && word.starts_with(self.name) && !has(LOOKALIKES, word))
        {
            return Some(self.name.len());
        }
        let may_be_bundled = self.takes == Takes::UserAndPassword && is_short(self.name);
        (may_be_bundled && is_short(word) && word.ends_with(&self.name[1..])).then_some(word.len())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    /// `-pSECRET` only.
    Attached,
    /// `-p SECRET` too.
    Password,
    /// `-u NAME:SECRET`.
    UserAndPassword,
}

/// Those that may follow this word, which is a program or one of its commands.
pub(super) fn flags_after(word: &str) -> Vec<Flag> {
    let (names, takes): (&[_], _) = match word {
        "mysql" | "mysqladmin" | "mysqldump" | "mysqlimport" | "mysqlcheck" | "mariadb" | "mariadb-admin"
        | "mariadb-dump" | "7z" | "7za" | "rar" | "unrar" => (&["-p"], Takes::Attached),
        "sshpass" | "login" | "mongo" | "mongosh" | "mongodump" | "mongorestore" | "cqlsh" | "beeline" => {
            (&["-p"], Takes::Password)
        }
        "zip" | "unzip" | "sqlcmd" | "ipmitool" | "mosquitto_pub" | "mosquitto_sub" => {
            (&["-P"], Takes::Password)
        }
        "redis-cli" | "redis-benchmark" | "valkey-cli" => (&["-a"], Takes::Password),
        "redis-server" | "valkey-server" => (&["--requirepass", "--masterauth"], Takes::Password),
        "ldapsearch" | "ldapadd" | "ldapmodify" | "ldapdelete" => (&["-w"], Takes::Password),
        "curl" => (&["-u", "-U", "--user", "--proxy-user"], Takes::UserAndPassword),
        _ => return Vec::new(),
    };
    names.iter().map(|&name| Flag { name, takes }).collect()
}
