//! Adds a recording to a SQLite database that many runs, and many writers at once, can share.

use std::path::Path;
use std::time::Duration;

use heaplapse_analysis::{CallTree, Memory, TreeDetail, text, units};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ErrorCode, OptionalExtension, ToSql, TransactionBehavior, params_from_iter};

use crate::tables::{COUNTERS, Cell, FRAME, IO, LOST, MEMORY_PEAK, PARTS, Row, Visit, column_names};
use crate::{Error, Export, Result, Table};

pub(crate) const SCHEMA: i64 = 2;
/// How long a writer waits for its turn. All the tasks of a large job can end at the same moment.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// What adding a recording did to the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Added {
    New,
    /// It was there, but has grown since. It keeps its id.
    Updated,
    /// It was there, and at least as far along.
    Unchanged,
}

/// How far along a copy of a recording is: complete, duration, allocations, I/O calls, and frames with lines.
/// Names can come later than all the rest, and a merged recording can grow without getting longer.
type Progress = (bool, f64, u64, u64, usize);

impl Export<'_> {
    /// Creates the database if need be. It is one transaction, so a failure changes nothing. `source` is the
    /// recording's file, which is only noted.
    pub fn sqlite(&self, source: Option<&Path>, database: &Path) -> Result<Added> {
        let mut tree = CallTree::new(self.recording, TreeDetail::Line);
        let mapped = self.recording.usage(self.scope, Memory::Mapped)?;
        for site in self.heap.sites.iter().chain(&mapped.sites) {
            tree.add(site.stack);
        }
        for site in self.recording.io_sites(self.scope)?.iter().flatten() {
            tree.add(site.stack);
        }
        // SQLite gives special meanings to relative names like `:memory:`.
        let mut connection = Connection::open(std::path::absolute(database)?)?;
        connection.busy_timeout(PATIENCE)?;
        // Old rows are deleted table by table, so that no cascade reaches the user's own tables.
        connection.pragma_update(None, "foreign_keys", false)?;
        // With the lock taken at once, two writers cannot both find the schema or a recording missing.
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        ensure_schema(&transaction)?;
        let old = self.find_in(&transaction)?;
        if old.is_some_and(|(_, progress)| progress >= self.progress(&tree)) {
            return Ok(Added::Unchanged);
        }
        let id = self.write_recording(&transaction, old.map(|(id, _)| id), source)?;
        self.write_details(&Target { connection: &transaction, id }, &mut tree)?;
        transaction.commit()?;
        Ok(if old.is_some() { Added::Updated } else { Added::New })
    }

    fn find_in(&self, connection: &Connection) -> rusqlite::Result<Option<(u64, Progress)>> {
        let query =
            "SELECT id, complete, duration_s, ifnull(allocations, 0), ifnull(read_calls + write_calls, 0),
                (SELECT count(line) FROM frames WHERE recording = id)
            FROM recordings WHERE uid = ? AND scope = ?";
        let key = (uid(self.recording.header().id), self.scope_flags());
        let found = connection.query_row(query, key, |row| {
            Ok((row.get(0)?, (row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?, row.get(5)?)))
        });
        found.optional()
    }

    fn progress(&self, tree: &CallTree) -> Progress {
        let traffic = self.activity.io.unwrap_or_default().total();
        (
            self.recording.is_whole(),
            units::seconds(self.recording.duration_ns()),
            self.heap.totals.allocations,
            traffic.read_calls.saturating_add(traffic.write_calls),
            tree.frames().iter().filter(|frame| frame.line.is_some()).count(),
        )
    }

    /// Returns its id, which is `id` if that is given.
    fn write_recording(
        &self,
        connection: &Connection,
        id: Option<u64>,
        source: Option<&Path>,
    ) -> Result<u64> {
        let (recording, header) = (self.recording, self.recording.header());
        let started: String = connection.query_row(
            "SELECT strftime('%Y-%m-%d %H:%M:%f', ?, 'unixepoch')",
            [units::seconds(header.start_unix_ns)],
            |row| row.get(0),
        )?;
        let path = source.map(std::path::absolute).transpose()?;
        let columns = column_names(&[
            "id uid scope path host command started duration_s interval_s mode complete exit_code exit_signal",
            COUNTERS,
            "max_rss_bytes cpu_s",
            IO,
            "change_bytes",
            MEMORY_PEAK,
            PARTS,
            LOST,
            "limit_bytes limit_peak_bytes oom_kills coarse_until_s",
        ]);
        let limit = recording.limit(self.scope);
        let row = Row::of(id)
            .and(&*uid(header.id))
            .and(&*self.scope_flags())
            .and(path.as_deref().map(Path::to_string_lossy).as_deref())
            .and(&*header.host)
            .and(&*self.command())
            .and(&*started)
            .seconds(recording.duration_ns())
            .seconds(header.interval_ns)
            .and(text::mode_name(header.mode))
            .and(u64::from(recording.is_whole()))
            .exit(recording.exit())
            .counters(self.heap.seen.then_some(self.heap.totals))
            .and(self.activity.vitals.max_rss_bytes)
            .seconds(self.activity.vitals.cpu_ns)
            .io(self.activity.io)
            .and(self.heap.seen.then(|| self.heap.total_change_bytes()))
            .memory_peak(recording.memory(self.scope)?.peak.as_ref())
            .lost(self.heap.losses.total())
            .and(limit.map(|limit| limit.bytes))
            .and(limit.and_then(|limit| limit.peak_bytes))
            .and(limit.map(|limit| limit.oom_kills))
            .seconds(recording.coarse().map(|coarse| coarse.until_ns));
        connection.execute(&insertion("recordings", &columns), params_from_iter(row.iter()))?;
        Ok(connection.last_insert_rowid().cast_unsigned())
    }

    fn write_details(&self, target: &Target, tree: &mut CallTree) -> Result<()> {
        let header = self.recording.header();
        for &(table, name) in Table::ALL {
            target.fill(name, &table.columns(), |visit| {
                self.each_row(table, &mut |stack| tree.add(stack).into(), visit)
            })?;
        }
        let frames = tree.frames().iter().enumerate().map(|(id, frame)| Row::of(id).frame(Some(*frame)));
        target.fill_from("frames", &["frame", FRAME], frames)?;
        let nodes = tree.nodes().enumerate().map(|(id, node)| Row::of(id).and(node.frame).and(node.caller));
        target.fill_from("stacks", &["stack frame caller"], nodes)?;
        let labels = header.labels.iter().map(|(key, value)| Row::of(&**key).and(&**value));
        target.fill_from("labels", &["key value"], labels)?;
        let process_labels = self.activity.processes.iter().flat_map(|process| {
            let labels = self.recording.process(process.id).labels.iter();
            labels.map(|(key, value)| Row::of(process.id.0).and(&**key).and(&**value))
        });
        target.fill_from("process_labels", &["process key value"], process_labels)?;
        target.fill_from("sources", &["uid"], header.sources.iter().map(|id| Row::of(&*uid(*id))))?;
        let findings = self.findings.iter().map(|finding| {
            let site = self.heap.sites.iter().position(|site| Some(site.stack) == finding.site);
            Row::of(finding.kind.name()).and(&*finding.message).and(site)
        });
        target.fill_from("findings", &["kind message site"], findings)?;
        let warnings = self.recording.warnings().into_iter();
        target.fill_from(
            "warnings",
            &["kind message"],
            warnings.map(|one| Row::of(&*one.kind).and(&*one.message)),
        )
    }
}

fn ensure_schema(connection: &Connection) -> Result<()> {
    if !connection.table_exists(None, "heaplapse")? {
        connection.execute_batch(include_str!("schema.sql"))?;
    }
    match connection.query_row("SELECT max(schema) FROM heaplapse", [], |row| row.get(0)) {
        Ok(SCHEMA) => Ok(()),
        Ok(1) => Ok(connection.execute_batch(include_str!("schema-2.sql"))?),
        Ok(version) if version > SCHEMA => Err(Error::NewerSchema(version)),
        _ => Err(Error::Database("its table heaplapse holds no known schema version".into())),
    }
}

/// The rows of one recording.
struct Target<'a> {
    connection: &'a Connection,
    id: u64,
}

impl Target<'_> {
    /// Replaces them in one table by those that `rows` gives.
    fn fill(&self, table: &str, columns: &[&str], rows: impl FnOnce(Visit) -> Result<()>) -> Result<()> {
        self.connection.execute(&format!("DELETE FROM {table} WHERE recording = ?"), [self.id])?;
        let mut insert = self.connection.prepare(&insertion(table, &[&["recording"], columns].concat()))?;
        rows(&mut |row| {
            insert.execute(params_from_iter([&Cell::Whole(self.id)].into_iter().chain(row.iter())))?;
            Ok(())
        })
    }

    fn fill_from(
        &self,
        table: &str,
        columns: &[&'static str],
        mut rows: impl Iterator<Item = Row>,
    ) -> Result<()> {
        self.fill(table, &column_names(columns), |visit| rows.try_for_each(visit))
    }
}

fn insertion(table: &str, columns: &[&str]) -> String {
    format!("REPLACE INTO {table} ({}) VALUES ({})", columns.join(", "), vec!["?"; columns.len()].join(", "))
}

fn uid(id: u128) -> String {
    format!("{id:032x}")
}

impl ToSql for Cell {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Unknown => ValueRef::Null,
            Self::Whole(number) => {
                i64::try_from(*number).map_or(ValueRef::Real(*number as f64), ValueRef::Integer)
            }
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(content) => ValueRef::Text(content.as_bytes()),
        }))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(match (error.sqlite_error_code(), error) {
            (Some(ErrorCode::NotADatabase), _) => "it is not a SQLite database".into(),
            (Some(ErrorCode::CannotOpen), _) => "it cannot be opened or created".into(),
            (Some(ErrorCode::DatabaseBusy), _) => {
                format!("others kept it locked for {} minutes", PATIENCE.as_secs() / 60)
            }
            // Its own text repeats the whole statement.
            (_, rusqlite::Error::SqlInputError { msg, .. }) => msg,
            (_, error) => error.to_string(),
        })
    }
}
