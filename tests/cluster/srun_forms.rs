//! Each form of srun runs with `--heaplapse` as it does alone, and is recorded or says why not.

use super::slurm::{Cluster, SLURM_VERSION};
use crate::support::Finished;

/// `0xYYMM00`, as plugins state it.
fn release() -> u32 {
    let mut numbers = SLURM_VERSION.split([' ', '.']).flat_map(str::parse::<u32>);
    numbers.next().unwrap() << 16 | numbers.next().unwrap() << 8
}

/// Whether Slurm has `spank_prepend_task_argv`.
fn can_prepend() -> bool {
    release() >= 0x17_0b_00
}

/// `command` has `srun` in it once, and its tasks allocate this many blocks each.
#[track_caller]
fn assert_recorded(cluster: &Cluster, command: &str, blocks: &[u64]) -> Finished {
    let run = cluster.run(&command.replace("srun", "srun --heaplapse=runs")).success();
    assert!(!run.stderr.contains("without profiling"), "{command}: {run:?}");
    let mut recorded: Vec<u64> =
        cluster.reports("runs").iter().map(|it| it.site("grab", "allocations")).collect();
    recorded.sort();
    assert_eq!(recorded, blocks, "{command}");
    cluster.folder().sh("rm -r runs");
    run
}

/// `command` prints `ran`.
#[track_caller]
fn assert_refused(cluster: &Cluster, command: &str, cause: &str) {
    let run = cluster.run(&command.replace("srun", "srun --heaplapse=runs")).success();
    assert!(run.stdout == "ran\n" && run.stderr.contains(cause), "{command}: {run:?}");
    assert!(!cluster.folder().path("runs").exists());
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_broadcast_program_is_recorded() {
    let cluster = Cluster::start();
    cluster.folder().sh("mkdir -m 1777 copies");
    for flag in [
        "--bcast",
        "--bcast=$PWD/copies/",
        "--bcast=$PWD/copies/named",
        "--bcast=relative",
        "--bcast --send-libs",
    ] {
        assert_recorded(&cluster, &format!("srun -n 2 {flag} ./task"), &[1, 2]);
    }
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn any_environment_and_a_terminal_will_do() {
    let cluster = Cluster::start();
    cluster.script("prolog", "echo export PATH=$PWD/elsewhere");
    cluster.folder().sh("mkdir elsewhere; cp task elsewhere/found");
    for rest in [
        "--export=NONE ./task",
        "--export=HOME,A=b task",
        "--chdir=elsewhere ./found",
        "--task-prolog=$PWD/prolog found",
        "--task-epilog=/bin/true --label --unbuffered ./task",
    ] {
        assert_recorded(&cluster, &format!("srun {rest}"), &[1]);
    }
    cluster.script("ask", "[ -t 0 ] && exec 3</dev/tty && ./task && echo has a terminal");
    let run = assert_recorded(&cluster, "script -qec 'srun --pty ./ask' /dev/null", &[1]);
    assert!(run.stdout.contains("has a terminal"), "{run:?}");
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn multi_prog_is_recorded_where_slurm_lets_it_be() {
    let cluster = Cluster::start();
    cluster.folder().write("programs", "0 echo ran\n1 ./task\n");
    for flag in ["--multi-prog", "--multi"] {
        let command = format!("srun -n 2 {flag} programs");
        if can_prepend() {
            assert_eq!(assert_recorded(&cluster, &command, &[0, 2]).stdout, "ran\n");
        } else {
            assert_refused(&cluster, &command, "--multi-prog tasks are not profiled");
        }
    }
    let run = assert_recorded(&cluster, "srun echo --multi-prog", &[0]);
    assert!(!run.stderr.contains("not profiled"), "{run:?}");
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn each_part_of_a_heterogeneous_job_is_recorded() {
    let cluster = Cluster::start_after("nodes='first second'");
    let parts = "-w first -n 1 ./task : -w second -n 2 ./task";
    assert_recorded(&cluster, &format!("srun {parts}"), &[1, 2, 3]);
    assert_recorded(&cluster, &format!("srun {}", parts.replace("./task", "--bcast ./task")), &[1, 2, 3]);
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn an_oci_container_runs_without_profiling() {
    let cluster = Cluster::start_after(
        "printf 'RunTime%s=/bin/true\\n' Query Kill Delete >oci.conf
        echo \"RunTimeRun=\\\"/usr/bin/python3 $PWD/runtime.py %b/config.json\\\"\" >>oci.conf",
    );
    // Like a real runtime, it finds nothing of the node's in the container.
    let runtime = "import json, os, sys
words = json.load(open(sys.argv[1]))['process']['args']
assert 'heaplapse' not in words[0]
os.execv('/bin/echo', ['echo', 'ran'])";
    cluster.folder().write("runtime.py", runtime);
    cluster.folder().sh("mkdir -p bundle/rootfs");
    let config = r#"{"root": {"path": "rootfs"}, "process": {"args": [], "env": []}, "mounts": []}"#;
    cluster.folder().write("bundle/config.json", config);
    for flags in ["", "--export=NONE"] {
        assert_refused(&cluster, &format!("srun --container=$PWD/bundle {flags} /bin/true"), "--container");
        let run = cluster
            .run(&format!(
                "sbatch --wait --heaplapse --container=$PWD/bundle {flags} -o log --wrap true; cat log"
            ))
            .success();
        assert!(
            run.stdout.contains("without profiling: --container") && run.stdout.contains("\nran\n"),
            "{run:?}"
        );
    }
}

/// Puts other_plugin.c before or after ours.
fn add_other_plugin(cluster: &Cluster, goes_first: bool) {
    cluster.folder().write("other.c", include_str!("other_plugin.c"));
    cluster
        .folder()
        .sh(&format!("cc -shared -fPIC -DSLURM_VERSION_NUMBER={} -o bin/other.so other.c", release()));
    cluster.configure("");
    let place = if goes_first { "i" } else { "a" };
    cluster.folder().sh(&format!("sed -i \"1{place} required $PWD/bin/other.so\" plugstack.conf"));
}

#[test]
#[ignore = "needs Slurm, and root for a network namespace"]
fn a_container_that_a_plugin_enters_is_recorded_if_it_has_what_that_takes() {
    let cluster = Cluster::start();
    cluster.folder().sh("mkdir image");
    let image_with = |mounts: &str| {
        let script = format!(
            r#"PATH=/usr/bin:/bin; mount -t tmpfs none $1; mkdir -p $1/tmp $1$PWD
            for path in /usr /bin /lib /lib64 /proc /dev {mounts}; do mkdir -p $1$path; mount --rbind $path $1$path; done"#
        );
        cluster.folder().write("mount-image", script);
    };
    let srun = "srun --container-image=$PWD/image";
    image_with("");
    add_other_plugin(&cluster, false);
    assert_refused(&cluster, &format!("{srun} echo ran"), "must follow Pyxis");
    assert_recorded(&cluster, "srun ./task", &[1]);

    add_other_plugin(&cluster, true);
    assert_refused(&cluster, &format!("{srun} echo ran"), "cannot run");
    image_with("$PWD/bin");
    assert_refused(&cluster, &format!("{srun} echo ran"), "is not mounted in its container");
    image_with("$PWD");
    assert_recorded(&cluster, &format!("{srun} ./task"), &[1]);

    if can_prepend() {
        for goes_first in [true, false] {
            add_other_plugin(&cluster, goes_first);
            let run = assert_recorded(&cluster, "srun --wrap-task sh -c './task; echo $WRAPPED'", &[1]);
            assert_eq!(run.stdout, "yes\n");
        }
    }
}
