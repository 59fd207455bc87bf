//! An image that has ended in this interval. Its parent may yet tell how, and with what CPU time.

use heaplapse_format::{Exit, Interval, ProcessEnd, ThreadRow};

use crate::ids::Pid;
use crate::image::counts::Reaped;
use crate::image::end::SampledCpu;
use crate::probes::life::Life;
use crate::probes::procfs;

pub(super) struct Ending {
    pub(super) pid: Pid,
    pub(super) life: Life,
    /// Until it `is_certain`, the exit is at best what the process said as it began to exit.
    pub(super) record: ProcessEnd,
    pub(super) is_certain: bool,
    /// `None` also where it had children, whose time could not be told from its own.
    pub(super) sampled: Option<SampledCpu>,
}

impl Ending {
    pub(super) fn confirm(&mut self, exit: Exit) {
        self.record.exit = exit;
        self.is_certain = true;
    }

    /// Gives up the pidfd.
    pub(super) fn ask_kernel(&mut self) {
        let life = std::mem::replace(&mut self.life, Life::Over(Exit::Unknown));
        if !self.is_certain {
            match life.exit() {
                Exit::Unknown => {}
                exit => self.confirm(exit),
            }
        }
    }

    /// Adds the CPU time since the last sample to the rows of its last interval.
    pub(super) fn add_last_cpu(&self, reaped: Reaped, rows: &mut Interval) -> Option<()> {
        let SampledCpu { cpu_ns, only_thread } = self.sampled?;
        let row = rows.processes.iter_mut().rfind(|row| row.process == self.record.process)?;
        row.cpu_ns = row.cpu_ns.saturating_add(reaped.cpu_ns.saturating_sub(cpu_ns));
        let (thread, cpu_ns) = only_thread?;
        let rest_ns = reaped.cpu_ns.checked_sub(cpu_ns)?;
        match rows.threads.iter_mut().rfind(|row| row.thread == thread) {
            Some(row) => row.cpu_ns = row.cpu_ns.saturating_add(rest_ns),
            None => rows.threads.push(ThreadRow { thread, cpu_ns: rest_ns, ..ThreadRow::default() }),
        }
        Some(())
    }

    pub(super) fn into_record(mut self, reaped: Option<Reaped>) -> ProcessEnd {
        self.ask_kernel();
        if !self.is_certain
            && let Some(exit) =
                reaped.map(|reaped| reaped.exit).or_else(|| procfs::Stat::read(self.pid)?.exit)
        {
            self.confirm(exit);
        }
        self.record
    }
}
