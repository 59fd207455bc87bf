//! Which frame names a site that has Python frames.

use heaplapse_analysis::testing::Builder;
use heaplapse_analysis::{Folding, Recording};
use heaplapse_format::extras::{Language, ModuleLanguage};
use heaplapse_format::{ModuleId, Record, Writer};

/// Frames are as for [`Builder::stack`], and Python's have the module `py`.
fn site_name(frames: &str) -> String {
    let mut run = Builder::new("python");
    run.stack("py!first");
    let stack = run.stack(frames);
    let (header, mut records) = run.records();
    let Some(Record::End(end)) = records.pop() else { panic!("no end") };
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header).unwrap();
    for record in records {
        let is_python = matches!(&record, Record::Module(module) if module.path == "py");
        writer.add(record).unwrap();
        if is_python {
            writer.add_extra(ModuleLanguage::new(ModuleId(0), Language::Python)).unwrap();
        }
    }
    writer.finish(end).unwrap();
    let recording = Recording::from_bytes(bytes).unwrap();
    recording.site_frame(stack, &Folding::default()).unwrap().short_name().into_owned()
}

#[test]
fn libraries_fold_wherever_python_is_installed() {
    for library in [
        "py!f@<frozen importlib._bootstrap>:1",
        "py!f@/usr/lib/python3.11/json/decoder.py:1",
        "py!f@/usr/lib/python3/dist-packages/numpy/lib.py:1",
        "py!f@/home/a/.pyenv/versions/3.13.1t/lib/python3.13t/re/_parser.py:1",
        "py!f@/data/envs/x/lib/python3.9/site-packages/pandas/io.py:1",
        "py!f@/srv/app/.venv/lib64/python3.12/site-packages/flask/app.py:1",
        "py!__init__@<string>:3",
        "/data/envs/x/lib/libz.so.1!deflateInit",
        "/srv/.venv/lib/python3.12/site-packages/numpy/_core.so!default_malloc@alloc.c:5",
    ] {
        assert_eq!(
            site_name(&format!("{library} < py!<module>@/usr/src/app/job.py:3")),
            "<module>",
            "{library}"
        );
    }
}

#[test]
fn the_most_telling_frame_names_a_site() {
    for (frames, name) in [
        ("py!clone@/home/a/lib/python_tools/a.py:2 < py!main@/home/a/job.py:3", "clone"),
        ("/home/a/ext.so!grow@ext.c:4 < py!main@/home/a/job.py:3", "grow"),
        ("py!loads@/v/lib/python3.12/json.py:1 < py!<module>@<string>:1", "<module>"),
        (
            "py!loads@/v/lib/python3.12/json.py:1 < py!run@/v/lib/python3.12/site-packages/g.py:1 < py!<module>@/v/bin/g:8",
            "run",
        ),
        ("/usr/lib/libz.so.1!deflateInit < /home/a/app!main@app.c:3", "deflateInit"),
    ] {
        assert_eq!(site_name(frames), name, "{frames}");
    }
}
