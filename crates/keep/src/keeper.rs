//! Appends to a recording, and now and then puts a thinner one in its place.

use std::io::{self, BufReader, Read, Write};
use std::time::{Duration, Instant};

use heaplapse_format::extras::{Extra, Place};
use heaplapse_format::{
    End, Header, Item, Process, ProcessEnd, ProcessId, Reader, Record, Thread, ThreadEnd, ThreadId,
    ThreadName,
};

use crate::census::File;
use crate::draft::Draft;
use crate::ids::Ids;
use crate::plan::Plan;
use crate::renumber::{Numbering, compact};

/// The file that a draft is copied from.
type Original = Reader<BufReader<Box<dyn Read>>>;

/// A draft is made once the file has grown by this part, so that the work stays in proportion to what is written.
const GROWTH: u64 = 8;
/// A step copies this many intervals however long that takes, so that the draft gains on the file.
const LEAST_INTERVALS: usize = 8;
/// A file up to this size is thinned in a fraction of a second.
const QUICK_BYTES: u64 = 256 << 10;

/// Where the file is, and its draft.
pub trait Home {
    /// The file from its start, with all that is written to it meanwhile.
    fn read(&mut self) -> io::Result<Box<dyn Read>>;
    /// An empty file that nobody else looks at.
    fn begin_draft(&mut self) -> io::Result<Box<dyn Write>>;
    /// Puts the draft in the file's place at one stroke, or fails and changes nothing.
    fn adopt_draft(&mut self) -> io::Result<()>;
    fn discard_draft(&mut self);
}

/// A writer whose file stays bounded. It deals out the ids of processes and threads itself.
pub struct Keeper {
    header: Header,
    /// How many intervals stay at full detail.
    kept: u64,
    file: File,
    pub(crate) ids: Ids,
    /// Those of the interval that is yet to come. A writer would hold them back, and lose them with its file.
    next_extras: Vec<Extra>,
    copying: Option<(Original, Draft)>,
    /// The next draft waits for both.
    due_index: u64,
    due_bytes: u64,
    thinnings: u64,
}

impl Keeper {
    /// Writes the header at once. The last `keep` of the recording always has full detail.
    pub fn new(out: Box<dyn Write>, header: &Header, keep: Duration) -> io::Result<Self> {
        let file = File::start(out, header)?;
        let kept = keep.as_nanos().div_ceil(header.interval_ns.into()).clamp(1, 1 << 56) as u64;
        Ok(Self {
            header: header.clone(),
            kept,
            file,
            ids: Ids::default(),
            next_extras: Vec::new(),
            copying: None,
            due_index: kept + kept.div_ceil(2),
            due_bytes: 0,
            thinnings: 0,
        })
    }

    /// A parent that has been merged is unknown.
    pub fn begin_process(&mut self, process: Process) -> io::Result<ProcessId> {
        let parent = process.parent.and_then(|parent| self.ids.process(parent));
        let id = self.ids.add_process(ProcessId(self.file.census.processes.len() as u32));
        self.file.add(Record::Process(Process { parent, ..process })).map(|()| id)
    }

    pub fn begin_thread(&mut self, thread: Thread) -> io::Result<ThreadId> {
        let id = self.ids.add_thread(thread.process, ThreadId(self.file.census.threads.len() as u32));
        let (id, process) = (id.zip(self.ids.process(thread.process)))
            .ok_or_else(|| io::Error::other("there have been more threads than a recording can number"))?;
        self.file.add(Record::Thread(Thread { process, ..thread })).map(|()| id)
    }

    /// For any record but the beginning of a process or a thread, and the end.
    pub fn add(&mut self, record: Record) -> io::Result<()> {
        let ids = &mut self.ids;
        let record = match record {
            Record::Process(_) | Record::Thread(_) | Record::End(_) => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
            Record::ProcessEnd(end) => {
                ids.process(end.process).map(|process| Record::ProcessEnd(ProcessEnd { process, ..end }))
            }
            Record::ThreadName(name) => {
                ids.own_thread(name.thread).map(|thread| Record::ThreadName(ThreadName { thread, ..name }))
            }
            Record::ThreadEnd(end) => {
                ids.own_thread(end.thread).map(|thread| Record::ThreadEnd(ThreadEnd { thread, ..end }))
            }
            Record::Endpoint(endpoint) => {
                ids.endpoints.add(endpoint);
                None
            }
            Record::SiteSizes(mut rows) => {
                ids.site_sizes(&mut rows);
                Some(Record::SiteSizes(rows))
            }
            Record::Interval(mut interval) => {
                ids.has_met_merged = false;
                ids.interval(&mut interval);
                if ids.has_met_merged {
                    compact(&mut interval);
                }
                self.file.define(&mut ids.endpoints)?;
                self.hand_over_extras()?;
                Some(Record::Interval(interval))
            }
            other => Some(other),
        };
        record.map_or(Ok(()), |record| self.file.add(record))
    }

    pub fn add_extra(&mut self, extra: Extra) -> io::Result<()> {
        if extra.layout().place == Place::Intervals {
            self.next_extras.push(extra);
            return Ok(());
        }
        self.hand_over(extra)
    }

    fn hand_over(&mut self, extra: Extra) -> io::Result<()> {
        let extra = self.ids.extra(extra);
        self.file.define(&mut self.ids.endpoints)?;
        extra.map_or(Ok(()), |extra| self.file.add_extra(extra))
    }

    fn hand_over_extras(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.next_extras).into_iter().try_for_each(|extra| self.hand_over(extra))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.writer.flush()
    }

    /// The size of the present file.
    pub fn bytes_written(&self) -> u64 {
        self.file.writer.bytes_written()
    }

    /// How often the file has been replaced.
    pub fn thinnings(&self) -> u64 {
        self.thinnings
    }

    /// Whether a thread is one of its process's that ended long ago, whose ids all mean the same by now.
    pub fn has_merged(&self, thread: ThreadId) -> bool {
        self.ids.own_thread(thread).is_none()
    }

    /// Works on a draft for about `time`, if one is due. It is to be called after each interval and its ends of
    /// processes. A failure leaves the file as it was, and a later call tries again.
    pub fn thin(&mut self, home: &mut dyn Home, time: Duration) -> io::Result<()> {
        let is_due = self.file.census.last_index >= self.due_index && self.bytes_written() >= self.due_bytes;
        if self.copying.is_none() && !is_due {
            return Ok(());
        }
        let stepped = self.step(home, time);
        if self.copying.is_none() {
            home.discard_draft();
            self.due_index = self.file.census.last_index + self.kept.div_ceil(2);
            self.due_bytes = self.bytes_written() + self.bytes_written() / GROWTH;
        }
        stepped
    }

    /// Thins the file at one go, if it has any old time and that is soon done.
    pub fn thin_at_end(&mut self, home: &mut dyn Home) -> io::Result<()> {
        if self.file.census.last_index <= self.kept || self.bytes_written() > QUICK_BYTES {
            return Ok(());
        }
        self.copying = None;
        self.due_index = 0;
        self.due_bytes = 0;
        self.thin(home, Duration::MAX)
    }

    fn step(&mut self, home: &mut dyn Home, time: Duration) -> io::Result<()> {
        let start = Instant::now();
        // So the reader comes to an end only when it has had everything.
        self.flush()?;
        let (mut reader, mut draft) = match self.copying.take() {
            Some(copying) => copying,
            None => {
                let plan = Plan::new(&self.file.census, self.kept);
                let reader = Reader::new(BufReader::new(home.read()?))?;
                (reader, Draft::new(File::start(home.begin_draft()?, &self.header)?, plan))
            }
        };
        let mut intervals = 0;
        while let Some(item) = reader.next_item().transpose()? {
            intervals += usize::from(matches!(item, Item::Record(Record::Interval(_))));
            draft.add(item)?;
            if intervals >= LEAST_INTERVALS && start.elapsed() >= time {
                self.copying = Some((reader, draft));
                return Ok(());
            }
        }
        if reader.position() != self.bytes_written() {
            return Err(io::Error::other("another program has changed the file"));
        }
        let (file, ids) = draft.finish()?;
        home.adopt_draft()?;
        self.file = file;
        self.ids.follow(&ids);
        self.thinnings += 1;
        Ok(())
    }

    /// Ends the file. A draft that is under way is left to its home.
    pub fn finish(mut self, end: End) -> io::Result<u64> {
        self.hand_over_extras()?;
        self.file.writer.finish(end)
    }
}
