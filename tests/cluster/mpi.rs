//! Open MPI and MPICH.

use super::namespace::Namespace;
use crate::support::{is_function, number};

#[test]
#[ignore = "needs Open MPI, and root for a network namespace"]
fn the_report_names_the_rank_that_leaks_and_its_site() {
    let place = Namespace::new();
    let folder = &place.folder;
    folder.write("ranks.c", include_str!("ranks.c"));
    folder.sh("mpicc -g -O1 -o ranks ranks.c");
    place
        .run("mpirun --allow-run-as-root --oversubscribe -n 4 heaplapse record -o runs/ -- ./ranks")
        .success();
    assert_eq!(folder.sh("ls runs"), [0, 1, 2, 3].map(|rank| format!("ranks-rank{rank}.lapse\n")).concat());

    folder.heaplapse(&["merge", "runs", "-o", "job.lapse"]).success();
    let report = folder.report(&["job.lapse"]);
    let leaking: Vec<_> = report.rows("workers").iter().filter(|worker| !worker["site"].is_null()).collect();
    assert_eq!((leaking.len(), leaking[0]["name"].as_str()), (1, Some("rank 2")));
    let site = &report["sites"][number(leaking[0], "site") as usize];
    assert!(site["stack"].as_array().unwrap().iter().any(|frame| is_function(frame, "exchange_halo")));
    assert_eq!((number(site, "allocations"), number(site, "leaked_bytes")), (400, 10_000_000));

    let stats = folder.heaplapse(&["stats", "--json", "runs"]).success().stdout;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&stats).unwrap()["groups"][0]["runs"], 1);
    assert!(report["labels"]["mpi_job"].is_string() && report["labels"]["tasks"] == "4");

    let text = folder.heaplapse(&["report", "job.lapse"]).success().stdout;
    assert!(text.contains("rank 2 stands out") && text.contains("differs most: exchange_halo"), "{text}");
}

#[test]
#[ignore = "needs Open MPI, and root for a network namespace"]
fn open_mpi_hears_of_memory_that_is_given_back() {
    let place = Namespace::new();
    place.folder.write("releases.c", include_str!("releases.c"));
    place.folder.sh("mpicc -g -O1 -fno-builtin -o releases releases.c -lopen-pal");
    let run =
        |record: &str| place.run(&format!("mpirun --allow-run-as-root -n 1 {record} ./releases")).success();
    let alone = run("").stdout;
    assert!(alone.trim().parse::<u32>().unwrap() >= 30, "{alone}");
    assert_eq!(run("heaplapse record -q -o run.lapse --").stdout, alone);
    let report = place.folder.report(&["run.lapse"]);
    assert_eq!(["allocations", "frees"].map(|key| report.site("give_back", key)), [20, 20]);
}

/// Stands in for ssh. The other host has none of our variables, and not the recorder's file.
const REMOTE_SHELL: &str = r#"#!/bin/sh
while [ "$1" != remote ]; do shift; done; shift
exec unshare --mount sh -c 'mount -t tmpfs none /var/cache; exec env -i PATH="$PATH" PLACE=remote sh -c "$0"' "$*"
"#;

#[test]
#[ignore = "needs MPICH, Open MPI, and root for namespaces"]
fn the_preload_stays_on_this_host() {
    let place = Namespace::new();
    place.folder.write("bin/ssh", REMOTE_SHELL);
    place.folder.write(
        "rank",
        "#!/bin/sh\necho ${PLACE:-local} ${LD_PRELOAD:+preload} ${HEAPLAPSE_SESSION:+session}\n",
    );
    place.folder.sh("chmod +x bin/ssh rank");
    for launcher in [
        "mpiexec.hydra -launcher ssh -launcher-exec bin/ssh -localhost localhost -hosts localhost,remote",
        "mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent $PWD/bin/ssh --mca oob_tcp_if_include lo \
         --leave-session-attached --host localhost,remote -x LD_PRELOAD -x HEAPLAPSE_SESSION",
    ] {
        let run = place.run(&format!("heaplapse record -q -o run.lapse -- {launcher} -n 2 ./rank | sort"));
        assert_eq!(run.stdout, "local preload session\nremote\n", "{run:?}");
        assert!(!run.stderr.contains("ld.so"), "{run:?}");
        let report = place.folder.report(&["run.lapse"]);
        let is_rank = |process: &&serde_json::Value| process["command"][1] == "./rank";
        assert_eq!(report.rows("processes").iter().filter(is_rank).count(), 1);
    }
}
