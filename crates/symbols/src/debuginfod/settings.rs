//! What the environment says about transfers.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::{HeaderName, HeaderValue};

/// elfutils' default. A server may have to unpack a large package before it answers.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// Less than elfutils allows, since the end of `record` waits for a host that is out of reach.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RETRIES: u64 = 2;

pub(super) type Variables<'a> = dyn Fn(&str) -> Option<OsString> + 'a;

pub(super) struct Settings {
    /// For the answer to begin, and for each further piece of it.
    pub(super) timeout: Option<Duration>,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) max_time: Option<Duration>,
    pub(super) max_bytes: Option<u64>,
    pub(super) retries: u64,
    pub(super) headers_file: Option<PathBuf>,
    pub(super) ima_folders: Vec<PathBuf>,
    pub(super) authorities_file: Option<PathBuf>,
    pub(super) http_proxy: Option<String>,
    pub(super) https_proxy: Option<String>,
    pub(super) no_proxy: String,
}

impl Settings {
    pub(super) fn read(variable: &Variables) -> Self {
        let text = |name: &str| Some(path(variable, name)?.to_string_lossy().trim().to_owned());
        // Zero or less is no limit. The ceiling keeps sums of times from overflowing.
        let number = |name| Some(text(name)?.parse::<i64>().ok()?.max(0) as u64);
        let seconds = |n: u64| (n > 0).then(|| Duration::from_secs(n.min(u32::MAX.into())));
        let timeout = number("DEBUGINFOD_TIMEOUT").map(seconds);
        // As curl has it, which is what elfutils fetches with. It too ignores `HTTP_PROXY`.
        let first = |names: &[&str]| names.iter().find_map(|name| text(name));
        let ima_folders = variable("DEBUGINFOD_IMA_CERT_PATH").unwrap_or_default();
        Self {
            timeout: timeout.unwrap_or(Some(DEFAULT_TIMEOUT)),
            connect_timeout: timeout.unwrap_or(Some(DEFAULT_CONNECT_TIMEOUT)),
            max_time: number("DEBUGINFOD_MAXTIME").and_then(seconds),
            max_bytes: number("DEBUGINFOD_MAXSIZE").filter(|&bytes| bytes > 0),
            retries: number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(DEFAULT_RETRIES),
            headers_file: path(variable, "DEBUGINFOD_HEADERS_FILE"),
            ima_folders: std::env::split_paths(&ima_folders).collect(),
            authorities_file: path(variable, "CURL_CA_BUNDLE"),
            http_proxy: first(&["http_proxy", "all_proxy", "ALL_PROXY"]),
            https_proxy: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
        }
    }
}

/// An empty variable is as good as none.
pub(super) fn path(variable: &Variables, name: &str) -> Option<PathBuf> {
    variable(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// One `Name: value` a line. Other lines are skipped, as elfutils skips them.
pub(super) fn headers(text: &str) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    text.trim_start_matches('\u{feff}').lines().filter_map(|line| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_of_zero_or_less_is_none() {
        let timeouts = |value: Option<&str>| {
            let settings =
                Settings::read(&|name| value.filter(|_| name == "DEBUGINFOD_TIMEOUT").map(Into::into));
            [settings.connect_timeout, settings.timeout].map(|timeout| timeout.map(|it| it.as_secs()))
        };
        assert_eq!(timeouts(Some("0")), [None, None]);
        assert_eq!(timeouts(Some("-1")), [None, None]);
        assert_eq!(timeouts(Some(" 30 ")), [Some(30), Some(30)]);
        assert_eq!(timeouts(None), [Some(10), Some(90)]);
    }
}
