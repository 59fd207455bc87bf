//! A process that is running already: whether it can be recorded, and how it reaches the collector from
//! inside its namespaces.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use heaplapse_analysis::text;
use heaplapse_attach::Error;
use heaplapse_collector::{Inbox, Options, Past, Program, name_of};
use heaplapse_inspect::{Obstacle, Program as Verdict, inspect};
use heaplapse_shm::session::Session;
use heaplapse_trace::procfs::{self, Status};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::keeper::Keeper;
use super::system::FileView;

pub(super) struct Running {
    pid: u32,
    /// One that has not ended, which the first may have.
    thread: u32,
    /// In its own namespace.
    inner_pid: u32,
    pub(super) command: Vec<OsString>,
}

/// For a message.
pub(super) fn describe(pid: u32) -> String {
    match name_of(pid) {
        name if name.is_empty() => format!("process {pid}"),
        name => format!("{} (pid {pid})", text::shorten(&name, 30)),
    }
}

impl Running {
    /// Does not touch it.
    pub(super) fn find(pid: u32) -> anyhow::Result<Self> {
        let status = Status::read(pid).map_err(Error::from)?;
        if let Some(process) = status.number("Tgid").filter(|&process| process != pid) {
            bail!("that is a thread; its process is {process}");
        }
        ensure!(pid != std::process::id(), "that is `record` itself");
        ensure!(status.number("Kthread") != Some(1), "it is a thread of the kernel");
        let thread = procfs::living_thread(pid).ok().context("it has ended")?;
        if let Some(by @ 1..) = Status::read(thread).map_err(Error::from)?.number("TracerPid")
            && !is_heaplapse(by)
        {
            bail!(heaplapse_trace::Error::Traced { by });
        }
        heaplapse_trace::Memory::open(pid)?;
        let program = File::open(format!("/proc/{thread}/exe")).and_then(|file| FileView::map(&file));
        match program.as_ref().map(|content| inspect(content.bytes())) {
            Ok(Verdict::Blocked(Obstacle::Static)) => bail!(Error::Static),
            Ok(Verdict::Blocked(Obstacle::ThirtyTwoBit)) => bail!(Error::ThirtyTwoBit),
            Ok(Verdict::Blocked(Obstacle::Sanitizer)) => bail!(Error::Sanitizer),
            Ok(Verdict::Blocked(_)) => bail!(Error::Foreign),
            _ => {}
        }
        let inner_pid = status.number("NSpid").unwrap_or(pid);
        Ok(Self {
            pid,
            thread,
            inner_pid,
            command: heaplapse_attach::command_of(thread).into_iter().map(OsString::from_vec).collect(),
        })
    }

    /// Returns once it is counting.
    pub(super) fn attach(
        &self,
        options: &Options,
        inbox: &mut Inbox,
        library: &str,
    ) -> anyhow::Result<(Keeper, Program)> {
        let entry = inbox.session(options, self.inner_pid);
        let value = entry.split_once('=').map_or("", |(_, value)| value);
        let mut session = Session::parse(value.as_bytes()).context("the session cannot be read back")?;
        session.collector_uid = self.name_for_user(session.collector_uid);
        self.listen_in_its_network(inbox, session.socket_path)?;

        // It may end at any moment.
        let earlier = Past::of(self.pid);
        let keeper = Keeper::attach(self.pid, &session.to_string(), library, &options.debug_dirs)?;
        let mut program = Program::new(self.pid, self.command.clone());
        program.past = Past::of(self.pid).or(earlier);
        Ok((keeper, program))
    }

    fn shares(&self, namespace: &str) -> bool {
        let identity =
            |process: &str| Some(fs::metadata(format!("/proc/{process}/ns/{namespace}")).ok()?.ino());
        identity(&self.thread.to_string()) == identity("self")
    }

    /// The number by which its user namespace knows one of ours.
    fn name_for_user(&self, user: u32) -> u32 {
        if self.shares("user") {
            return user;
        }
        let map = fs::read_to_string(format!("/proc/{}/uid_map", self.thread)).unwrap_or_default();
        let numbers: Vec<u32> = map.split_whitespace().filter_map(|number| number.parse().ok()).collect();
        let mapped = numbers.as_chunks().0.iter().find_map(|&[inner, outer, count]| {
            inner.checked_add(user.checked_sub(outer).filter(|&offset| offset < count)?)
        });
        let unmapped = || fs::read_to_string("/proc/sys/kernel/overflowuid").ok()?.trim().parse().ok();
        mapped.or_else(unmapped).unwrap_or(user)
    }

    /// An abstract name is known only in the namespace where its socket was made.
    fn listen_in_its_network(&self, inbox: &mut Inbox, socket_path: &str) -> anyhow::Result<()> {
        if self.shares("net") {
            return Ok(());
        }
        let path = format!("/proc/{}/ns/net", self.thread);
        let made = std::thread::spawn(move || {
            move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::Network))?;
            Inbox::socket()
        });
        let listening = made
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .and_then(|socket| inbox.listen_on(socket));
        let sees_path = !socket_path.is_empty()
            && Path::new(&format!("/proc/{}/root{socket_path}", self.thread)).exists();
        if sees_path {
            Ok(())
        } else {
            listening.context("cannot enter its network namespace, which takes CAP_SYS_ADMIN")
        }
    }
}

/// The keeper of an earlier `record` may be just detaching, and is waited for.
fn is_heaplapse(tid: u32) -> bool {
    let identity = |process: &str| {
        fs::metadata(format!("/proc/{process}/exe")).ok().map(|file| (file.dev(), file.ino()))
    };
    identity(&tid.to_string()) == identity("self")
}
