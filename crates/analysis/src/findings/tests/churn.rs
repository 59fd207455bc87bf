//! Short lives and buffers that double.

use super::*;

/// For a second, makes and frees two million blocks of 40 bytes, `at_once` at a time.
fn in_batches(run: &mut Builder, stack: StackId, at_once: u64) {
    repeat(run, 10, |run, _| {
        for _ in 0..200_000 / at_once {
            run.alloc(MAIN, stack, at_once, 40).free(MAIN, stack, at_once, 40);
        }
    });
}

#[test]
fn blocks_are_short_lived_if_a_line_holds_under_a_millisecond_of_them() {
    let churning = |at_once| {
        let mut run = Builder::new("app");
        let stack = own(&mut run, "parse");
        in_batches(&mut run, stack, at_once);
        sentences(run).concat()
    };
    assert!(
        churning(500).contains("parse (app.c:7) made 2.00M short-lived allocations"),
        "{}",
        churning(500)
    );
    assert!(
        !churning(200_000).contains("churn"),
        "each lives for half an interval, which only the peak shows"
    );
}

#[test]
fn a_queue_is_no_churn_and_another_callers_table_hides_none() {
    let mut run = Builder::new("app");
    let queue = own(&mut run, "enqueue");
    run.alloc(MAIN, queue, 50_000, 40);
    repeat(&mut run, 10, |run, _| _ = run.free(MAIN, queue, 50_000, 40).alloc(MAIN, queue, 50_000, 40));
    run.free(MAIN, queue, 50_000, 40);
    assert!(!kinds(run).contains(&Kind::Churn));

    let mut run = Builder::new("app");
    let [brief, lasting] = ["serve", "load"]
        .map(|caller| run.stack(&format!("/home/app!make@app.c:7 < /home/app!{caller}@app.c:20")));
    run.alloc(MAIN, lasting, 100_000, 40);
    in_batches(&mut run, brief, 500);
    run.free(MAIN, lasting, 100_000, 40);
    assert!(sentences(run).concat().contains("made 2.00M short-lived"));
}

#[test]
fn buffers_that_last_are_reported_for_doubling_but_not_for_being_powers_of_two() {
    let with_sizes = |frames: &str, counts: [u64; 3]| {
        let mut run = Builder::new("app");
        let stack = own(&mut run, frames);
        let sizes = || counts.into_iter().zip([16, 32, 64]);
        sizes().for_each(|(count, size)| _ = run.alloc(MAIN, stack, count, size));
        repeat(&mut run, 5, |_, _| {});
        sizes().for_each(|(count, size)| _ = run.free(MAIN, stack, count, size));
        let mut said = sentences(run);
        said.retain(|sentence| sentence.starts_with("churn"));
        said.concat()
    };
    let (falling, doubled) = ([300_000, 200_000, 50_000], "doubled them 250k times, from 16 B up to 64 B");
    assert!(with_sizes("std::vector<int>::_M_realloc_insert < add", falling).contains(doubled));
    assert!(with_sizes("add", [200_000, 200_000, 50_000]).contains(doubled));
    assert_eq!(with_sizes("make_table", falling), "");
    assert_eq!(with_sizes("std::vector<int>::_M_realloc_insert < add", [100_000, 200_000, 50_000]), "");
}
