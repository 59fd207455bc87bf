//! Instructions, branches, loads and stores, from `perf_event_open` where the machine has them.

use std::fs::File;
use std::io::Read;

use perf_event_open_sys::bindings as perf;

use super::descriptors;
use crate::ids::Pid;
use crate::system;

/// A `perf_event_attr`'s type and config.
type Event = (u32, u64);

const fn accesses_to_data_cache(operation: u32) -> Event {
    let config =
        perf::PERF_COUNT_HW_CACHE_L1D | operation << 8 | perf::PERF_COUNT_HW_CACHE_RESULT_ACCESS << 16;
    (perf::PERF_TYPE_HW_CACHE, config as u64)
}

/// Instructions, branches, loads and stores.
const EVENTS: [Event; 4] = [
    (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_INSTRUCTIONS as u64),
    (perf::PERF_TYPE_HARDWARE, perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS as u64),
    accesses_to_data_cache(perf::PERF_COUNT_HW_CACHE_OP_READ),
    accesses_to_data_cache(perf::PERF_COUNT_HW_CACHE_OP_WRITE),
];

/// The events that may be worth asking for.
pub(crate) struct Hardware([Option<Event>; 4]);

impl Hardware {
    pub(crate) fn new(is_wanted: bool) -> Self {
        Self(EVENTS.map(|event| is_wanted.then_some(event)))
    }

    pub(crate) fn open(&mut self, pid: Pid) -> Counters {
        let mut lacked_descriptors = false;
        let counters = self.0.each_mut().map(|wanted| {
            let (kind, config) = (*wanted)?;
            let Ok(file) = system::open_perf_counter(pid.real()?, kind, config) else {
                // A process that is gone or privileged says nothing about the machine.
                if system::open_perf_counter(rustix::process::getpid(), kind, config).is_err() {
                    *wanted = None;
                }
                return None;
            };
            let file = descriptors::keep(file);
            lacked_descriptors |= file.is_none();
            Some(Counter { file: file?, total: 0, reported: 0 })
        });
        Counters { counters, lacked_descriptors }
    }
}

struct Counter {
    file: File,
    total: u64,
    reported: u64,
}

#[derive(Default)]
pub(crate) struct Counters {
    counters: [Option<Counter>; 4],
    pub(crate) lacked_descriptors: bool,
}

impl Counters {
    pub(crate) fn read(&mut self) {
        for counter in self.counters.iter_mut().flatten() {
            let mut bytes = [[0; 8]; 3];
            if counter.file.read_exact(bytes.as_flattened_mut()).is_ok() {
                // Where events take turns on too few counters, this scales up, as `perf stat` does.
                let [count, enabled, running] = bytes.map(|bytes| u128::from(u64::from_ne_bytes(bytes)));
                counter.total = counter.total.max((count * enabled).checked_div(running).unwrap_or(0) as u64);
            }
        }
    }

    /// What each has counted since the last call. One that has never run is unknown, not zero.
    pub(crate) fn take(&mut self) -> [Option<u64>; 4] {
        self.counters.each_mut().map(|counter| {
            let counter = counter.as_mut().filter(|counter| counter.total != 0)?;
            Some(counter.total - std::mem::replace(&mut counter.reported, counter.total))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    #[ignore = "needs perf_event_open, which containers and some distributions forbid"]
    fn events_are_counted_once_and_a_missing_one_is_unknown() {
        const TASK_CLOCK: Event = (1, 1);
        const PAGE_FAULTS: Event = (1, 2);
        const NO_SUCH_EVENT: Event = (1, 999);
        let script = "read go; text=x; for i in $(seq 22); do text=$text$text; done";
        let mut shell = Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
        let mut hardware = Hardware([Some(TASK_CLOCK), Some(PAGE_FAULTS), Some(NO_SUCH_EVENT), None]);
        let mut counters = hardware.open(Pid::new(shell.id().into()).unwrap());
        shell.stdin.take().unwrap().write_all(b"\n").unwrap();
        shell.wait().unwrap();

        counters.read();
        let [Some(cpu_ns), Some(faults), None, None] = counters.take() else { panic!("wrong events") };
        assert!(cpu_ns > 0 && faults > 2, "{cpu_ns} ns and {faults} faults for 4 MiB of text");
        counters.read();
        assert_eq!(counters.take(), [Some(0), Some(0), None, None]);
        assert_eq!(hardware.0[2], None, "a missing event is not asked for again");
    }
}
