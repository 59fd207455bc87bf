//! `heaplapse demo`: records the built-in sample and opens it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Access, MemfdFlags};

use crate::{failure, input, view};

const SHOP: &[u8] = include_bytes!(env!("SHOP_PATH"));
const SHOP_SOURCE: &str = include_str!("shop.c");

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to keep the recording [default: a new file in the temporary folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let heaplapse = std::env::current_exe().context("cannot find heaplapse's own file")?;
    let recording = match args.output {
        Some(file) if !file.is_dir() => std::path::absolute(file)?,
        folder => {
            let folder = folder.unwrap_or_else(std::env::temp_dir);
            let file =
                tempfile::Builder::new().prefix("heaplapse-demo-").suffix(".lapse").tempfile_in(&folder);
            std::path::absolute(
                file.with_context(|| format!("cannot write in {}", folder.display()))?.keep()?.1,
            )?
        }
    };

    let folder_in = |parent: &Path| {
        let private = Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix("heaplapse-shop-").permissions(private).tempdir_in(parent)
    };
    let folder = folder_in(&std::env::temp_dir())
        .or_else(|error| recording.parent().and_then(|parent| folder_in(parent).ok()).ok_or(error))
        .context("cannot make a folder for the demo")?;
    let _sweeper = sweep_when_we_end(folder.path());
    let _memory = unpack(folder.path()).context("cannot unpack the demo")?;

    failure::say("recording a small web shop with a slow leak for 4 seconds");
    let mut record = Command::new(&heaplapse);
    record.args(["record", "--interval", "25ms", "-o"]).arg(&recording).args(["--", "./shop"]);
    record.current_dir(folder.path()).env_remove("HEAPLAPSE_CONFIG");
    let status = record.status().context("cannot run `heaplapse record`")?;
    ensure!(status.success(), "the demo was not recorded ({status})");

    if heaplapse_tui::has_terminal() {
        let mut options = heaplapse_tui::Options::default();
        options.source_dirs = vec![folder.path().into()];
        return view::show(input::open(&recording)?, options);
    }
    drop(folder);
    Err(Command::new(&heaplapse).arg("report").arg(&recording).exec()).context("cannot open the recording")
}

/// A signal ends the demo without dropping anything. This child outlives it, and acts when its input closes.
fn sweep_when_we_end(folder: &Path) -> io::Result<Child> {
    let mut sweeper = Command::new("/bin/sh");
    sweeper.args(["-c", r#"read _; rm -f shop shop.c; rmdir "$0""#]).arg(folder).current_dir(folder);
    sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
}

/// Writes `shop` and its source. Where the folder is `noexec`, `shop` is a link to the file that is returned.
fn unpack(folder: &Path) -> io::Result<Option<File>> {
    let shop = folder.join("shop");
    fs::write(folder.join("shop.c"), SHOP_SOURCE)?;
    fs::write(&shop, SHOP)?;
    fs::set_permissions(&shop, Permissions::from_mode(0o700))?;
    if rustix::fs::access(&shop, Access::EXEC_OK).is_ok() {
        return Ok(None);
    }
    let mut memory = File::from(rustix::fs::memfd_create("shop", MemfdFlags::CLOEXEC)?);
    memory.write_all(SHOP)?;
    fs::remove_file(&shop)?;
    symlink(format!("/proc/{}/fd/{}", std::process::id(), memory.as_raw_fd()), &shop)?;
    Ok(Some(memory))
}
