//! The page as a reader uses it: with a mouse, with keys alone, and on a phone.

use heaplapse_analysis::testing::Builder;
use heaplapse_format::{Exit, IoKind, Mode};
use serde_json::json;

use super::{ODD_NAME_SHOWN, folder, server};
use crate::support::{Browser, Folder};

/// The flame graph's frames that span its whole width.
const FULL_ROWS: &str = "all('.flame div').filter((box) => box.offsetWidth > all('.flame')[0].offsetWidth - 5).map((box) => box.textContent)";
const TIMES: &str = r"((times) => [times[0], times.at(-1)])(texts('#timeline .plot text').filter((text) => /^[\d.]+m?s$/.test(text)))";
const FOCUS: &str = "document.activeElement.textContent";

fn open(folder: &Folder, flags: &str) -> Browser {
    folder.sh(&format!("$HEAPLAPSE export run.lapse -o page.html {flags}"));
    folder.in_browser("page.html")
}

/// A small leak and a busy line, each from many callers, beside twenty sites that are far larger.
fn service() -> Folder {
    let mut run = Builder::new("service");
    for site in 0..20 {
        let table = run.stack(&format!("table_{site}@tables.c:{} < main@main.c:3", site + 1));
        run.alloc(Builder::MAIN, table, 1, (40 - site) << 20);
    }
    let stacks = |run: &mut Builder, line: &str| -> Vec<_> {
        (1..=5)
            .map(|route| {
                run.stack(&format!(
                    "malloc < xmalloc@util.c:3 < {line} < route_{route}@routes.c:{route} < main@main.c:9"
                ))
            })
            .collect()
    };
    let (leaks, busy) = (stacks(&mut run, "remember@main.c:44"), stacks(&mut run, "parse@main.c:50"));
    for _ in 0..60 {
        for (share, (leak, busy)) in (1..).zip(leaks.iter().zip(&busy)) {
            run.alloc(Builder::MAIN, *leak, share, 4_096).churn(Builder::MAIN, *busy, 1_000 * share, 48);
        }
        run.read(Builder::MAIN, IoKind::File, "/etc/a", 1, 100_000).read(
            Builder::MAIN,
            IoKind::File,
            "/etc/b",
            1,
            100_000,
        );
        run.write(Builder::MAIN, IoKind::File, "/var/log/out", 1, 150_000).tick();
    }
    let folder = Folder::new();
    run.save(&folder.path("run.lapse"));
    folder
}

#[test]
#[ignore = "needs chromium"]
fn every_section_is_drawn_and_names_stay_text() {
    let folder = folder();
    let mut page = open(&folder, "");
    page.has("document.title", "server · heaplapse")
        .has("performance.getEntriesByType('resource').length", 0);
    page.has(
        r#"document.querySelectorAll("img, iframe, [src], [href]:not([href^='#'], [href='data:,'])").length"#,
        0,
    );
    page.has("texts('.tile b')", json!(["9.24 MiB", "1.71 MiB", "30.3k", "11.3 MiB", "600ms", "28.4 KiB"]));
    page.has("['growth', 'no-symbols'].every((kind) => named('.finding .kind', kind))", true);
    page.has("texts('#timeline .legend span')[0]", "Cache::insert")
        .has("texts('#sizes td')[0]", "33 B – 64 B");
    page.click("#sites tr.opens", "=1+1");
    for place in ["#sites .stack li", "#io td", "#threads td"] {
        page.has(&format!("named('{place}', '=1+1').firstChild.textContent"), ODD_NAME_SHOWN);
    }
}

#[test]
#[ignore = "needs chromium"]
fn back_and_escape_undo_a_zoom_and_a_metric_does_not() {
    let folder = folder();
    let mut page = open(&folder, "--pid 100");
    page.has(FULL_ROWS, json!(["all · 9.24 MiB"])).click(".flame div", "main").click(".flame div", "serve");
    page.has(
        FULL_ROWS,
        json!(["all · 9.24 MiB", "main · 1.61 MiB", "serve · 586 KiB", "Cache::insert · 586 KiB"]),
    );
    // It has no temporaries, and is found again afterwards.
    page.click("#stacks button", "Temp").click("#stacks button", "Allocated");
    page.has(
        FULL_ROWS,
        json!(["all · 12.9 MiB", "main · 3.90 MiB", "serve · 2.86 MiB", "Cache::insert · 2.86 MiB"]),
    );
    page.press("Escape").awaits(FULL_ROWS, json!(["all · 12.9 MiB", "main · 3.90 MiB"]));
    page.ask("history.back()");
    page.awaits(FULL_ROWS, json!(["all · 12.9 MiB"]));

    page.click("#stacks label", "Bottom-up").click("#stacks label", "Folded");
    let second_row = "all('.flame div').filter((box) => box.style.top === '22px').map((box) => box.textContent.split(' ')[0])";
    page.has(second_row, json!(["burst", "Cache::insert", "parse", "xmalloc", ""]));

    page.drag("#timeline .plot", [0.345, 0.595]).has(TIMES, json!(["1s", "2s"]));
    page.click("nav a", "Sizes").has(TIMES, json!(["1s", "2s"])).press("Escape").awaits("location.hash", "");
    page.press("Escape").awaits(&format!("{TIMES}[0]"), "0s");
}

#[test]
#[ignore = "needs chromium"]
fn a_search_shows_its_frames_and_their_total() {
    let folder = service();
    let mut page = open(&folder, "--metric leaked_bytes");
    let note = "texts('#stacks .note')[0].split('. ')[0]";
    page.click("#stacks input[type=search]", "");
    for typed in ["MAIN.c:44", "remember main.c:44"] {
        page.type_in(typed).has(FULL_ROWS, json!(["all · 3.52 MiB", "remember · 3.52 MiB"]));
        page.has(note, "Matching frames hold 3.52 MiB, 0.6% of all");
    }
    page.type_in("xmalloc").has("texts('.flame .match')", json!(["xmalloc · 3.52 MiB"]));
    page.type_in("parse").has("texts('#stacks .note')[0].includes('Allocations: 900k')", true);
    page.type_in("nowhere").has(note, "No frame matches.");
}

#[test]
#[ignore = "needs chromium"]
fn a_finding_shows_its_stacks_by_its_own_metric_and_draws_its_site() {
    let folder = service();
    let mut page = open(&folder, "");
    page.click(".finding button", "Show the stack");
    page.has("texts('#findings h3')[0]", "Live at exit: 1.17 MiB");
    page.has(
        "texts('#findings li').slice(0, 3)",
        json!(["remembermain.c:44", "route_5routes.c:5", "mainmain.c:9"]),
    );
    page.has("texts('.plot .site')", json!(["remember main.c:44"]))
        .has("texts('.plot text').includes('3.52 MiB')", true);
    page.click("#findings label", "2 folded frames").has("texts('#findings li')[1]", "xmallocutil.c:3");
    page.has("all('#findings ol').length", 3)
        .click("#findings .more", "")
        .has("all('#findings ol').length", 5);
    page.click(".finding button", "Hide").has("texts('.plot .site')", json!([]));

    page.ask("named('.finding', 'churn').id = 'churn'");
    page.click("#churn button", "Show the stack").has("texts('#churn h3')[0]", "Temporary: 300,000");
    page.has("texts('#io table').at(-1).includes('Writes/var/log/out')", true);
}

#[test]
#[ignore = "needs chromium"]
fn keys_alone_reach_everything_and_keep_the_focus() {
    let folder = service();
    let mut page = open(&folder, "");
    page.tab_to("#timeline .plot", "")
        .press("Home ArrowRight")
        .has("texts('#tip .row')[0].slice(0, 8)", "at 200ms");
    page.press("Shift+ArrowRight Shift+ArrowRight Enter").has(TIMES, json!(["100ms", "400ms"]));
    page.press("Escape").awaits(TIMES, json!(["0s", "6s"]));

    page.tab_to("#sites th button", "Allocations").press("Enter").has(FOCUS, "Allocations");
    page.tab_to("#sites tr.opens", "parse").press("Enter").has("texts('#sites li')[0]", "parsemain.c:50");
    page.has("document.activeElement === named('#sites tr.opens', 'parse')", true);
    page.tab_to("#sites .more", "Show more (").press("Enter");
    page.has("all('#sites tr.opens').indexOf(document.activeElement)", 12);

    page.tab_to(".flame", "").press("ArrowDown ArrowDown ArrowRight");
    page.has("texts('.readout')[0]", "table_1tables.c:2At peak: 39.0 MiB · 6.4%");
    page.press("Enter").has(&format!("{FULL_ROWS}.at(-1)"), "table_1 · 39.0 MiB");
    page.has("document.activeElement.className", "flame");
}

#[test]
#[ignore = "needs chromium"]
fn a_phone_shows_a_name_its_line_and_its_figure_together() {
    let folder = service();
    let mut page = open(&folder, "");
    let first_row = "all('#sites tr.opens')[0]";
    let in_view = format!(
        "[...{first_row}.querySelectorAll('.named > span:not(.named), td:not(.wide)')].filter((part) => part.checkVisibility() \
         && part.scrollWidth <= Math.ceil(part.getBoundingClientRect().width) && part.getBoundingClientRect().right <= 390).map((part) => part.textContent)"
    );
    page.become_phone().has(&in_view, json!(["table_0", "tables.c:1", "40.0 MiB"]));
    page.tab_to("#sites select", "")
        .press("ArrowDown ArrowDown ArrowDown")
        .has(&in_view, json!(["parse", "main.c:50", "900k"]));
    page.click("#sites tr.opens", "parse")
        .has("named('#sites .row', 'Allocated').textContent", "Allocated41.2 MiB");
    page.click("#timeline .plot", "").has("texts('#tip .row')[0].endsWith('MiB live')", true);
    page.click(".flame div", "main").has("texts('.readout b')", json!(["At peak: 614 MiB · 100.0%"]));
    page.has("document.documentElement.scrollWidth", 390);
}

const KEEPER: &str = r#"#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *cache;
void keep(void) { memset(cache = malloc(64 << 20), 1, 64 << 20); }
void lose(void) { if (!malloc(400)) abort(); }
void tell(void) { if (write(1, "hello", 5) != 5) abort(); }
int main(void) { keep(); for (int i = 0; i < 3; i++) lose(), free(malloc(8)); tell(); return system("$HEAPLAPSE mark run.lapse warm"); }"#;

#[test]
#[ignore = "needs chromium"]
fn a_real_run_shows_its_parts_marks_losses_lifetimes_and_io_lines() {
    let folder = Folder::new();
    folder.compile("keeper.c", KEEPER);
    folder.sh("$HEAPLAPSE record -o run.lapse --leaks --lifetimes --no-follow -- ./keeper");
    let mut page = open(&folder, "");
    page.has("texts('#memory td')[0].startsWith('heap')", true)
        .has("parseInt(texts('#memory td')[1]) >= 63", true);
    page.has("texts('.plot .mark')", json!(["warm"]))
        .has("texts('.plot .strong')[0].startsWith('Memory, up to')", true);
    page.click("#sites tr.opens", "keep").has("texts('.held')", json!(["Held by cache"]));
    page.click("#sites th button", "Lost").has("texts('#sites tr.opens .share')[0]", "1.17 KiB");
    page.click("#io tr.opens", "tell").has("texts('#io li')", json!(["tellkeeper.c:7", "mainkeeper.c:8"]));
    page.has("all('#lifetimes td').length > 0", true);
}

#[test]
#[ignore = "needs chromium"]
fn an_empty_section_says_why() {
    let folder = Folder::new();
    let mut run = server(Mode::Counts, 3);
    let unseen = run.spawn("static", |process| (process.pid, process.heap_seen) = (300, false));
    run.rss(unseen, 4096);
    run.save(&folder.path("run.lapse"));
    let empty =
        |flags| open(&folder, flags).ask("texts('section .empty, .tile .unknown').join(' ')").to_string();
    assert!(empty("").contains("left stacks out. --mode counts left sizes out."));
    assert!(empty("--pid 300").starts_with("\"not available not available not available"));
    assert!(empty("--from 1h").contains("No time passed"));
}

#[test]
#[ignore = "needs chromium"]
fn every_rank_that_failed_or_stands_out_is_explained_in_full() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("run.lapse")).unwrap();
    for rank in 0..12 {
        let mut run = Builder::new("solver");
        run.header.id = rank;
        run.header.labels.insert("rank".into(), rank.to_string());
        let stack = run.stack("exchange@halo.c:7 < main");
        run.alloc(Builder::MAIN, stack, if rank == 2 { 64 } else { 1 }, 1 << 20).tick();
        match rank {
            7 => _ = run.exit(Builder::MAIN, Exit::Signal(11)),
            11 => _ = run.write(Builder::MAIN, IoKind::File, "/dump", 1, 900 << 20).tick().tick(),
            _ => _ = run.tick().tick(),
        }
        run.save(&folder.path(&format!("run.lapse/{rank}.lapse")));
    }
    let mut page = open(&folder, "");
    page.become_phone().has("texts('#workers .finding b')", json!(["rank 2", "rank 7", "rank 11"]));
    page.has("all('#workers .finding div').every((line) => line.scrollWidth <= line.clientWidth)", true);
    let said = page.ask("texts('#workers')[0]").to_string();
    let parts = [
        "64.0 MiB, against 1.00 MiB",
        "differs most: exchangehalo.c:7",
        "failedrank 7",
        "left 75.0 MiB behind",
        "ends at 1.00 MiB",
    ];
    assert!(parts.iter().all(|part| said.contains(part)), "{said}");
    let text = folder.sh("$HEAPLAPSE report run.lapse --top 3");
    assert!(
        ["! rank 7 failed", "* rank 11 stands out", "left 75.0 MiB behind"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}
