//! Other users' processes, containers and sandboxes.

use super::refusals::assert_refused;
use super::*;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn open_folder() -> Folder {
    let folder = Folder::new();
    build(&folder, "alone.c", "");
    folder.sh("chmod -R a+rwX .");
    folder
}

#[track_caller]
fn assert_recorded_with_names(program: &Alone, pid: u32) {
    for _ in 0..2 {
        let report = record_during(&program.folder, pid, &[], || await_site(&program.folder, "leak_slowly"));
        assert_eq!(report.site("leak_slowly", "leaked_bytes"), 50 * report.total("allocations"));
        assert_eq!(
            report.frames("leak_slowly")[0]["file"].as_str().map(|file| file.ends_with("alone.c")),
            Some(true)
        );
        assert_eq!(report.rows("processes")[0]["pid"], pid);
    }
}

/// It has a root of its own with only its libraries, no /proc, and a filter that kills for two calls that the
/// recorder would make.
#[test]
#[ignore = "needs root"]
fn a_container_with_all_its_namespaces_and_a_filter() {
    for user in ["", "--user --map-root-user"] {
        let folder = open_folder();
        folder.sh("mkdir -p root/app; cp -L --parents $(ldd alone | grep -o '/[^ ]*') root; mv alone root/app; rm alone.c");
        folder.sh("chmod -R a+rwX root");
        let (before, inside) = if user.is_empty() { ("", "--userspec 65534:65534") } else { (AS_NOBODY, "") };
        let start = format!(
            "exec {before} unshare {user} --mount --net --pid --kill-child chroot {inside} root /app/alone contained"
        );
        let program = Alone::run(folder, &["sh", "-c", &start]);
        let pid = children_of(program.pid())[0];
        let descriptors = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let before = descriptors();
        assert_recorded_with_names(&program, pid);
        assert_eq!(descriptors(), before);
        program.folder.write("root/end", "");
        program.end();
    }
}

#[test]
#[ignore = "needs root"]
fn a_filter_that_forbids_a_needed_call() {
    let program = Alone::start("socketless");
    assert_refused(&program, program.pid(), "its seccomp filter forbids socket");
    program.end();
}

#[test]
#[ignore = "needs root"]
fn a_user_attaches_to_their_own_process_and_to_no_other() {
    let folder = open_folder();
    folder.sh(r#"cp "$HEAPLAPSE" heaplapse"#);
    let as_nobody = |folder: &Folder, pid: u32| {
        let record = format!("{AS_NOBODY} ./heaplapse record -o nobody.lapse --duration 300ms --pid {pid}");
        folder.command("sh", &["-c", &record]).run()
    };
    let roots = Alone::start("waiting");
    as_nobody(&folder, roots.pid()).fails_with(125, "CAP_SYS_PTRACE");
    roots.end();

    let contained = Alone::run(open_folder(), &["sh", "-c", &format!("exec {AS_NOBODY} ./alone contained")]);
    as_nobody(&folder, contained.pid()).fails_with(125, "seccomp filter, which cannot be read");
    assert!(!maps_of(contained.pid()).contains("heaplapse") && !folder.path("nobody.lapse").exists());
    contained.end();

    let own = Alone::run(folder, &["sh", "-c", &format!("exec {AS_NOBODY} ./alone")]);
    as_nobody(&own.folder, own.pid()).success();
    assert!(own.folder.report(&["nobody.lapse"]).site("leak_slowly", "allocations") > 0);
    assert_recorded_with_names(&own, own.pid());
    own.end();
}

#[test]
#[ignore = "needs root"]
fn a_program_that_locks_its_memory_does_not_lock_the_recorders() {
    let program = Alone::start("locked");
    let locked_kib = || {
        let locked =
            program.folder.sh(&format!("awk '/VmLck/ {{ print $2 }}' /proc/{}/status", program.pid()));
        locked.trim().parse::<u64>().unwrap()
    };
    let before = locked_kib();
    record_during(&program.folder, program.pid(), &[], || {
        await_site(&program.folder, "leak_slowly");
        // Its own heap grows a little.
        assert!(locked_kib() < before + 300, "{before} KiB, and then {}", locked_kib());
    });
    program.end();
}
