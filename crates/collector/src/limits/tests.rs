//! Both versions of cgroups, on folders of made-up files.

use std::fs::{self, File};

use heaplapse_format::extras::{Extra, Kind, LimitUsage, OomKill};
use heaplapse_format::{Header, Item, Process, Reader, Record};

use super::*;

const MIB: u64 = 1 << 20;
const KILLED: Exit = Exit::Signal(libc::SIGKILL);

struct Machine {
    root: tempfile::TempDir,
    records: Records,
    limits: Option<Limits>,
    now_ns: u64,
}

impl Machine {
    /// `kind` is how mountinfo's line ends, and `mounted` the cgroup that is mounted.
    fn new(kind: &str, mounted: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let file = File::create(root.path().join("out.lapse")).unwrap();
        let records =
            Records::start(Box::new(file), &Header { interval_ns: 1, ..Header::default() }, None).unwrap();
        let machine = Self { root, records, limits: None, now_ns: 0 };
        let point = machine.root.path().join("c group").display().to_string().replace(' ', "\\040");
        let mounts =
            format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {mounted} {point} rw shared:4 - {kind}\n");
        machine.write("proc/self/mountinfo", mounts);
        machine.write("proc/vmstat", "pgfault 9\noom_kill 40\n");
        machine
    }

    /// A job of 100 MiB, whose step has no limit of its own.
    fn version_2() -> Self {
        let machine = Self::new("cgroup2 cgroup2 rw", "/");
        machine.set("job/memory.max", 100 * MIB);
        machine.set("job/step/memory.max", "max");
        machine.set_events("job", 0, 2);
        machine.set_events("job/step", 0, 0);
        machine.set_usage(10, 0);
        machine
    }

    fn write(&self, path: &str, text: impl ToString) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string() + "\n").unwrap();
    }

    fn set(&self, file: &str, text: impl ToString) {
        self.write(&format!("c group/{file}"), text);
    }

    fn set_events(&self, cgroup: &str, hits: u64, kills: u64) {
        self.set(
            &format!("{cgroup}/memory.events"),
            format!("max {hits}\noom 0\noom_kill {kills}\noom_group_kill 0"),
        );
    }

    fn set_usage(&self, held_mib: u64, cache_mib: u64) {
        self.set("job/memory.current", (held_mib + cache_mib) * MIB);
        self.set(
            "job/memory.stat",
            format!("anon 1\nfile 1\ninactive_file {}\nactive_file 0", cache_mib * MIB),
        );
    }

    fn start(&mut self, pid: u64, membership: &str) -> ProcessId {
        self.write(&format!("proc/{pid}/cgroup"), membership);
        let (pid, proc) = (Pid::new(pid).unwrap(), self.root.path().join("proc"));
        let id = self.records.begin_process(Process::default());
        let limits = self.limits.get_or_insert_with(|| Limits::below(proc, pid));
        limits.begin(id, pid, None, self.now_ns, &mut self.records);
        id
    }

    /// Each end has its high-water mark. Returns whether the file is to be written at once.
    fn interval(&mut self, ends: &[(ProcessId, Exit, u64)]) -> bool {
        self.now_ns += 100_000_000;
        let end = |&(process, exit, rss)| ProcessEnd { process, end_ns: 0, exit, max_rss_bytes: Some(rss) };
        let limits = self.limits.as_mut().unwrap();
        limits.end_interval(&ends.iter().map(end).collect::<Vec<_>>(), self.now_ns, &mut self.records);
        limits.is_urgent()
    }

    fn wait(&mut self, seconds: u64) {
        (0..10 * seconds).for_each(|_| _ = self.interval(&[]));
    }

    fn finish(&mut self) {
        self.limits.as_mut().unwrap().finish(self.now_ns, &mut self.records);
    }

    fn items(&mut self) -> Vec<Item> {
        self.records.flush();
        let mut reader = Reader::open(&self.root.path().join("out.lapse")).unwrap();
        std::iter::from_fn(|| reader.next_item()).map(Result::unwrap).collect()
    }

    fn facts<K: Kind>(&mut self) -> Vec<K> {
        let extras = self
            .items()
            .into_iter()
            .filter_map(|item| if let Item::Extra(extra) = item { Some(extra) } else { None });
        extras.filter_map(|extra: Extra| K::of(&extra)).collect()
    }

    fn usage(&mut self, limit_mib: u64) -> LimitUsage {
        self.records.flush();
        let (_, extras) =
            heaplapse_format::read_summary_with_extras(&self.root.path().join("out.lapse")).unwrap();
        extras.all::<LimitUsage>().find(|usage| usage.bytes == limit_mib * MIB).unwrap()
    }
}

#[test]
fn a_kill_goes_to_the_largest_process_that_died_by_sigkill() {
    let mut machine = Machine::version_2();
    let [small, large, exited] = [7, 8, 9].map(|pid| machine.start(pid, "0::/job/step"));
    machine.interval(&[]);
    machine.set_events("job", 31, 3);
    machine.set_events("job/step", 0, 1);
    assert!(machine.interval(&[(small, KILLED, 5), (large, KILLED, 80), (exited, Exit::Code(1), 90)]));
    machine.finish();
    assert_eq!(machine.facts::<OomKill>(), [OomKill::new(large, Some(100 * MIB))]);
    assert_eq!(machine.facts::<ProcessLimit>()[0], ProcessLimit::new(small, None, Some(100 * MIB)));
    let usage = machine.usage(100);
    assert_eq!((usage.peak_bytes.0, usage.oom_kills.0, usage.killed.0), (100 * MIB, 1, 1));
}

#[test]
fn a_sigkill_long_after_a_strangers_kill_is_not_the_kernels() {
    let mut machine = Machine::version_2();
    let process = machine.start(7, "0::/job/step");
    machine.set_events("job/step", 0, 1);
    machine.wait(20);
    assert!(!machine.interval(&[(process, KILLED, 5)]));
    machine.finish();
    assert_eq!(machine.facts::<OomKill>(), []);
    let usage = machine.usage(100);
    assert_eq!((usage.peak_bytes.0, usage.oom_kills.0, usage.killed.0), (10 * MIB, 1, 0));
}

#[test]
fn the_limit_that_was_hit_is_blamed_and_else_none() {
    for (hits, blamed) in [(9, Some(100 * MIB)), (0, None)] {
        let mut machine = Machine::version_2();
        machine.set("job/step/memory.max", 60 * MIB);
        let process = machine.start(7, "0::/job/step");
        machine.set_events("job", hits, 3);
        machine.set_events("job/step", 0, 1);
        machine.interval(&[(process, KILLED, 5)]);
        assert_eq!(machine.facts::<ProcessLimit>()[0].bytes, Some(60 * MIB));
        assert_eq!(machine.facts::<OomKill>(), [OomKill::new(process, blamed)]);
    }
}

#[test]
fn a_kill_is_noticed_in_a_cgroup_that_has_gone_with_it() {
    let mut machine = Machine::version_2();
    let process = machine.start(7, "0::/job/step");
    machine.set_usage(70, 0);
    machine.interval(&[]);
    fs::remove_dir_all(machine.root.path().join("c group/job")).unwrap();
    machine.write("proc/vmstat", "oom_kill 41");
    machine.interval(&[(process, KILLED, 5)]);
    assert_eq!(machine.facts::<OomKill>(), [OomKill::new(process, Some(100 * MIB))]);
}

#[test]
fn a_limit_is_near_by_what_is_held_and_how_fast_it_grows() {
    let mut machine = Machine::version_2();
    machine.start(7, "0::/job/step");
    let mut step = |held_mib, cache_mib| {
        machine.set_usage(held_mib, cache_mib);
        (machine.interval(&[]), machine.usage(100).stops_at_limit())
    };
    assert_eq!(step(10, 90), (false, false));
    assert_eq!(step(20, 80), (true, false));
    assert_eq!(step(20, 80), (false, false));
    assert_eq!(step(60, 40), (true, true));
    assert_eq!(step(60, 0), (false, false));
    assert_eq!(step(95, 0), (true, true));
    assert_eq!(step(95, 0), (true, true));
    assert_eq!(machine.usage(100).held_bytes.unwrap().0, 95 * MIB);
    machine.finish();
    assert!(!machine.usage(100).stops_at_limit());
}

#[test]
fn moves_and_new_limits_are_followed() {
    let mut machine = Machine::version_2();
    machine.start(7, "0::/");
    machine.write("proc/7/cgroup", "0::/job/step");
    machine.interval(&[]);
    machine.set("job/memory.max", 200 * MIB);
    machine.wait(2);
    let limits: Vec<_> = machine.facts::<ProcessLimit>().iter().map(|limit| limit.bytes).collect();
    assert_eq!(limits, [None, Some(100 * MIB), Some(200 * MIB)]);
}

#[test]
fn version_1_shows_a_container_the_limit_of_a_hidden_ancestor() {
    let mut machine = Machine::new("cgroup cgroup rw,cpu,memory", "/pod/app");
    machine.set("memory.limit_in_bytes", i64::MAX - 4095);
    machine.set("memory.stat", format!("cache 0\nhierarchical_memory_limit {}", 64 * MIB));
    machine.set("memory.max_usage_in_bytes", MIB);
    machine.set("memory.oom_control", "oom_kill_disable 0\noom_kill 5");
    let process = machine.start(7, "5:pids:/other\n4:cpu,memory:/pod/app\n0::/");
    machine.write("proc/7/cgroup", "4:cpu,memory:/");
    machine.interval(&[]);
    machine.set("memory.max_usage_in_bytes", 64 * MIB);
    machine.set("memory.oom_control", "oom_kill_disable 0\noom_kill 6");
    machine.interval(&[(process, KILLED, 5)]);
    assert_eq!(machine.facts::<OomKill>(), [OomKill::new(process, Some(64 * MIB))]);
}

#[test]
fn a_cgroup_that_is_not_mounted_gives_a_warning_and_no_figure() {
    for membership in ["4:memory:/job", "0::/../elsewhere", "0::/missing"] {
        let mut machine = Machine::version_2();
        machine.start(7, membership);
        assert!(machine.items().contains(&Item::Record(Record::Warning(unreadable()))), "{membership}");
        assert_eq!(machine.facts::<ProcessLimit>(), []);
    }
}
