use super::*;

fn every_output(runs: &Runs, flags: &str) -> [String; 4] {
    let options = options(flags);
    let report = Report::new(runs, &options).unwrap();
    [
        written(|out| report.write_text(out, Glyphs::Ascii)),
        written(|out| report.write_csv(out)),
        written(|out| report.write_html(out)),
        report.json_groups().collect::<Value>().to_string(),
    ]
}

#[test]
fn csv_has_a_row_a_run() {
    let runs = runs(6, |index, run| match index {
        0 => (run.exit, run.read) = (Exit::Code(1), None),
        1 => run.duration_ns *= 3,
        _ => label(run, "size", index),
    });
    let [_, csv, ..] = every_output(&runs, "");
    let lines: Vec<&str> = csv.lines().collect();
    assert_eq!(lines.len(), 7);
    assert!(lines[0].starts_with("file,group,command,host,start,exit,counted,outlier_in,duration_s,cpu_s,"));
    assert_eq!(
        lines[1],
        "0.lapse,./job,./job,node0,2027-01-15T08:00:00.000Z,1,false,,10,5,94371840,104857600,1000,,0,,,0.5,,,"
    );
    assert!(lines[2].contains(",0,true,duration_s,30,"));
    assert_eq!(lines[0].split(',').skip(19).collect::<Vec<_>>(), ["label_size", "max_memory_bytes"]);
    assert!(lines[6].ends_with(",5,"));
}

#[test]
fn text_from_recordings_stays_text() {
    let odd = "=<b onload=x>\x1b[2J\n\"";
    let mut runs = runs(8, |index, run| {
        (run.header.command, run.header.host) = (vec![odd.into()], odd.into());
        run.duration_ns *= if index == 0 { 9 } else { 1 + index % 4 };
        run.exit = Exit::Code(i32::from(index == 7));
        label(run, odd, odd);
        label(run, "<b>", index % 4);
    });
    runs.all.iter_mut().for_each(|run| run.file = format!("{odd}{}", run.name()).into());
    runs.warnings.push(odd.into());
    for flags in ["--group-by host", "--against <b> --predict 9"] {
        let [text, csv, html, _] = every_output(&runs, flags);
        assert!(text.contains(r"\x1b[2J\n") && !text.contains('\x1b'));
        assert!(
            csv.contains("<b onload")
                && ![",=", ",\"=", "\n=", "\n\"="].iter().any(|start| csv.contains(start))
        );
        assert!(html.contains("&lt;b onload") && !html.contains("<b onload") && !html.contains("<b> "));
    }
}

#[test]
fn a_density_shows_two_kinds_of_run() {
    let runs = runs(200, |index, run| run.duration_ns = (10 + index % 2 * 10) * SECOND);
    let text = text(&runs, "");
    let top: String = text
        .lines()
        .skip_while(|line| !line.starts_with("Duration"))
        .nth(1)
        .unwrap()
        .chars()
        .take(32)
        .collect();
    assert_eq!(top.split_whitespace().count(), 2, "{text}");
}

/// Zeros, ties, gaps and huge values in any mix.
#[test]
fn any_runs_give_sound_output() {
    for seed in 0..120 {
        let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(seed));
        let runs = runs(1 + seed % 12, |_, run| {
            let mut rng = rng.borrow_mut();
            let mut value = || rng.choice([0, 1, 1, 2, 5 * MIB, 7 * MIB, 1 << 50, u64::MAX]).unwrap();
            (run.duration_ns, run.cpu_ns, run.max_rss_bytes) =
                (value(), Some(value()), value().checked_sub(1));
            label(run, "n", rng.choice(["0", "1", "2", "3", "-4", "1e-9", "1e18"]).unwrap());
        });
        for flags in ["", "--against n --predict 0", "--against n --predict 1e12", "--against duration_s"] {
            let [text, _, html, json] = every_output(&runs, flags);
            assert!(text.is_ascii() && !json.contains(r#""mean":null"#));
            assert!(
                ![text, html].iter().any(|out| out.contains("NaN") || out.contains("inf")),
                "seed {seed}: {flags}"
            );
        }
    }
}
