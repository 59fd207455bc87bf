-- From version 1 to version 2. A new database goes through both, so that all of one version are alike.
-- Recordings that were added earlier have NULL in the new columns, and no rows in the new tables.

UPDATE heaplapse SET schema = 2;

ALTER TABLE recordings ADD COLUMN change_bytes INTEGER;
ALTER TABLE processes ADD COLUMN change_bytes INTEGER;
ALTER TABLE sites ADD COLUMN change_bytes INTEGER;

CREATE TABLE marks (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    t REAL NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL, exact INTEGER NOT NULL,
    process INTEGER, live_bytes INTEGER
);
CREATE INDEX marks_by_time ON marks (recording, t);

ALTER TABLE recordings ADD COLUMN max_memory_bytes INTEGER;
ALTER TABLE recordings ADD COLUMN max_memory_s REAL;
ALTER TABLE recordings ADD COLUMN recorder_bytes INTEGER;
ALTER TABLE recordings ADD COLUMN memory_heap INTEGER;
ALTER TABLE recordings ADD COLUMN memory_allocator INTEGER;
ALTER TABLE recordings ADD COLUMN memory_mappings INTEGER;
ALTER TABLE recordings ADD COLUMN memory_files INTEGER;
ALTER TABLE recordings ADD COLUMN memory_shared INTEGER;
ALTER TABLE recordings ADD COLUMN memory_stacks INTEGER;
ALTER TABLE recordings ADD COLUMN memory_other INTEGER;
ALTER TABLE processes ADD COLUMN max_memory_bytes INTEGER;
ALTER TABLE processes ADD COLUMN max_memory_s REAL;
ALTER TABLE processes ADD COLUMN recorder_bytes INTEGER;
ALTER TABLE processes ADD COLUMN memory_heap INTEGER;
ALTER TABLE processes ADD COLUMN memory_allocator INTEGER;
ALTER TABLE processes ADD COLUMN memory_mappings INTEGER;
ALTER TABLE processes ADD COLUMN memory_files INTEGER;
ALTER TABLE processes ADD COLUMN memory_shared INTEGER;
ALTER TABLE processes ADD COLUMN memory_stacks INTEGER;
ALTER TABLE processes ADD COLUMN memory_other INTEGER;
ALTER TABLE timeline ADD COLUMN memory_bytes INTEGER;
ALTER TABLE timeline ADD COLUMN memory_heap INTEGER;
ALTER TABLE timeline ADD COLUMN memory_allocator INTEGER;
ALTER TABLE timeline ADD COLUMN memory_mappings INTEGER;
ALTER TABLE timeline ADD COLUMN memory_files INTEGER;
ALTER TABLE timeline ADD COLUMN memory_shared INTEGER;
ALTER TABLE timeline ADD COLUMN memory_stacks INTEGER;
ALTER TABLE timeline ADD COLUMN memory_other INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_bytes INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_heap INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_allocator INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_mappings INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_files INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_shared INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_stacks INTEGER;
ALTER TABLE process_intervals ADD COLUMN memory_other INTEGER;
ALTER TABLE mappings ADD COLUMN resident_bytes INTEGER;

CREATE TABLE mapped_files (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    path TEXT NOT NULL, resident_bytes INTEGER NOT NULL
);
CREATE INDEX mapped_files_by_recording ON mapped_files (recording);

ALTER TABLE sites ADD COLUMN allocator TEXT;

ALTER TABLE recordings ADD COLUMN lost_bytes INTEGER;
ALTER TABLE recordings ADD COLUMN lost_blocks INTEGER;
ALTER TABLE processes ADD COLUMN lost_bytes INTEGER;
ALTER TABLE processes ADD COLUMN lost_blocks INTEGER;
ALTER TABLE sites ADD COLUMN lost_bytes INTEGER;
ALTER TABLE sites ADD COLUMN lost_blocks INTEGER;
ALTER TABLE sites ADD COLUMN held_by TEXT;

ALTER TABLE recordings ADD COLUMN limit_bytes INTEGER;
ALTER TABLE recordings ADD COLUMN limit_peak_bytes INTEGER;
ALTER TABLE recordings ADD COLUMN oom_kills INTEGER;
ALTER TABLE recordings ADD COLUMN coarse_until_s REAL;
ALTER TABLE processes ADD COLUMN oom_killed INTEGER;

CREATE TABLE io_sites (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    path TEXT NOT NULL, kind TEXT NOT NULL,
    read INTEGER NOT NULL, written INTEGER NOT NULL, read_calls INTEGER NOT NULL, write_calls INTEGER NOT NULL,
    stack INTEGER
);
CREATE INDEX io_sites_by_recording ON io_sites (recording, site);

CREATE TABLE lifetimes (
    recording INTEGER NOT NULL REFERENCES recordings ON DELETE CASCADE,
    site INTEGER NOT NULL,
    function TEXT, file TEXT, line INTEGER, module TEXT,
    max_s REAL NOT NULL, blocks INTEGER NOT NULL,
    PRIMARY KEY (recording, site, max_s)
) WITHOUT ROWID;
