//! Sites are named after the user's own code.

use heaplapse_analysis::testing::Builder;
use heaplapse_analysis::{Folding, Memory, Scope};
use heaplapse_format::Symbol;
use regex::Regex;

fn name(stack: &str, folding: &Folding) -> String {
    let mut run = Builder::new("app");
    let stack = run.stack(stack);
    run.build().site_frame(stack, folding).unwrap().short_name().into_owned()
}

#[test]
fn allocators_containers_and_runtimes_fold_away() {
    for (stack, expected) in [
        (
            "operator new(unsigned long) < void std::vector<int>::push_back(int) < Cache::add(int) < main",
            "Cache::add",
        ),
        ("helper@/usr/include/c++/12/bits/new_allocator.h:137 < load", "load"),
        (
            "__rust_alloc < alloc::raw_vec::finish_grow < <T as alloc::string::ToString>::to_string < app::run",
            "app::run",
        ),
        (
            "<alloc::vec::Vec<T> as core::clone::Clone>::clone < <app::Row as core::clone::Clone>::clone",
            "app::Row::clone",
        ),
        ("<app::Counting as core::alloc::global::GlobalAlloc>::alloc < __rust_alloc < app::run", "app::run"),
        ("app::mem::<impl core::alloc::global::GlobalAlloc for app::Counting>::alloc < app::run", "app::run"),
        ("xmalloc.part.0 < xstrdup < parse", "parse"),
        ("/lib/libc.so.6!?1 < /lib/libc.so.6!fopen < leak_malloc < main", "leak_malloc"),
        ("malloc < /lib/libc.so.6!setlocale < /lib/libc.so.6!__libc_start_main < _start", "setlocale"),
        ("xmalloc < ?stripped", "app+0x1000"),
    ] {
        assert_eq!(name(stack, &Folding::default()), expected);
    }
    assert_eq!(
        name("pool_get(int) < parse", &Folding::new(vec![Regex::new("^pool_get$").unwrap()])),
        "parse"
    );
}

#[test]
fn standard_libraries_and_dependencies_fold_away() {
    const RUST_BASE: &str = "std::sys::backtrace::__rust_begin_short_backtrace < /home/app!main";
    for (stack, expected) in [
        ("<str>::to_uppercase < <[u8]>::repeat < <alloc::string::String>::push < app::shout", "app::shout"),
        ("<alloc::vec::Vec<u8> as app::Encode>::encode < app::run", "alloc::vec::Vec<u8>::encode"),
        (
            "serde_json::de::from_slice < <app::_::Visitor as serde::de::Visitor>::visit < app::load",
            "app::load",
        ),
        ("zip::read@/h/.cargo/registry/src/i/zip-1.0.0/src/read.rs:4 < app::load@src/main.rs:1", "app::load"),
        ("zip::read@/h/.cargo/git/checkouts/zip-1/2/src/read.rs:4 < app::load@src/main.rs:1", "app::load"),
        ("tokio::spawn@/h/tokio/src/task.rs:4 < app::load@src/main.rs:1", "tokio::spawn"),
        (&format!("tokio::spawn < tokio::run < {RUST_BASE}"), "tokio::spawn"),
        ("parse()@/usr/include/nlohmann/json.hpp:4 < load()@/h/a.cpp:1", "load"),
        ("parse()@/h/b/vcpkg_installed/x64-linux/include/a.h:4 < load()@/h/a.cpp:1", "load"),
        ("parse()@/h/miniconda3/include/a.h:4 < load()@/h/a.cpp:1", "load"),
        ("parse()@/h/project/include/a.h:4 < load()@/h/a.cpp:1", "parse"),
        ("parse()@/usr/src/app/include/a.h:4 < load()@/usr/src/app/a.cpp:1", "parse"),
        ("boost::any::any(int) < __gnu_cxx::pool::get < core::Engine::run() < main", "core::Engine::run"),
        ("Pool<int>::Pool<long> < main", "Pool<int>::Pool<long>"),
        ("/usr/lib/libxml2.so!?1 < /usr/lib/libxml2.so!xmlParse < /home/app!load", "load"),
        ("/usr/lib/libxml2.so!xmlNewNode < /usr/bin/xmllint!main", "xmlNewNode"),
    ] {
        assert_eq!(name(stack, &Folding::default()), expected, "{stack}");
    }
}

#[test]
fn the_user_says_what_is_theirs() {
    let own = |pattern: &str| Folding::default().with_own(vec![Regex::new(pattern).unwrap()]);
    let stack = "alloc::vec::Vec<app::Row>::push < /home/app!tokio::send < /home/app!obscure::put < /home/app!app::run";
    assert_eq!(name(stack, &Folding::default()), "obscure::put");
    assert_eq!(name(stack, &own("app::")), "app::run");
    assert_eq!(name(stack, &own("^tokio")), "tokio::send");
    assert_eq!(name(stack, &Folding::default().with_dependencies_unfolded(true)), "tokio::send");

    let stack = "/usr/lib/libours.so!std::string::append() < /usr/lib/libours.so!get < /home/app!main@a.c:1";
    assert_eq!([name(stack, &own("libours")), name(stack, &own("other"))], ["get", "main"]);
}

#[test]
fn stacks_that_end_in_one_line_are_one_group() {
    let mut run = Builder::new("app");
    for (stack, size) in [("malloc < f@a.c:1 < g", 4), ("xmalloc < f@a.c:1 < h", 2), ("f@a.c:2 < g", 1)] {
        let stack = run.stack(stack);
        run.alloc(Builder::MAIN, stack, 1, size);
    }
    let recording = run.build();
    let groups = recording
        .group_sites(&recording.usage(&Scope::default(), Memory::Heap).unwrap().sites, &Folding::default());
    let found: Vec<_> = groups
        .iter()
        .map(|group| (group.frame.unwrap().line, group.stacks.len(), group.counters.peak_bytes))
        .collect();
    assert_eq!(found, [(Some(1), 2, 6), (Some(2), 1, 1)]);
}

#[test]
fn names_supplied_later_reach_frames_and_filters() {
    let mut run = Builder::new("app");
    let stack = run.stack("?stripped < main@main.c:3");
    run.alloc(Builder::MAIN, stack, 1, 8);
    let (mut recording, scope) =
        (run.build(), Scope { filter: Regex::new("found").ok(), ..Scope::default() });
    assert!(recording.why_empty(&scope).is_some());
    assert_eq!(
        recording.supply_names(|_, _| vec![Symbol { function: Some("found".into()), ..Symbol::default() }]),
        1
    );
    assert_eq!(recording.frames(stack).map(|frame| frame.name()).collect::<Vec<_>>(), ["found", "main"]);
    assert_eq!(recording.usage(&scope, Memory::Heap).unwrap().totals.allocations, 1);
}
