-- Version 1. It is released, so it never changes: each later version is a file of changes to the one before.

-- A table, since `PRAGMA user_version` belongs to whoever made the database.
CREATE TABLE heaplapse (schema INTEGER NOT NULL);
INSERT INTO heaplapse VALUES (1);

CREATE TABLE recordings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uid TEXT NOT NULL, scope TEXT NOT NULL, path TEXT, host TEXT NOT NULL, command TEXT NOT NULL,
    started TEXT NOT NULL, duration_s REAL NOT NULL, interval_s REAL NOT NULL,
    mode TEXT NOT NULL, complete INTEGER NOT NULL, exit_code INTEGER, exit_signal INTEGER,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    max_rss_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER,
    UNIQUE (uid, scope)
);

CREATE TABLE labels (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (recording, key)
) WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (key, value);

CREATE TABLE sources (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    uid TEXT NOT NULL,
    PRIMARY KEY (recording, uid)
) WITHOUT ROWID;

CREATE TABLE warnings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    kind TEXT NOT NULL, message TEXT NOT NULL
);
CREATE INDEX warnings_by_recording ON warnings (recording);

CREATE TABLE findings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    kind TEXT NOT NULL, message TEXT NOT NULL, site INTEGER
);
CREATE INDEX findings_by_recording ON findings (recording);

CREATE TABLE processes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, parent_process INTEGER, pid INTEGER NOT NULL,
    host TEXT NOT NULL, command TEXT NOT NULL,
    start_s REAL NOT NULL, end_s REAL, exit_code INTEGER, exit_signal INTEGER,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    max_rss_bytes INTEGER, cpu_s REAL, mapped_peak_bytes INTEGER,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER,
    PRIMARY KEY (recording, process)
) WITHOUT ROWID;

CREATE TABLE process_labels (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (recording, process, key)
) WITHOUT ROWID;

CREATE TABLE threads (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    thread INTEGER NOT NULL, process INTEGER NOT NULL, pid INTEGER NOT NULL, tid INTEGER NOT NULL,
    name TEXT NOT NULL, start_s REAL NOT NULL, end_s REAL,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER, cpu_s REAL, waits INTEGER, wait_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER,
    PRIMARY KEY (recording, thread)
) WITHOUT ROWID;

CREATE TABLE timeline (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    t REAL NOT NULL,
    live_bytes INTEGER, max_live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    rss_bytes INTEGER, mapped_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
);
CREATE INDEX timeline_by_time ON timeline (recording, t);

CREATE TABLE process_intervals (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    process INTEGER NOT NULL, t REAL NOT NULL, pid INTEGER NOT NULL,
    live_bytes INTEGER, max_live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    rss_bytes INTEGER, mapped_bytes INTEGER, cpu_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
);
CREATE INDEX process_intervals_by_process ON process_intervals (recording, process);

CREATE TABLE thread_intervals (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    thread INTEGER NOT NULL, t REAL NOT NULL, tid INTEGER NOT NULL,
    live_bytes INTEGER, allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    cpu_s REAL, waits INTEGER, wait_s REAL,
    read INTEGER, written INTEGER, read_calls INTEGER, write_calls INTEGER,
    file_read INTEGER, file_written INTEGER, network_read INTEGER, network_written INTEGER,
    pipe_read INTEGER, pipe_written INTEGER, other_read INTEGER, other_written INTEGER,
    unattributed_read INTEGER, unattributed_written INTEGER
);
CREATE INDEX thread_intervals_by_thread ON thread_intervals (recording, thread);

CREATE TABLE sites (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    allocations INTEGER, frees INTEGER, allocated_bytes INTEGER,
    peak_bytes INTEGER, leaked_bytes INTEGER, temporary INTEGER,
    stack INTEGER,
    PRIMARY KEY (recording, site)
) WITHOUT ROWID;

CREATE TABLE mappings (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    mapped_bytes INTEGER, peak_bytes INTEGER, leaked_bytes INTEGER,
    stack INTEGER,
    PRIMARY KEY (recording, site)
) WITHOUT ROWID;

CREATE TABLE stacks (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    stack INTEGER NOT NULL, frame INTEGER NOT NULL, caller INTEGER,
    PRIMARY KEY (recording, stack)
) WITHOUT ROWID;

CREATE TABLE frames (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    frame INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    PRIMARY KEY (recording, frame)
) WITHOUT ROWID;

CREATE TABLE sizes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    min INTEGER NOT NULL, max INTEGER NOT NULL, allocations INTEGER NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (recording, min)
) WITHOUT ROWID;

CREATE TABLE files (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    path TEXT NOT NULL, kind TEXT NOT NULL,
    read INTEGER NOT NULL, written INTEGER NOT NULL, read_calls INTEGER NOT NULL, write_calls INTEGER NOT NULL
);
CREATE INDEX files_by_recording ON files (recording);
