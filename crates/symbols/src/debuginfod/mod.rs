//! Fetches debug files from debuginfod servers, by the conventions of elfutils' client, which gdb uses.

mod cache;
mod settings;
mod signature;
mod transfer;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tempfile::NamedTempFile;

use self::cache::Cache;
use self::settings::Settings;
use self::transfer::{Failure, Server};
use crate::elf::Elf;
use crate::search::hex;

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: Option<Cache>,
    settings: Settings,
    failure: RefCell<Option<String>>,
}

impl Debuginfod {
    /// `timeout` limits connecting, and how long a transfer may stall. All else is as in [`Self::from_env`].
    pub fn new(urls: &str, cache: Option<PathBuf>, timeout: Duration) -> Self {
        let timeout = Some(timeout.max(Duration::from_secs(1)));
        let settings = Settings::read(&|name| std::env::var_os(name));
        Self::with(urls, cache, Settings { timeout, connect_timeout: timeout, ..settings })
    }

    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_env() -> Option<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Like [`Self::from_env`], for another environment than this process's.
    pub fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let urls = variable("DEBUGINFOD_URLS")?;
        let client = Self::with(&urls.to_string_lossy(), cache::folder(&variable), Settings::read(&variable));
        Some(client).filter(|client| !client.servers.is_empty())
    }

    fn with(urls: &str, cache: Option<PathBuf>, settings: Settings) -> Self {
        Self {
            servers: Server::list(urls),
            cache: cache.map(Cache::new),
            settings,
            failure: RefCell::default(),
        }
    }

    /// Why a server or a file was last given up, if one was.
    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }

    pub(crate) fn fetch(&self, build_id: &[u8]) -> Option<Elf> {
        let id = hex(build_id);
        if let Some(cache) = &self.cache {
            cache.prune_if_due();
            let file = cache.open(&id).filter(|file| file.build_id == build_id);
            if file.is_some() || cache.has_recent_miss(&id) {
                return file;
            }
        }
        let mut is_miss = true;
        for server in &self.servers {
            if server.is_given_up.get() {
                is_miss = false;
                continue;
            }
            match self.download_with_retries(server, build_id) {
                Ok(Some(file)) => return Some(file),
                Ok(None) => {}
                Err(failure) => {
                    is_miss = false;
                    server.is_given_up.set(!matches!(failure, Failure::File(_)));
                    self.failure.replace(Some(format!("{}: {failure}", server.name())));
                }
            }
        }
        if is_miss && let Some(cache) = &self.cache {
            cache.mark_miss(&id);
        }
        None
    }

    fn download_with_retries(&self, server: &Server, build_id: &[u8]) -> Result<Option<Elf>, Failure> {
        let mut retries = 0;
        loop {
            match self.download(server, build_id) {
                Err(Failure::Passing(_)) if retries < self.settings.retries => retries += 1,
                outcome => return outcome,
            }
        }
    }

    /// `Ok(None)` where the server answers but has no such file.
    fn download(&self, server: &Server, build_id: &[u8]) -> Result<Option<Elf>, Failure> {
        let id = hex(build_id);
        let in_cache = self.cache.as_ref().and_then(|cache| cache.partial_file(&id).ok());
        let mut partial = in_cache.map_or_else(NamedTempFile::new, Ok).map_err(Failure::cannot_store)?;
        let Some(received) = server.get(&id, partial.as_file_mut(), &self.settings)? else { return Ok(None) };
        if server.must_sign {
            signature::verify(partial.path(), received.signature.as_deref(), &self.settings.ima_folders)
                .map_err(|reason| Failure::File(format!("under ima:enforcing, {reason}")))?;
        }
        let path = self.cache.as_ref().map_or_else(|| partial.path().to_owned(), |cache| cache.path(&id));
        let file = Elf::from_file(Arc::new(partial.reopen().map_err(Failure::cannot_store)?), &path);
        let file = file.filter(|file| file.build_id == build_id);
        if let (Some(_), Some(cache)) = (&file, &self.cache) {
            // The open file serves this run even where the cache cannot be written.
            let _uncached = cache.keep(&id, partial);
        }
        Ok(file)
    }
}
