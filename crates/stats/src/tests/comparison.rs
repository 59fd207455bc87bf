use heaplapse_analysis::diff::Rule;
use serde_json::json;

use super::*;
use crate::Comparison;

fn peaks(mib: &[u64]) -> Runs {
    runs(mib.len() as u64, |index, run| run.peak_bytes = Some(mib[index as usize] * MIB))
}

fn compare(old: &Runs, new: &Runs, rule: &str) -> Result<Value, String> {
    let rules: [Rule; 1] = [rule.parse().unwrap()];
    Comparison::new(old, new, &rules).map(|comparison| comparison.json()).map_err(|error| error.to_string())
}

#[test]
fn a_rule_fires_only_beyond_the_noise() {
    let (steady, noisy) = (peaks(&[99, 100, 101]), peaks(&[60, 100, 140]));
    for (old, new, rule, list) in [
        (&steady, [119, 120, 121], "peak_bytes>+10%", "broken"),
        (&noisy, [80, 120, 160], "peak_bytes>+10%", "within_noise"),
        (&steady, [104, 105, 106], "peak_bytes>+10%", ""),
        (&steady, [79, 80, 81], "peak_bytes>+10%", ""),
        (&steady, [79, 80, 81], "peak_bytes<-10MiB", "broken"),
        (&noisy, [119, 120, 121], "peak_bytes>110MiB", "broken"),
        (&steady, [80, 120, 160], "peak_bytes>110MiB", "within_noise"),
        (&steady, [99, 100, 101], "peak_bytes>-10%", "broken"),
        (&noisy, [60, 100, 140], "peak_bytes>-10%", "within_noise"),
        (&peaks(&[0, 0, 0]), [1, 1, 1], "peak_bytes>+0", "broken"),
    ] {
        let json = compare(old, &peaks(&new), rule).unwrap();
        for name in ["broken", "within_noise"] {
            let expected = if name == list { json!([rule]) } else { json!([]) };
            assert_eq!(json["groups"][0][name], expected, "{rule} at {new:?}");
        }
        assert_eq!(json["broken"], json["groups"][0]["broken"]);
    }
}

#[test]
fn a_rule_that_cannot_be_judged_is_an_error() {
    let three = peaks(&[1, 1, 1]);
    assert_says(
        &compare(&three, &peaks(&[9, 9]), "peak_bytes>+1%").unwrap_err(),
        "needs 3 runs in each folder, not 3 and 2",
    );
    assert_says(
        &compare(&three, &runs(3, |_, run| run.read = None), "read>+1%").unwrap_err(),
        "read was not measured",
    );
    let killed = runs(3, |_, run| run.exit = Exit::Signal(9));
    assert_says(&compare(&three, &killed, "read>+1%").unwrap_err(), "none of the new runs succeeded");
}

#[test]
fn each_command_is_compared_with_itself() {
    let suite = |small: u64| {
        runs(8, move |index, run| {
            run.header.command.push(["large", "small"][index as usize % 2].into());
            run.peak_bytes = Some([1000, small][index as usize % 2] * MIB);
        })
    };
    let json = compare(&suite(10), &suite(20), "peak_bytes>+10%").unwrap();
    assert_eq!(
        [&json["groups"][0]["broken"], &json["groups"][1]["broken"]],
        [&json!([]), &json!(["peak_bytes>+10%"])]
    );
    assert_eq!(json["groups"][1]["key"], "./job small");
}

#[test]
fn the_table_gives_each_change_with_its_interval() {
    let (old, new) = (peaks(&[99, 100, 101]), peaks(&[121, 119, 120]));
    let table = Comparison::new(&old, &new, &[]).unwrap().tables().next().unwrap();
    assert_eq!(table.rows[0].1, ["100 MiB", "120 MiB", "+20%", "+18% to +22%", "changed"]);
    assert_eq!(table.diff_command, "heaplapse diff 1.lapse 2.lapse");
}

#[test]
fn new_runs_that_fail_or_hide_their_heap_never_pass() {
    let good = runs(6, |_, _| {});
    let half = |spoil: fn(&mut Summary)| {
        runs(6, |index, run| {
            if index < 3 {
                spoil(run)
            }
        })
    };
    let killed = half(|run| run.exit = Exit::Signal(9));
    let partial = half(|run| run.gaps.part_is_missing = true);
    let unseen = half(|run| _ = run.gaps.unseen_programs.insert("tool".into()));
    for (new, cause) in [
        (&killed, "3 of 6 new runs failed"),
        (&partial, "a part of the recording is missing"),
        (&unseen, "could not see the heap of tool"),
    ] {
        assert_says(&compare(&good, new, "peak_bytes>+10%").unwrap_err(), cause);
        assert_eq!(compare(&good, new, "peak_bytes>1M").unwrap()["broken"], json!(["peak_bytes>1M"]));
        assert!(Comparison::new(&good, new, &[]).is_ok());
    }
    for alike in [&killed, &unseen] {
        assert!(compare(alike, alike, "peak_bytes>+10%").is_ok());
    }
    for new in [&partial, &good] {
        assert_says(&compare(&partial, new, "peak_bytes>+10%").unwrap_err(), "lacks a part");
    }
    assert!(compare(&partial, &good, "peak_bytes>1G").is_ok());
    assert!(compare(&good, &unseen, "read>+10%").is_ok());
}

#[test]
fn a_limit_on_a_total_holds_for_a_new_command_too() {
    let with_large = |count: u64| {
        runs(3 + count, |index, run| {
            if index >= 3 {
                run.header.command.push("large".into());
                run.peak_bytes = Some(900 * MIB);
            }
        })
    };
    let old = with_large(0);
    let json = compare(&old, &with_large(3), "peak_bytes>100M").unwrap();
    assert_eq!([&json["broken"], &json["new_commands"][0]["broken"]], [&json!(["peak_bytes>100M"]); 2]);
    assert_eq!(compare(&old, &with_large(3), "peak_bytes>+1%").unwrap()["broken"], json!([]));
    assert_says(&compare(&old, &with_large(1), "peak_bytes>100M").unwrap_err(), "needs 3 new runs, not 1");
}
