//! One request to one server.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustls::crypto::CryptoProvider;
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Proxy, Timeout};

use super::settings::{self, Settings};
use crate::elf::open_regular;

/// A server must send this much in each timeout.
const LEAST_PROGRESS: u64 = 100 << 10;
/// Of a file of headers or certificates.
const MAX_SETTINGS_BYTES: u64 = 4 << 20;

pub(super) enum Failure {
    /// This file cannot be had, but others may.
    File(String),
    /// Another try may succeed.
    Passing(String),
    Server(String),
}

impl Failure {
    pub(super) fn cannot_store(error: io::Error) -> Self {
        Self::File(format!("cannot store a file: {error}"))
    }

    fn too_large() -> Self {
        Self::File("a file is larger than DEBUGINFOD_MAXSIZE".into())
    }

    fn too_slow() -> Self {
        Self::Server("timed out (DEBUGINFOD_TIMEOUT)".into())
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, StatusCode};
        match error {
            StatusCode(406) => Self::too_large(),
            ureq::Error::Timeout(Timeout::Global) => {
                Self::File("a file took longer than DEBUGINFOD_MAXTIME".into())
            }
            ureq::Error::Timeout(_) => Self::too_slow(),
            StatusCode(500..) | Io(_) | HostNotFound | ConnectionFailed => Self::Passing(error.to_string()),
            // Its text would hold the URL, with any password.
            ureq::Error::BadUri(_) => Self::Server("not an http, https or file URL".into()),
            _ => Self::Server(error.to_string()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::File(reason) | Self::Passing(reason) | Self::Server(reason)) = self;
        f.write_str(reason)
    }
}

pub(super) struct Received {
    /// The file's IMA signature, in hexadecimal.
    pub(super) signature: Option<String>,
}

pub(super) struct Server {
    scheme: String,
    /// What follows `://`.
    address: String,
    /// Whether it stands after `ima:enforcing`.
    pub(super) must_sign: bool,
    /// A server that fails is not asked again, so that it costs one timeout and not one a module.
    pub(super) is_given_up: Cell<bool>,
    agent: OnceCell<Agent>,
}

impl Server {
    /// Reads `DEBUGINFOD_URLS`.
    pub(super) fn list(urls: &str) -> Vec<Self> {
        let (mut servers, mut must_sign) = (Vec::<Self>::new(), false);
        for word in urls.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some("enforcing") => must_sign = true,
                Some("ignore") => must_sign = false,
                Some(_) => {}
                None => {
                    let (scheme, address) = word.split_once("://").unwrap_or(("http", word));
                    let (scheme, address) =
                        (scheme.to_ascii_lowercase(), address.trim_end_matches('/').into());
                    if !servers.iter().any(|known| known.scheme == scheme && known.address == address) {
                        let (is_given_up, agent) = Default::default();
                        servers.push(Self { scheme, address, must_sign, is_given_up, agent });
                    }
                }
            }
        }
        servers
    }

    /// Without a user and password, since it goes into recordings.
    pub(super) fn name(&self) -> String {
        format!("{}://{}", self.scheme, self.address.rsplit('@').next().unwrap_or_default())
    }

    /// Writes the debug file of build `id` to `file`. `Ok(None)` where the server has none.
    pub(super) fn get(
        &self,
        id: &str,
        file: &mut File,
        settings: &Settings,
    ) -> Result<Option<Received>, Failure> {
        let address = format!("{}/buildid/{id}/debuginfo", self.address);
        if self.scheme == "file" {
            let path = address.strip_prefix("localhost").unwrap_or(&address);
            let path: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
            let Some(source) = open_regular(Path::new(OsStr::from_bytes(&path))) else { return Ok(None) };
            copy(source, file, settings)?;
            return Ok(Some(Received { signature: None }));
        }

        let mut request = self.agent(settings)?.get(format!("{}://{address}", self.scheme));
        if let Some(path) = &settings.headers_file {
            // elfutils too goes on without a file that it cannot read.
            let text = read_settings(path).unwrap_or_default();
            for (name, value) in settings::headers(&String::from_utf8_lossy(&text)) {
                request = request.header(name, value);
            }
        }
        if let Some(bytes) = settings.max_bytes {
            request = request.header("X-DEBUGINFOD-MAXSIZE", bytes);
        }
        let response = match request.call() {
            Err(ureq::Error::StatusCode(404 | 410)) => return Ok(None),
            response => response?,
        };
        if response.body().content_length().zip(settings.max_bytes).is_some_and(|(bytes, most)| bytes > most)
        {
            return Err(Failure::too_large());
        }
        let signature = response.headers().get("X-DEBUGINFOD-IMASIGNATURE");
        let signature = signature.and_then(|value| value.to_str().ok()).map(str::to_owned);
        copy(response.into_body().into_reader(), file, settings)?;
        Ok(Some(Received { signature }))
    }

    fn agent(&self, settings: &Settings) -> Result<&Agent, Failure> {
        if let Some(agent) = self.agent.get() {
            return Ok(agent);
        }
        let proxy = if self.scheme == "https" { &settings.https_proxy } else { &settings.http_proxy };
        let config = Agent::config_builder()
            .user_agent(concat!("heaplapse/", env!("CARGO_PKG_VERSION")))
            .proxy(proxy.as_deref().map(|url| proxy_at(url, &settings.no_proxy)).transpose()?)
            .tls_config(tls(settings)?)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_resolve(settings.connect_timeout)
            .timeout_connect(settings.connect_timeout)
            .timeout_recv_response(settings.timeout)
            .timeout_per_read(settings.timeout)
            .timeout_global(settings.max_time)
            .build();
        Ok(self.agent.get_or_init(|| config.new_agent()))
    }
}

#[allow(deprecated, reason = "it lacks only post-quantum algorithms, and builds far faster than aws-lc")]
pub(super) fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn tls(settings: &Settings) -> Result<TlsConfig, Failure> {
    let authorities = match &settings.authorities_file {
        None => RootCerts::PlatformVerifier,
        Some(path) => {
            let pem = read_settings(path)
                .map_err(|error| Failure::Server(format!("cannot read CURL_CA_BUNDLE: {error}")))?;
            RootCerts::from(ureq::tls::parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            }))
        }
    };
    let provider = Arc::new(cryptography());
    Ok(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(authorities).build())
}

/// For curl a name in `no_proxy` covers its subdomains, and for ureq it does not.
fn proxy_at(url: &str, no_proxy: &str) -> Result<Proxy, ureq::Error> {
    let given = Proxy::new(url)?;
    let mut proxy = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    if let Some(user) = given.username() {
        proxy = proxy.username(user).password(given.password().unwrap_or_default());
    }
    for name in no_proxy.split([',', ' ']).map(|name| name.trim_start_matches('.')) {
        if !name.is_empty() {
            proxy = proxy.no_proxy(name).no_proxy(&format!(".{name}"));
        }
    }
    proxy.build()
}

pub(super) fn read_settings(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn copy(mut source: impl Read, file: &mut File, settings: &Settings) -> Result<(), Failure> {
    let mut buffer = vec![0; 64 << 10];
    let mut total = 0;
    let (mut progress_at, mut total_then) = (Instant::now(), 0);
    loop {
        let len = match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(len) => len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(ureq::Error::from(error).into()),
        };
        total += len as u64;
        if settings.max_bytes.is_some_and(|most| total > most) {
            return Err(Failure::too_large());
        }
        if total - total_then >= LEAST_PROGRESS {
            (progress_at, total_then) = (Instant::now(), total);
        } else if settings.timeout.is_some_and(|timeout| progress_at.elapsed() > timeout) {
            return Err(Failure::too_slow());
        }
        file.write_all(&buffer[..len]).map_err(Failure::cannot_store)?;
    }
}
