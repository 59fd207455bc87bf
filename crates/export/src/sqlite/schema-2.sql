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
