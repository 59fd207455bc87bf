//! Recordings as files: damaged ones, ones in an output's way, and ones with extras from this release.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

use heaplapse_analysis::Recording;
use heaplapse_analysis::testing::Builder;
use heaplapse_format::extras::{Counting, Extras, Language, Last, Sum};
use heaplapse_format::{Module, ModuleId, ProcessId, Record, Writer, extra_kind, read_summary_with_extras};

use crate::support::{Folder, HEAPLAPSE, project_path};

const INTERVALS: u64 = 4_000;
const SOUND_INTERVALS: u64 = 1_500;

/// Saves a run of one allocation an interval, `padding` bytes larger than it need be. Returns the offset of a batch
/// that the index makes needless for the totals.
fn save(folder: &Folder, name: &str, id: u128, padding: u64) -> u64 {
    let mut run = Builder::new("server");
    run.header.id = id;
    let site = run.stack("remember@app.c:2 < main@app.c:3");
    (0..INTERVALS).for_each(|_| _ = run.alloc(Builder::MAIN, site, 1, 8).tick());
    let (header, records) = run.records();
    folder.write(name, "");
    let (mut writer, mut offset) =
        (Writer::new(File::create(folder.path(name)).unwrap(), &header).unwrap(), 0);
    for record in records {
        match &record {
            Record::Interval(interval) if interval.index == 0 => {
                let mut build_id = Vec::new();
                File::open("/dev/urandom").unwrap().take(padding).read_to_end(&mut build_id).unwrap();
                writer.add(Record::Module(Module { path: "padding".into(), build_id })).unwrap();
            }
            Record::Interval(interval) if interval.index % 100 == 0 => {
                writer.flush().unwrap();
                if interval.index == SOUND_INTERVALS {
                    offset = writer.bytes_written();
                }
            }
            _ => {}
        }
        writer.add(record).unwrap();
    }
    offset
}

#[test]
fn a_damaged_file_of_any_size_gives_its_sound_part_and_passes_no_gate() {
    for padding in [0, 33 << 20] {
        let folder = Folder::new();
        for id in 0..3 {
            save(&folder, &format!("good/{id}.lapse"), id, 0);
        }
        folder.sh("cp -r good bad");
        let (file, gate) = ("bad/run.lapse", "allocations>+10%");
        let offset = save(&folder, file, 9, padding);
        let diff = |old, new| folder.heaplapse(&["diff", old, new, "--fail-on", gate]);
        diff("good/0.lapse", file).success();
        diff("good", "bad").success();
        File::options()
            .write(true)
            .open(folder.path(file))
            .unwrap()
            .write_all_at(b"spoilt", offset + 9)
            .unwrap();

        diff("good/0.lapse", file).fails_with(2, "damaged");
        diff(file, "good/0.lapse").fails_with(2, "damaged");
        for (old, new) in [("good", "bad"), ("bad", "good"), ("bad", "bad")] {
            diff(old, new).fails_with(2, file);
        }
        let report = folder.report(&[file]);
        assert_eq!((report.total("allocations"), report.warnings("damaged").len()), (SOUND_INTERVALS, 1));
        for command in [
            format!("export {file} -o out.folded"),
            format!("merge {file} -o merged.lapse"),
            format!("diff good/0.lapse {file}"),
            "stats bad".into(),
        ] {
            let run = folder.heaplapse(&command.split(' ').collect::<Vec<_>>()).success();
            assert!((run.stdout + &run.stderr).contains("damaged"), "{command}");
        }
        assert_eq!(folder.read("out.folded"), format!("main;remember {}\n", 8 * SOUND_INTERVALS));
        assert_eq!(folder.report(&["merged.lapse"]).total("allocations"), SOUND_INTERVALS);
        folder.on_terminal(&[HEAPLAPSE, file]).shows(&["damaged"]);
    }
}

#[test]
fn no_output_takes_the_place_of_a_recording() {
    let folder = Folder::new();
    save(&folder, "a.lapse", 1, 0);
    save(&folder, "b.lapse", 2, 0);
    folder.sh("ln a.lapse hard; ln -s a.lapse soft");
    let before = fs::read(folder.path("a.lapse")).unwrap();
    for command in ["merge", "stats", "stats --html", "export --format csv", "export --format sqlite"] {
        for output in ["a.lapse", "hard", "soft"] {
            let words: Vec<_> = command.split(' ').chain(["-o", output, "b.lapse"]).collect();
            folder.heaplapse(&words).fails_with(2, "would be lost");
            assert_eq!(fs::read(folder.path(output)).unwrap(), before);
        }
    }
}

/// Every later version has to read this file, so it is never written anew. The format crate's example made it.
#[test]
fn a_recording_with_extras_gives_its_known_values() {
    extra_kind! { struct Gauge = 1000 in Intervals { process: ProcessId, name: String, ticks: Sum, level: Last } }

    let path = project_path("tests/fixtures/version-1-extras.lapse");
    let report = Folder::new().report(&[path.to_str().unwrap()]);
    assert_eq!(
        (report.site("keep", "leaked_bytes"), &report.frames("keep")[0]["line"]),
        (100_000, &7.into())
    );
    let (recording, (_, summary)) =
        (Recording::open(&path).unwrap(), read_summary_with_extras(&path).unwrap());
    assert_eq!(recording.language_of(ModuleId(0)), Some(Language::Python));
    for extras in [recording.extras(), &summary] {
        assert_eq!(extras.counted_beyond(&Extras::default()), [Counting::PythonObjects]);
    }
    let gauge = |ticks, level| vec![Gauge::new(ProcessId(0), "gauge".into(), Sum(ticks), Last(level))];
    assert_eq!(recording.series::<Gauge>(&[0, 990, 1000]).unwrap(), [gauge(990, 989), gauge(10, 999)]);
}
