//! Writes to stdout what `tests/fixtures/version-1-extras.lapse` holds: a Python line that keeps 100 bytes in each
//! of 1,000 intervals, with extras in every place.

use std::io;

use heaplapse_format::extras::{Counted, Counting, Language, Last, Max, ModuleLanguage, Sum};
use heaplapse_format::*;

extra_kind! {
    struct Gauge = 1000 in Intervals { process: ProcessId, name: String, ticks: Sum, level: Last }
}

const INTERVALS: u64 = 1_000;
const INTERVAL_NS: u64 = 100_000_000;

fn main() -> io::Result<()> {
    let command = vec!["python3".to_owned(), "app.py".to_owned()];
    let header = Header { id: 1, command: command.clone(), interval_ns: INTERVAL_NS, ..Header::default() };
    let mut writer = Writer::new(io::stdout().lock(), &header)?;
    let (module, location, process) = (ModuleId(0), LocationId(0), ProcessId(0));
    writer.add_extra(Counted::new(Counting::PythonObjects, Max(true), Max(false)))?;
    writer.add(Record::Module(Module { path: "[python]".into(), build_id: Vec::new() }))?;
    writer.add_extra(ModuleLanguage::new(module, Language::Python))?;
    writer.add(Record::Location(Location::Code { module, address: 0 }))?;
    let symbol = Symbol { function: Some("keep".into()), file: Some("app.py".into()), line: Some(7) };
    writer.add(Record::Names(Names { location, symbols: vec![symbol] }))?;
    writer.add(Record::Stack(Stack { caller: StackId::EMPTY, location }))?;
    writer.add(Record::Process(Process { pid: 100, command, heap_seen: true, ..Process::default() }))?;
    writer.add(Record::Thread(Thread { tid: 100, name: "python3".into(), ..Thread::default() }))?;
    for index in 0..INTERVALS {
        writer.add_extra(Gauge::new(process, "gauge".into(), Sum(1), Last(index)))?;
        let site = SiteRow { stack: StackId(1), allocations: 1, allocated_bytes: 100, ..SiteRow::default() };
        let levels = ProcessRow { max_live_bytes: 100 * (index + 1), ..ProcessRow::default() };
        writer.add(Record::Interval(Interval {
            index,
            heap: vec![site],
            processes: vec![levels],
            ..Interval::default()
        }))?;
        if index % 50 == 49 {
            writer.flush()?;
        }
    }
    let (end_ns, exit) = (INTERVALS * INTERVAL_NS, Exit::Code(0));
    writer.add(Record::ProcessEnd(ProcessEnd { process, end_ns, exit, max_rss_bytes: None }))?;
    writer.finish(End { duration_ns: end_ns, exit }).map(drop)
}
