use std::fs;

use heaplapse_format::Mode;
use rusqlite::Connection;
use rusqlite::types::FromSql;

use super::{COUNTERS, ODD_NAME_SHOWN, folder, in_every_mode_and_scope, server};
use crate::support::{Folder, HEAPLAPSE, Run, project_path};

/// A database of version 1, as `sqlite3 runs.db .dump` prints it. It is never to be made anew.
const VERSION_1: &str = include_str!("schema-1.sql");
const VERSION_2: &str = include_str!("schema-2.sql");
const ADD: [&str; 4] = ["export", "run.lapse", "-o", "runs.db"];

fn open(folder: &Folder) -> Connection {
    Connection::open(folder.path("runs.db")).unwrap()
}

#[track_caller]
fn ask<T: FromSql>(folder: &Folder, query: &str) -> T {
    open(folder).query_row(query, [], |row| row.get(0)).unwrap()
}

fn save_another(folder: &Folder, id: u128, name: &str) {
    let mut run = server(Mode::Stacks, 20 + id as u64);
    (run.header.id, run.header.host) = (id, format!("node{id}"));
    run.header.labels.extend([("job".into(), "77".into()), ("rank".into(), id.to_string())]);
    run.save(&folder.path(name));
}

#[test]
fn tables_add_up_to_the_reports() {
    in_every_mode_and_scope(|case| {
        case.export(&["-o", "runs.db"]);
        let sum = |table, column| -> u64 {
            ask(case.folder, &format!("SELECT ifnull(sum({column}), 0) FROM {table}"))
        };
        for key in COUNTERS {
            assert_eq!(
                (sum("recordings", key), sum("sites", key)),
                (case.report.total(key), case.of_sites(key))
            );
        }
        for table in ["processes", "threads", "timeline", "process_intervals", "thread_intervals"] {
            assert_eq!(sum(table, "allocations"), case.report.total("allocations"), "{table}");
            assert_eq!(
                (sum(table, "read"), sum(table, "written")),
                (case.io("read"), case.io("written")),
                "{table}"
            );
        }
        for table in ["sites", "mappings", "processes", "threads", "timeline", "findings"] {
            assert_eq!(sum(table, "1"), case.report.rows(table).len() as u64, "{table}");
        }
        fs::remove_file(case.folder.path("runs.db")).unwrap();
    });
}

#[test]
fn names_stay_text_and_the_unknown_is_null() {
    let folder = Folder::new();
    let mut run = server(Mode::Stacks, 3);
    (run.header.measured.io, run.header.measured.vitals) = (false, false);
    run.header.labels.insert("note".into(), "'); DROP TABLE sites; --".into());
    run.save(&folder.path("run.lapse"));
    folder.heaplapse(&ADD).success();
    assert_eq!(
        ask::<String>(&folder, "SELECT value FROM labels WHERE key = 'note'"),
        "'); DROP TABLE sites; --"
    );
    assert_eq!(
        ask::<String>(&folder, "SELECT function FROM sites WHERE leaked_bytes = 90000"),
        ODD_NAME_SHOWN
    );
    for table in ["recordings", "processes", "threads", "timeline", "thread_intervals"] {
        assert_eq!(ask::<u64>(&folder, &format!("SELECT count(read) + count(cpu_s) FROM {table}")), 0);
    }
}

#[test]
fn adding_twice_changes_nothing_and_another_scope_is_another_row() {
    let folder = folder();
    let said =
        folder.sh("$HEAPLAPSE export run.lapse -o runs.db; cp runs.db first.db; cp run.lapse copy.lapse
        $HEAPLAPSE export copy.lapse -o runs.db 2>&1; cmp first.db runs.db
        $HEAPLAPSE export run.lapse -o runs.db --to 1500ms --thread worker
        $HEAPLAPSE export run.lapse -o runs.db --thread worker --to 1.5");
    assert!(said.contains("copy.lapse is in runs.db already"), "{said}");
    assert_eq!(
        ask::<String>(&folder, "SELECT group_concat(scope, '|') FROM recordings"),
        "|--to 1.5 --thread worker"
    );
}

#[test]
fn a_recording_that_has_grown_is_updated_and_never_set_back() {
    let folder = folder();
    let (header, records) = server(Mode::Stacks, 30).records();
    let early = &records[..records.len() - 20];
    folder.write("early.lapse", heaplapse_format::to_bytes(&header, early.to_vec()).unwrap());
    let state = "SELECT id || ' ' || complete || ' ' || (SELECT sum(allocations) FROM thread_intervals) FROM recordings";
    let allocations = |file| folder.report(&[file]).total("allocations");
    assert!(allocations("early.lapse") < allocations("run.lapse"));
    for (file, held, complete) in
        [("early.lapse", "early.lapse", 0), ("run.lapse", "run.lapse", 1), ("early.lapse", "run.lapse", 1)]
    {
        folder.heaplapse(&["export", file, "-o", "runs.db"]).success();
        assert_eq!(ask::<String>(&folder, state), format!("1 {complete} {}", allocations(held)));
    }
    assert_eq!(ask::<u64>(&folder, "SELECT count(*) FROM warnings WHERE kind = 'damaged'"), 0);
}

#[test]
fn many_writers_at_once_each_add_theirs_once() {
    let folder = Folder::new();
    let names: Vec<_> = (0..8).map(|rank| format!("{rank}.lapse")).collect();
    (0..).zip(&names).for_each(|(rank, name)| save_another(&folder, rank, name));
    let start = |name: &String| folder.command(HEAPLAPSE, &["export", name, "-o", "runs.db"]).start();
    let writers: Vec<_> = names.iter().chain(&names).map(start).collect();
    writers.into_iter().for_each(|mut writer| _ = writer.wait().success());
    let total: u64 = names.iter().map(|name| folder.report(&[name]).total("allocations")).sum();
    assert_eq!(ask::<u64>(&folder, "SELECT count(*) FROM recordings"), 8);
    assert_eq!(ask::<u64>(&folder, "SELECT sum(allocations) FROM thread_intervals"), total);
    assert_eq!(ask::<String>(&folder, "PRAGMA integrity_check"), "ok");
}

#[test]
fn an_unreadable_file_does_not_keep_the_others_out() {
    let folder = folder();
    save_another(&folder, 2, "other.lapse");
    folder.write("empty.lapse", "");
    let run = folder.heaplapse(&["export", "run.lapse", "empty.lapse", "other.lapse", "-o", "runs.db"]);
    assert!(run.code == 2 && run.stderr.contains("empty.lapse"), "{run:?}");
    assert_eq!(ask::<String>(&folder, "SELECT group_concat(host) FROM recordings"), "host,node2");
}

#[test]
fn a_folder_adds_each_run_and_a_merged_file_names_them() {
    let folder = Folder::new();
    fs::create_dir(folder.path("runs")).unwrap();
    folder.heaplapse(&["export", "runs", "-o", "runs.db"]).fails_with(2, "runs has no .lapse file");
    for rank in [1, 2] {
        save_another(&folder, rank, &format!("runs/{rank}.lapse"));
        folder.sh("$HEAPLAPSE export runs -o runs.db");
    }
    assert_eq!(ask::<String>(&folder, "SELECT group_concat(host) FROM recordings"), "node1,node2");
    folder.sh("$HEAPLAPSE merge runs -o job.lapse; $HEAPLAPSE export job.lapse -o runs.db");
    let of_sources = "SELECT sum(allocations) FROM sources JOIN recordings USING (uid)";
    assert_eq!(
        ask::<u64>(&folder, of_sources),
        ask::<u64>(&folder, "SELECT allocations FROM recordings WHERE id = 3")
    );
    assert_eq!(
        ask::<u64>(&folder, "SELECT count(*) FROM process_labels WHERE key = 'rank' AND value = '2'"),
        3
    );
}

#[test]
fn a_database_of_any_version_is_added_to() {
    let fresh = folder();
    fresh.heaplapse(&ADD).success();
    for (database, hosts) in [(VERSION_1, "node7,host"), (VERSION_2, "node7,example,host")] {
        let folder = folder();
        open(&folder).execute_batch(database).unwrap();
        folder.heaplapse(&ADD).success();
        assert_eq!(ask::<String>(&folder, "SELECT group_concat(host ORDER BY id) FROM recordings"), hosts);
        assert_eq!(ask::<u64>(&folder, "SELECT sum(allocations) FROM sites WHERE recording = 1"), 2_027);
        assert_eq!(ask::<u64>(&folder, "SELECT count(change_bytes) FROM sites WHERE recording = 1"), 0);
        assert_eq!(ask::<u64>(&folder, "SELECT schema FROM heaplapse"), 2);
        let schema = "SELECT group_concat(sql ORDER BY name) FROM sqlite_schema";
        assert_eq!(
            ask::<String>(&folder, schema),
            ask::<String>(&fresh, schema),
            "a change needs a new version"
        );
    }
}

#[test]
fn a_newer_or_clashing_database_is_refused_untouched() {
    let newer = format!("{VERSION_1} UPDATE heaplapse SET schema = 3;");
    let cases = [
        (&newer[..], "version 3 of the schema"),
        ("CREATE TABLE files (name)", "table files already exists"),
    ];
    for (contents, cause) in cases {
        let folder = folder();
        open(&folder).execute_batch(contents).unwrap();
        let before = fs::read(folder.path("runs.db")).unwrap();
        folder.heaplapse(&ADD).fails_with(2, cause);
        assert!(fs::read(folder.path("runs.db")).unwrap() == before);
    }
}

#[test]
fn the_users_own_tables_and_version_are_kept() {
    let folder = folder();
    open(&folder).execute_batch("CREATE TABLE jobs AS SELECT 5 AS id; PRAGMA user_version = 9").unwrap();
    folder.heaplapse(&ADD).success();
    assert_eq!(ask::<u64>(&folder, "SELECT id + user_version FROM jobs, pragma_user_version"), 14);
}

#[test]
fn the_manual_names_every_table_and_column() {
    let (folder, manual) = (folder(), fs::read_to_string(project_path("docs/exports.md")).unwrap());
    folder.heaplapse(&ADD).success();
    let query =
        "SELECT group_concat(t.name || ',' || c.name) FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.name NOT LIKE 'sqlite%'";
    for name in ask::<String>(&folder, query).split(',') {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
#[ignore = "needs sqlite3"]
fn sqlite3_answers_the_manuals_queries() {
    let folder = Folder::new();
    save_another(&folder, 1, "1.lapse");
    save_another(&folder, 2, "2.lapse");
    folder.sh("$HEAPLAPSE export 1.lapse 2.lapse -o runs.db");
    let manual = fs::read_to_string(project_path("docs/exports.md")).unwrap();
    let queries = manual.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap());
    let answers: Vec<_> = queries
        .map(|query| {
            folder.write("query.sql", query);
            folder.sh("sqlite3 -bail runs.db <query.sql")
        })
        .collect();
    let expected = [
        "2023-11-14 22:13:20.000|node1|9.2|0\n2023-11-14 22:13:20.000|node2|9.2|0\n",
        "2|node2|1790128|20400\n1|node1|1790128|19700\n",
        "load_index|index.c|31|2|3400000\n",
        "burst|parse.c|9\nwork|main.c|51\n",
        "0|worker|10001|7000\n1|worker|10000|7000\n2|worker|1000|700\n",
        "1\n",
    ];
    assert_eq!(answers.len(), expected.len());
    for (answer, expected) in answers.iter().zip(expected) {
        assert!(answer.starts_with(expected), "{answers:#?}");
    }
}
