//! The rarer ways to start a program, and which file of the recorder's that program loads.

use super::*;

fn folder_to_start_from(flags: &str) -> Folder {
    let folder = folder_with("tree.c");
    build(&folder, "starts.c", &format!("{flags} -ldl"));
    folder
}

#[test]
fn each_way_to_exec_is_followed_through_a_preloaded_wrapper() {
    let folder = folder_with("tree.c");
    build(&folder, "starts.c", "-DWRAPPER -shared -fPIC");
    folder.sh("mv starts wrapper.so");
    build(&folder, "starts.c", "");
    for way in ["execv", "execvp", "execl", "execlp", "execle", "syscall", "syscall-at"] {
        for environment in ["kept", "cleared"] {
            let script =
                format!("exec $RECORD env LD_PRELOAD=./wrapper.so ./starts {way} ./tree {environment}");
            let (run, report) = as_alone(&folder, &script);
            let is_wrapped = way.starts_with("exec") && way != "execle";
            assert_eq!(
                run.success().stdout,
                if is_wrapped { format!("wrapped {way}\n") } else { String::new() }
            );
            assert_eq!(only(processes_ending(&report, "leaf"))["leaked_bytes"], 300, "{script}");
        }
    }
}

#[test]
fn a_program_finds_only_the_functions_that_its_glibc_has() {
    record_unharmed(&folder_to_start_from(""), "./starts asks");
}

#[test]
#[ignore = "needs other releases of glibc"]
fn so_does_one_on_an_older_or_newer_glibc() {
    for (release, found) in [("2_28", "000 000\n"), ("2_39", "111 111\n")] {
        let (run, _) = as_alone(&folder_to_start_from(&for_glibc(release)), "exec $RECORD ./starts asks");
        assert_eq!(run.success().stdout, found);
    }
}

#[test]
#[ignore = "needs other releases of glibc, and gcc's sanitizers"]
fn pidfd_spawn_is_followed() {
    let folder = folder_with("tree.c");
    build(&folder, "unseen.c", "-fsanitize=address");
    // A program that is built for an older glibc asks for no version.
    let newer = for_glibc("2_39");
    for flags in [&newer, newer.rsplit_once(' ').unwrap().1] {
        build(&folder, "starts.c", flags);
        for way in ["pidfd_spawn", "pidfd_spawnp", "looked-up"] {
            let report = record_unharmed(&folder, &format!("./starts {way} ./tree cleared"));
            assert_eq!(counts(&report, "in_leaf"), [1, 0, 300], "{way} {flags}");
            let (run, report) = as_alone(&folder, &format!("exec $RECORD ./starts {way} ./unseen"));
            assert_eq!((run.code, report.warnings("sanitizer").len()), (6, 1), "{way} {flags}");
        }
    }
}

#[test]
fn a_launcher_does_not_see_the_recorder_and_its_children_are_recorded() {
    let folder = folder_with("tree.c");
    folder.write("job", "echo $LD_PRELOAD $HEAPLAPSE_SESSION; ./tree leaf\n");
    folder.sh("cp job aprun");
    for command in ["sh aprun", "sh job -np 4"] {
        let (run, report) = as_alone(&folder, &format!("LD_PRELOAD=libm.so.6 exec $RECORD {command}"));
        assert_eq!(run.success().stdout, "libm.so.6\n");
        assert_eq!(counts(&report, "in_leaf"), [1, 0, 300]);
    }
}

#[test]
fn nor_does_a_static_launcher() {
    let folder = Folder::new();
    build(&folder, "unharmed.c", "-static");
    assert!(folder.record(&["./unharmed", "environment"]).0.stdout.contains("HEAPLAPSE_SESSION="));
    for command in [&["./unharmed", "environment", "-np"][..], &["env", "./unharmed", "environment", "-np"]] {
        let stdout = folder.record(command).0.success().stdout;
        assert!(
            stdout.contains("PATH=")
                && !stdout.contains("HEAPLAPSE_SESSION=")
                && !stdout.contains("LD_PRELOAD=")
        );
    }
}

/// Runs a script as root, with mounts of its own. `$USER_RECORD` records as a user whose home is `/run/home`.
fn in_private_mounts(folder: &Folder, script: &str) -> Finished {
    let before = r#"chmod 777 .; cp "$HEAPLAPSE" heaplapse; rm -f ready go out.lapse
        mount -t tmpfs -o mode=755 none /var/cache; mount -t tmpfs -o mode=755 none /run
        install -d -o 61001 /run/home
        export HOME=/run/home; unset XDG_CACHE_HOME TMPDIR
        USER_RECORD="setpriv --reuid 61001 --regid 61001 --clear-groups ./heaplapse record -q -o out.lapse --"
        await() { until [ -e "$1" ]; do sleep 0.01; done; }
    "#;
    let script = format!("{before}{script}");
    folder.command("unshare", &["--mount", "sh", "-ec", &script]).env("HEAPLAPSE", HEAPLAPSE).run().success()
}

#[test]
#[ignore = "needs root"]
fn the_recorder_lies_only_where_no_other_user_can_write() {
    let folder = folder_with("tree.c");
    for (change, place) in [
        ("", "/run/home/.cache/heaplapse/"),
        ("install -d -o 61001 /run/mine; ln -s /run/mine /run/home/.cache", "/run/mine/heaplapse/"),
        ("chmod g+w /run/home; install -d -o 61001 /run/user/61001", "/run/user/61001/heaplapse/"),
        ("install -d -o 61001 $HOME/.cache; chown 61002 $HOME", "/proc/"),
        ("install -d -o 61001 -m 777 $HOME/.cache", "/proc/"),
        ("chmod 1777 /run", "/proc/"),
        ("export HOME=/ TMPDIR=/tmp", "/proc/"),
    ] {
        let run = in_private_mounts(
            &folder,
            &format!("{change}\n$USER_RECORD sh -c 'echo $LD_PRELOAD; ./tree leaf'"),
        );
        assert!(run.stdout.starts_with(place) && run.stderr.is_empty(), "{change}: {run:?}");
        assert_eq!(counts(&whole_report(&folder), "in_leaf"), [1, 0, 300], "{change}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_recorder_in_memory_gives_way_to_an_inner_one() {
    let folder = folder_with("tree.c");
    let inner = "./heaplapse record -q -o inner.lapse -- sh -c 'echo $LD_PRELOAD; ./tree leaf'";
    let run = in_private_mounts(&folder, &format!("HOME=/ $USER_RECORD {inner}"));
    assert_eq!(run.stdout.matches("/proc/").count(), 1, "{run:?}");
    assert_eq!(counts(&folder.report(&["inner.lapse"]), "in_leaf"), [1, 0, 300]);
}

#[test]
#[ignore = "needs root"]
fn a_recorder_that_is_gone_or_open_to_others_is_left_out_with_a_warning() {
    let folder = folder_to_start_from("");
    let cache = "/run/home/.cache";
    let changes = [
        format!("rm -r {cache}/heaplapse"),
        format!("chmod 777 {cache}"),
        format!("chown 61002 {cache}/heaplapse"),
        format!("chown 61002 {cache}/heaplapse/*.so"),
        format!("mv {cache} /run/moved; ln -s /run/moved {cache}"),
    ];
    let ways = ["execv", "syscall", "system", "popen"];
    let first_in_each_way = ways.iter().map(|way| (&changes[0], way));
    for (change, way) in first_in_each_way.chain(changes[1..].iter().zip(&ways)) {
        let script =
            format!("$USER_RECORD ./starts {way} ./tree waits & await ready; {change}; touch go; wait $!");
        assert_eq!(in_private_mounts(&folder, &script).stderr, "", "{script}");
        let report = whole_report(&folder);
        assert_eq!(
            (counts(&report, "in_leaf"), report.warnings("unreachable").len()),
            ([0; 3], 1),
            "{script}"
        );
    }
}
