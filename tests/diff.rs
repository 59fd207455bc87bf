//! `diff` on real rebuilds, and as a CI gate on the pair in `samples/regression`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Folder, Report, project_path};

fn record(folder: &Folder, file: &str, command: &str) {
    folder.sh(&format!("\"$HEAPLAPSE\" record --quiet -o {file}.lapse -- {command}"));
}

fn diff(folder: &Folder, args: &[&str]) -> Report {
    Report::parse(&folder.heaplapse(&[&["diff", "--json"], args].concat()).success().stdout)
}

/// The old and new allocations of each changed site.
fn changes(folder: &Folder, old: &str, new: &str) -> Vec<(Value, Value)> {
    let diff = diff(folder, &[&format!("{old}.lapse"), &format!("{new}.lapse")]);
    let allocations = |site: &Value| (site["old"]["allocations"].clone(), site["new"]["allocations"].clone());
    diff.rows("sites").iter().map(allocations).collect()
}

fn regression() -> Folder {
    let folder = Folder::new();
    for name in ["before", "after"] {
        let source = fs::read_to_string(project_path(&format!("samples/regression/{name}.c"))).unwrap();
        folder.compile(&format!("{name}.c"), &source);
        record(&folder, name, &format!("./{name}"));
    }
    folder
}

#[test]
fn fail_on_catches_the_sample_regression_and_names_its_sites() {
    let folder = regression();
    let gate = |more: &[&str]| {
        let rules = ["--fail-on", "peak_bytes>+10%", "--fail-on", "leaked_bytes>+1MiB"];
        folder.heaplapse(&[&["diff", "before.lapse", "after.lapse"], &rules[..], more].concat())
    };

    let text = gate(&[]);
    let (broken, rest) = text.stdout.split_once("RULES THAT HELD").unwrap();
    assert_eq!(text.code, 1);
    assert!(broken.contains("peak_bytes>+10%: went from 2.06 MiB to 6.8"), "{broken}");
    assert!(broken.find("render_reply").unwrap() < broken.find("remember  after.c").unwrap(), "{broken}");
    assert!(rest.contains("leaked_bytes>+1MiB: stayed at") && !text.stdout.contains("load_index"), "{rest}");

    let json = gate(&["--json"]);
    let diff = Report::parse(&json.stdout);
    assert_eq!((json.code, &diff["broken"]), (1, &json!(["peak_bytes>+10%"])));
    assert_eq!(diff.rows("sites").len(), 2);
    assert_eq!(diff["sites"][0]["stack"][0]["function"], "render_reply");
    assert_eq!(
        (&diff["sites"][0]["old"]["peak_bytes"], &diff["sites"][0]["new"]["peak_bytes"]),
        (&json!(65_000), &json!(5_000_000))
    );
    assert_eq!(diff["totals"]["new"]["peak_bytes"], folder.report(&["after.lapse"]).total("peak_bytes"));

    let markdown = gate(&["--markdown"]);
    assert!(markdown.stdout.contains("\n| `render_reply  after.c:"), "{}", markdown.stdout);
    markdown.fails_with(1, "rule broken: peak_bytes>+10%");

    folder.heaplapse(&["diff", "after.lapse", "before.lapse", "--fail-on", "peak_bytes>+10%"]).success();
    let always_over =
        folder.heaplapse(&["diff", "before.lapse", "after.lapse", "--fail-on", "peak_bytes>1M"]);
    assert!(always_over.stdout.contains("load_index"), "what makes up the total is responsible");
}

#[test]
fn a_gate_never_passes_by_accident() {
    let folder = regression();
    let gate =
        |new, more: &[&str]| folder.heaplapse(&[&["diff", "before.lapse", new, "--fail-on"], more].concat());
    gate("after.lapse", &["peak>+10%"]).fails_with(2, "peak_bytes");
    gate("after.lapse", &["peak_bytes"]).fails_with(2, "in quotes");
    gate("missing.lapse", &["peak_bytes>1G"]).fails_with(2, "missing.lapse");
    gate("after.lapse", &["peak_bytes>1G", "--filter", "misspelt"]).fails_with(2, "misspelt");

    let whole = fs::read(folder.path("after.lapse")).unwrap();
    folder.write("cut.lapse", &whole[..whole.len() * 2 / 3]);
    gate("cut.lapse", &["peak_bytes>1G"]).fails_with(2, "cannot check");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let args = ["diff", "before.lapse", "after.lapse", "--fail-on", "peak_bytes>+10%"];
    let unread = folder.command(crate::support::HEAPLAPSE, &args).stdout(writer).output().unwrap();
    assert_eq!((unread.status.code(), &unread.stderr[..]), (Some(1), &b""[..]));
}

#[test]
fn modes_compare_what_they_share() {
    let folder = regression();
    folder.sh("\"$HEAPLAPSE\" record --quiet --mode counts -o counts.lapse -- ./after");
    let diff = diff(&folder, &["after.lapse", "counts.lapse", "--fail-on", "allocations>+0"]);
    assert_eq!(diff["totals"]["old"], diff["totals"]["new"]);
    assert!(diff.rows("sites").is_empty() && diff["notes"][0].as_str().unwrap().contains("--mode counts"));
}

#[test]
fn inlining_of_static_functions_and_lambdas_is_no_change() {
    let source = r#"
#include <cstdlib>
#include <functional>
void *volatile sink;
namespace { struct Box { void fill(int n) const { while (n--) sink = malloc(300); } }; }
template <class T> static T *make(int n) { return (T *)(sink = malloc(n * sizeof(T))); }
static void load(int n) { while (n--) sink = malloc(2000); }
static void run(int c) {
    [&](int k) { sink = malloc(k * c); }(777);
    std::function<void(int)>([c](int k) { sink = malloc(k + c); })(5555);
    [](auto k) { sink = malloc(k); }(4321);
}
int main(int c, char **) { load(c * 100); Box().fill(c * 10); make<long>(c * 99); make<char>(c * 31); run(c); }
"#;
    let folder = Folder::new();
    for level in ["O0", "O2", "O3"] {
        folder.compile_with(&format!("{level}/app.cpp"), source, &format!("-g -{level}"));
        record(&folder, level, &format!("./{level}/app"));
    }
    assert_eq!([changes(&folder, "O0", "O2"), changes(&folder, "O0", "O3")], [[], []]);
}

#[test]
fn a_scope_that_misses_brief_peaks_says_so() {
    let folder = Folder::new();
    folder.compile(
        "brief.c",
        "#include <stdlib.h>\nvoid *volatile p; int main(void) { free(p = malloc(999)); }",
    );
    folder.sh("\"$HEAPLAPSE\" record --quiet --interval 10s -o brief.lapse -- ./brief");
    let diff = diff(&folder, &["brief.lapse", "brief.lapse", "--filter", "main"]);
    assert!(diff["notes"].to_string().contains("intervals' ends"));
    let said = folder.sh("\"$HEAPLAPSE\" export brief.lapse --filter main --format folded -o - 2>&1");
    assert!(said.contains("peak_bytes is 0 for every stack: in this scope"), "{said}");
}

/// Builds `source` three times in three folders: as it is, with the text after each `//+` put in, and
/// then also with `300` made `301`. Only that one site may differ.
fn rebuild(file: &str, source: &str, flags: [&str; 2]) {
    let folder = Folder::new();
    let moved = source.replace("//+", "\n\n");
    let builds = [
        ("a", source.into(), flags[0]),
        ("b/c", moved.clone(), flags[1]),
        ("d", moved.replace("300", "301"), flags[1]),
    ];
    for (index, (place, source, flags)) in builds.iter().enumerate() {
        folder.compile_with(&format!("{place}/{file}"), source, flags);
        record(&folder, &index.to_string(), &format!("./{place}/app"));
    }
    record(&folder, "again", "./a/app");
    assert_eq!(changes(&folder, "0", "again"), [], "another run");
    assert_eq!(changes(&folder, "0", "1"), [], "a rebuild");
    assert_eq!(changes(&folder, "0", "2"), [(json!(300), json!(301))], "a rebuild with one change");
}

const C: &str = r#"
#include <stdlib.h>
#include <string.h>
//+ __attribute__((used)) static int padding(int x) { return x * x + atoi(getenv("X")); }
void *volatile sink;
__attribute__((noinline)) static void use(size_t size, int unused) { free(sink = malloc(size)); }
__attribute__((noinline)) static void twice(void) {
    for (int i = 0; i < 300; i++) free(sink = malloc(100));
    //+ sink = 0;
    for (int i = 0; i < 200; i++) free(sink = malloc(100));
}
int main(void) {
    sink = malloc(1 << 20);
    //+ sink = 0;
    for (int i = 0; i < 50; i++) use(64, i);
    for (int i = 0; i < 50; i++) use(64, i);
    twice();
    return !(sink = strdup("kept"));
}
"#;

#[test]
fn moved_lines_and_another_folder_are_no_change() {
    rebuild("app.c", C, ["", ""]);
}

#[test]
fn clone_suffixes_are_no_change() {
    let cloning = "-g0 -fipa-cp-clone -flto";
    let folder = Folder::new();
    folder.compile_with("app.c", C, cloning);
    assert!(folder.sh("nm app").contains("use.constprop"), "the compiler made no clone");
    rebuild("app.c", C, ["-g0 -fno-ipa-cp -fno-ipa-sra", cloning]);
}

#[test]
fn stripped_programs_have_no_phantom_change() {
    rebuild("app.c", C, ["-s", "-s"]);
}

#[test]
fn cxx_closures_and_templates_are_no_change() {
    let source = r#"
#include <functional>
#include <map>
#include <string>
#include <vector>
//+ int unrelated() { return std::function<int()>([] { return 1; })(); }
int main() {
    std::vector<std::string> names;
    //+ std::function<void()> idle = [] {}; idle();
    std::function<void()> fill = [&] { for (int i = 0; i < 99; i++) names.emplace_back(50, 'x'); };
    fill();
    std::map<int, int> table;
    for (int i = 0; i < 300; i++) table[i] = i;
    return names.empty();
}
"#;
    rebuild("app.cpp", source, ["", ""]);
}

#[test]
fn rust_hashes_are_no_change() {
    let source = r#"
use std::hint::black_box;
//+ #[no_mangle] pub fn unrelated() -> usize { black_box(vec![1u8]).len() }
#[inline(never)]
fn boxes<T: Copy>(value: T, count: usize) { for _ in 0..count { black_box(Box::new(value)); } }
fn main() {
    let kept = black_box(vec![0u8; 1 << 20]);
    //+ black_box(0);
    boxes(1u64, black_box(300));
    boxes([1u8; 40], black_box(200));
    println!("{}", (0..99).map(|n| n.to_string()).collect::<Vec<_>>().len() + kept.len());
}
"#;
    rebuild("app.rs", source, ["-C metadata=one", "-C metadata=two"]);
}

#[test]
fn a_row_has_its_lines_whole_figures_and_the_callers_that_changed() {
    let source = "#include <stdlib.h>
        void *volatile last;
        __attribute__((noinline)) void node(void) { last = malloc(64); }
        __attribute__((noinline)) void first(int count) { while (count--) node(); }
        __attribute__((noinline)) void second(int count) { while (count--) node(); }
        int main(int count, char **words) { first(1000); second(atoi(words[1])); }";
    let folder = Folder::new();
    folder.compile("app.c", source);
    record(&folder, "old", "./app 1000");
    record(&folder, "new", "./app 1200");
    let text = folder.heaplapse(&["diff", "old.lapse", "new.lapse", "--fail-on", "allocations>+5%"]).stdout;
    let rows = "2,000  2,200    +200  node  app.c:3\n  1,000  1,200    +200    from second  app.c:5\n";
    assert!(text.contains(rows) && !text.contains("from first"), "{text}");
    let line = &diff(&folder, &["old.lapse", "new.lapse"])["lines"][0];
    assert_eq!(
        [&line["frame"]["line"], &line["old"]["allocations"], &line["new"]["allocations"]],
        [3, 2000, 2200]
    );
}
