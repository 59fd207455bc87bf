//! Damaged and hostile files give their sound part or an error: never a panic, a hang or a wrong number.
//!
//! Chunks are taken apart and sealed again here by the specification alone, so that what is changed gets
//! past the checksums. `HEAPLAPSE_FUZZ_ROUNDS` makes the fuzzing longer.

use heaplapse_analysis::{Error, Folding, Memory, Point, Recording, Result, Scope};
use heaplapse_format::extras::{Counted, Counting, Last, Max, Time};
use heaplapse_format::index::Store;
use heaplapse_format::{Exit, Item, ProcessId, Reader, Record, Writer, extra_kind, read_summary};

use crate::runs::{self, Random, Shape};

const PREAMBLE: &[u8] = b"\x89LAPSE\r\n\x01";

type Chunk = (u8, Vec<u8>);

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

fn take_varint(bytes: &mut &[u8]) -> usize {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80).unwrap()).unwrap();
    digits.iter().rfold(0, |number, byte| number << 7 | usize::from(byte & 0x7f))
}

fn take_counted<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = take_varint(bytes);
    bytes.split_off(..length).unwrap()
}

fn counted(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as u64), bytes].concat()
}

fn frame(plain: &[u8]) -> Vec<u8> {
    counted(&zstd::bulk::compress(plain, 1).unwrap())
}

fn split(file: &[u8]) -> Vec<Chunk> {
    let (mut rest, mut chunks) = (file.strip_prefix(PREAMBLE).unwrap(), Vec::new());
    while let Some(kind) = rest.split_off_first() {
        chunks.push((*kind, take_counted(&mut rest).to_vec()));
        rest = &rest[4..];
    }
    chunks
}

fn seal(chunks: &[Chunk]) -> Vec<u8> {
    let (mut file, mut seal) = (PREAMBLE.to_vec(), [0; 4]);
    for (kind, payload) in chunks {
        let body = [vec![*kind], counted(payload)].concat();
        let checksum =
            crc32fast::hash(&[&seal[..], &(file.len() as u64).to_le_bytes(), &body].concat()).to_le_bytes();
        if file == PREAMBLE {
            seal = checksum;
        }
        file.extend(body.iter().chain(&checksum));
    }
    file
}

extra_kind! { struct Event = 1001 in Definitions { at: Time, name: String } }
extra_kind! { struct Gauge = 1002 in Intervals { process: ProcessId, name: String, level: Last } }

/// The same recording, with extras in every place.
fn with_extras(file: &[u8]) -> Vec<u8> {
    let (reader, mut bytes) = (Reader::new(file).unwrap(), Vec::new());
    let mut writer = Writer::new(&mut bytes, reader.header()).unwrap();
    writer.add_extra(Counted::new(Counting::PythonObjects, Max(true), Max(false))).unwrap();
    for record in reader.map(Result::unwrap) {
        if let Record::Interval(interval) = &record {
            if interval.index % 3 == 0 {
                writer.flush().unwrap();
                writer.add_extra(Event::new(Time(interval.index), "event".into())).unwrap();
            }
            writer.add_extra(Gauge::new(ProcessId(0), "gauge".into(), Last(interval.index))).unwrap();
        }
        writer.add(record).unwrap();
    }
    bytes
}

fn sample(seed: u64, intervals: u64) -> Vec<u8> {
    let (header, records) =
        runs::run(&mut Random(seed), Shape { intervals, sites: 4, actions: 12, lifetime: 4 + intervals / 4 });
    runs::write(&header, &records, 3)
}

fn steps(recording: &Recording) -> Vec<Point> {
    recording.timeline(&Scope::default(), usize::MAX).unwrap()
}

/// What opens must say that it is incomplete, and agree with the whole file as far as it goes.
fn check_sound_part(bytes: Vec<u8>, whole: &[Point]) -> bool {
    let Ok(recording) = Recording::from_bytes(bytes) else { return false };
    assert!(!recording.complete() && recording.warnings()[0].kind == "damaged");
    let part = steps(&recording);
    assert_eq!(part, whole[..part.len()]);
    true
}

#[test]
fn a_file_cut_at_any_byte_gives_its_sound_part() {
    let file = sample(1, 12);
    let (whole, header_bytes) =
        (steps(&Recording::from_bytes(file.clone()).unwrap()), seal(&split(&file)[..1]).len());
    for length in 0..file.len() {
        assert_eq!(check_sound_part(file[..length].to_vec(), &whole), length >= header_bytes, "{length}");
    }
}

#[test]
fn a_change_of_any_byte_is_noticed() {
    let (file, random) = (sample(2, 12), &mut Random(0));
    let (whole, header_bytes) =
        (steps(&Recording::from_bytes(file.clone()).unwrap()), seal(&split(&file)[..1]).len());
    let saved = tempfile::NamedTempFile::new().unwrap();
    for at in 0..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1 + random.below(255) as u8;
        std::fs::write(&saved, &changed).unwrap();
        assert!(!read_summary(saved.path()).is_ok_and(|summary| summary.complete), "{at}");
        assert_eq!(check_sound_part(changed, &whole), at >= header_bytes, "{at}");
    }
    assert!(check_sound_part([&file[..], b"\n"].concat(), &whole));
}

#[test]
fn a_lost_chunk_is_noticed() {
    let file = sample(3, 12);
    let (chunks, whole) = (split(&file), steps(&Recording::from_bytes(file.clone()).unwrap()));
    assert!(check_sound_part(
        [&file[..seal(&chunks[..2]).len()], &file[seal(&chunks[..3]).len()..]].concat(),
        &whole
    ));
}

#[test]
fn unknown_chunks_and_extra_bytes_are_skipped() {
    let file = sample(4, 12);
    let mut chunks = split(&file);
    assert_eq!(seal(&chunks), file);
    chunks[1].1.extend(b"\0a later frame");
    chunks.insert(2, (b'?', b"from a later version".to_vec()));
    let recording = Recording::from_bytes(seal(&chunks)).unwrap();
    assert!(recording.complete());
    assert_eq!(steps(&recording), steps(&Recording::from_bytes(file).unwrap()));
}

#[test]
fn extras_with_an_unknown_role_are_skipped_and_told_of() {
    let mut chunks = split(&sample(4, 12));
    // No other definitions; a layout of kind 99 with one column of role 99; and a table of one row.
    let definitions = [vec![0; 17], vec![1, 99, 0, 1, 1, 99], vec![1, 0, 1, 5, 0]].concat();
    chunks.insert(1, (b'B', [vec![0; 5], frame(&definitions), vec![0; 2]].concat()));
    chunks.insert(1, (b'?', Vec::new()));
    let file = seal(&chunks);
    let mut reader = Reader::new(&file[..]).unwrap();
    let items: Vec<_> = std::iter::from_fn(|| reader.next_item()).map(Result::unwrap).collect();
    assert!(matches!(items[..], [Item::Unknown, Item::Unknown, Item::Record(_), ..]), "{items:?}");
    assert!(Recording::from_bytes(file).unwrap().complete());
}

#[test]
fn an_unknown_exit_in_the_trailer_reads_as_unknown() {
    let mut chunks = split(&sample(4, 12));
    // 7 ns and exit 99; no labels; the heap was seen, with 3 allocations; all else is nothing.
    let totals = [vec![7, 99, 0, 1, 3], vec![0; 12]].concat();
    chunks.last_mut().unwrap().1 = frame(&totals);
    let offset = seal(&chunks[..chunks.len() - 1]).len() as u64;
    chunks.last_mut().unwrap().1.extend(offset.to_le_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, seal(&chunks)).unwrap();
    let summary = read_summary(file.path()).unwrap();
    assert_eq!((summary.complete, summary.exit, summary.allocations), (true, Exit::Unknown, Some(3)));
}

#[test]
fn absurd_claims_are_refused_despite_good_checksums() {
    let header = split(&sample(5, 1)).remove(0);
    let cause = |file: Vec<u8>| Reader::new(&file[..]).unwrap().find_map(Result::err).unwrap().to_string();
    let defining =
        |frame: Vec<u8>| cause(seal(&[header.clone(), (b'B', [vec![0; 5], frame, vec![0; 2]].concat())]));

    let terabyte_frame =
        [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..], &(1u64 << 40).to_le_bytes(), &[1, 0, 0]].concat();
    assert!(defining(counted(&terabyte_frame)).ends_with("a chunk claims an absurd size"));
    assert!(defining(frame(&vec![0; 64 << 20])).ends_with("a chunk claims an absurd size"));
    assert!(defining(frame(&varint(1 << 50))).ends_with("a chunk holds less than it claims"));
    let empty_texts = [varint(8 << 20), vec![0; 8 << 20]].concat();
    assert!(defining(frame(&empty_texts)).ends_with("a chunk claims an absurd number of things"));

    // No texts or modules, one location, no names, and a chain of stacks that all spell that location out.
    let depth = 20_000;
    let stacks = [
        varint(depth),
        vec![0; depth as usize],
        vec![1; depth as usize],
        vec![0],
        varint(depth),
        vec![0; depth as usize],
    ];
    let chain = [vec![0, 0, 1, 0, 0, 0, 0, 0, 0], stacks.concat(), vec![0; 7]].concat();
    assert!(defining(frame(&chain)).ends_with("a stack is nested absurdly deep"));

    let huge_chunk = [seal(std::slice::from_ref(&header)), vec![b'B'], varint(1 << 32)].concat();
    assert!(cause(huge_chunk).ends_with("a chunk claims an absurd size"));
    let huge_command = [&[0, 0, 0xfd][..], &(1u64 << 40).to_le_bytes()].concat();
    assert!(matches!(
        Recording::from_bytes(seal(&[(b'H', frame(&huge_command))])),
        Err(Error::Damaged { .. })
    ));
}

/// Changes a few bytes inside one of a chunk's frames, or of the numbers before them.
fn mutate((kind, payload): &mut Chunk, random: &mut Random) {
    let change = |bytes: &mut Vec<u8>, random: &mut Random| {
        let at = random.index(bytes);
        let new = match random.below(5) {
            0 => varint(u64::MAX >> random.below(64)),
            1 => Vec::new(),
            2 => vec![bytes[at].wrapping_add(1)],
            3 => vec![random.below(4) as u8],
            _ => vec![random.below(256) as u8],
        };
        bytes.splice(at..=at, new);
    };
    let mut rest = &payload[..];
    let numbers =
        (0..if *kind == b'B' { 5 } else { 0 }).flat_map(|_| varint(take_varint(&mut rest) as u64)).collect();
    let mut parts: Vec<Vec<u8>> = vec![numbers];
    while rest.len() > if *kind == b'T' { 8 } else { 0 } {
        parts.push(zstd::decode_all(take_counted(&mut rest)).unwrap_or_default());
    }
    let chosen = random.index(&parts);
    for _ in 0..=random.below(2) {
        if !parts[chosen].is_empty() {
            change(&mut parts[chosen], random);
        }
    }
    let frames = parts[1..].iter().flat_map(|plain| if plain.is_empty() { vec![0] } else { frame(plain) });
    *payload = parts[0].iter().copied().chain(frames).chain(rest.iter().copied()).collect();
}

fn ask_everything(recording: &Recording, scope: &Scope) -> Result<()> {
    for memory in [Memory::Heap, Memory::Mapped] {
        let sites = recording.usage(scope, memory)?.sites;
        let stacks: Vec<_> = recording
            .group_sites(&sites, &Folding::default())
            .into_iter()
            .flat_map(|group| group.stacks)
            .collect();
        recording.history(scope, memory, 5)?.growth(&stacks);
        recording.site_timeline(scope, memory, &stacks, 5)?;
        recording.site_histogram(scope, &stacks)?;
    }
    recording.why_empty(scope);
    recording
        .activity(scope)
        .and(recording.histogram(scope))
        .and(recording.timeline(scope, 5))
        .and(recording.workers(scope))?;
    recording.findings(scope, &Folding::default(), &Default::default())?;
    recording.each_step(scope, |_| Ok(()))
}

#[test]
fn fuzzed_chunks_with_good_checksums_never_panic() {
    let rounds = std::env::var("HEAPLAPSE_FUZZ_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap());
    let (short, indexed) = (split(&with_extras(&sample(6, 12))), split(&with_extras(&sample(7, 400))));
    let index: Vec<_> = (0..indexed.len()).filter(|at| indexed[*at].0 == b'N').collect();
    let (file, mut answered) = (tempfile::NamedTempFile::new().unwrap(), 0);
    for round in 0..rounds {
        let random = &mut Random(round);
        let mut chunks = if round % 16 == 0 { indexed.clone() } else { short.clone() };
        let at = if round % 16 == 0 { index[random.index(&index)] } else { random.index(&chunks) };
        mutate(&mut chunks[at], random);
        std::fs::write(&file, seal(&chunks)).unwrap();
        let _ = (read_summary(file.path()), Reader::open(file.path()).map(Iterator::count));
        if let Ok(mut store) = Store::open(file.path()) {
            let _ = (store.load(&mut |_| {}, &mut |_, _| {}), store.series::<Gauge>(&[0, 5, u64::MAX]));
        }
        let scope = if random.one_in(2) { Scope::default() } else { runs::scope(random, 1_200_000_000) };
        answered += u64::from(
            Recording::open(file.path()).and_then(|recording| ask_everything(&recording, &scope)).is_ok(),
        );
    }
    assert!(
        (rounds / 4..rounds).contains(&answered),
        "both the queries and the checks are reached: {answered}"
    );
}
