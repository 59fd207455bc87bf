use serde_json::{Value, json};

use super::{COUNTERS, Case, ODD_NAME_SHOWN, folder, in_every_mode_and_scope, io_total};

/// Rows as objects, in which numbers are numbers and empty fields null. No field spans lines.
fn parse(csv: &str) -> Vec<Value> {
    let field = regex::Regex::new(r#"(?:"((?:[^"]|"")*)"|([^,"]*)),"#).unwrap();
    let mut lines = csv.lines().map(|line| {
        let line = format!("{line},");
        field
            .captures_iter(&line)
            .map(|found| found.extract::<1>().1[0].replace("\"\"", "\""))
            .collect::<Vec<_>>()
    });
    let columns = lines.next().unwrap();
    let value =
        |text: String| if text.is_empty() { Value::Null } else { text.parse().unwrap_or(json!(text)) };
    lines
        .inspect(|fields| assert_eq!(fields.len(), columns.len(), "{fields:?}"))
        .map(|fields| Value::Object(columns.iter().cloned().zip(fields.into_iter().map(value)).collect()))
        .collect()
}

/// Asserts that each row has the numbers of the report's row.
fn compare(case: &Case, table: &str, reported: &str, keys: &[&str]) {
    let rows = parse(&case.export(&["--format", "csv", "--table", table, "-o", "-"]));
    let reported = case.report[reported].as_array().map_or(&[][..], Vec::as_slice);
    assert_eq!(rows.len(), reported.len(), "{table}");
    for (row, reported) in rows.iter().zip(reported) {
        for key in keys {
            assert_eq!(row[key].as_f64(), reported.get(key).unwrap().as_f64(), "{key} of {table}");
        }
        if reported.get("io").is_some() {
            assert_eq!(
                (&row["read"], &row["written"]),
                (&json!(io_total(reported, "read")), &json!(io_total(reported, "written")))
            );
            assert_eq!(row["network_read"], reported["io"]["network"]["read"]);
        }
    }
}

#[test]
fn rows_are_the_reports() {
    in_every_mode_and_scope(|case| {
        compare(case, "sites", "sites", &[&COUNTERS[..], &["change_bytes"]].concat());
        compare(case, "mappings", "mappings", &["mapped_bytes", "peak_bytes", "leaked_bytes"]);
        compare(
            case,
            "timeline",
            "timeline",
            &["t", "live_bytes", "max_live_bytes", "allocations", "rss_bytes", "cpu_s"],
        );
        compare(
            case,
            "threads",
            "threads",
            &["pid", "tid", "allocations", "frees", "allocated_bytes", "cpu_s", "waits"],
        );
        compare(
            case,
            "processes",
            "processes",
            &[&COUNTERS[..], &["pid", "end_s", "max_rss_bytes", "cpu_s", "change_bytes"]].concat(),
        );
        compare(case, "sizes", "histogram", &["min", "max", "allocations", "bytes"]);
        for table in ["files", "process_intervals", "thread_intervals"] {
            let rows = parse(&case.export(&["--format", "csv", "--table", table, "-o", "-"]));
            assert_eq!(rows.iter().map(|row| row["read"].as_u64().unwrap()).sum::<u64>(), case.io("read"));
        }
    });
}

#[test]
fn sites_are_the_default_and_are_named_after_the_users_code() {
    let csv = folder().sh("$HEAPLAPSE export run.lapse --pid 100 --filter xmalloc --format csv -o -");
    assert_eq!(
        csv,
        "site,function,file,line,module,allocations,frees,allocated_bytes,peak_bytes,leaked_bytes,temporary,stack,change_bytes,allocator,lost_bytes,lost_blocks,held_by\n\
         0,load_index,index.c,31,/usr/bin/app,4,0,1000000,1000000,1000000,0,xmalloc < load_index < main,1000000,,,,\n"
    );
}

#[test]
fn names_are_no_formulas() {
    let folder = folder();
    for (table, column) in [("sites", "function"), ("threads", "name"), ("files", "path")] {
        let rows =
            parse(&folder.sh(&format!("$HEAPLAPSE export run.lapse --format csv --table {table} -o -")));
        assert!(rows.iter().any(|row| row[column] == format!("'{ODD_NAME_SHOWN}")), "{rows:?}");
    }
}

#[test]
#[ignore = "needs sqlite3"]
fn another_program_reads_it() {
    let found = folder().sh(
        "$HEAPLAPSE export run.lapse -o out.csv
        sqlite3 :memory: '.import --csv out.csv sites' 'SELECT function FROM sites WHERE leaked_bytes = 90000' 2>&1",
    );
    assert_eq!(found, format!("'{ODD_NAME_SHOWN}\n"));
}
