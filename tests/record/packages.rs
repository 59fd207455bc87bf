//! What `scripts/release` built, as a user without root and without the checkout gets it, and on older systems.

use super::{build, counts, folder_with, for_glibc};
use crate::support::{Folder, RECORDING, Report};

const SCRIPT: &str = "\
import heaplapse
kept = [bytes(100_000) for _ in range(50)]
heaplapse.mark('loaded')
";

/// A folder that anyone may write, with the packages in `dist`, a C program and a Python script.
fn users_folder() -> Folder {
    let folder = Folder::new();
    build(&folder, "portable.c", "-ldl");
    folder.write("script.py", SCRIPT);
    folder.sh(r#"cp -r "${HEAPLAPSE_DIST:?is set by .ci/run}" dist; chmod -R a+rwX ."#);
    folder
}

#[track_caller]
fn as_user(folder: &Folder, script: &str) -> String {
    folder.write("as-user.sh", script);
    folder.sh(r#"setpriv --reuid 65534 --regid 65534 --clear-groups env -i HOME="$PWD" PATH=/usr/bin:/bin sh -e as-user.sh"#)
}

#[track_caller]
fn assert_portable_is_exact(folder: &Folder, report: &Report) {
    assert_eq!(counts(report, "in_thread"), [1000, 1000, 0]);
    assert_eq!(counts(report, "in_child"), [2, 0, 6000]);
    assert_eq!(counts(report, "in_main"), [2, 1, 500]);
    let file = report.rows("files").iter().find(|file| file["path"].as_str().unwrap().ends_with("/version"));
    assert_eq!(file.unwrap()["written"], folder.read("version").len());
}

/// `heaplapse` is what runs the command.
#[track_caller]
fn assert_records_both(folder: &Folder, heaplapse: &str, python: &str) -> Report {
    let report = |command| {
        let script =
            format!("{heaplapse} record -o {RECORDING} -- {command}; {heaplapse} report --json {RECORDING}");
        Report::parse(&as_user(folder, &script))
    };
    assert_portable_is_exact(folder, &report("./portable"));
    let of_script = report(&format!("{python} script.py"));
    let text = as_user(folder, &format!("{heaplapse} report {RECORDING} --top 1"));
    assert!(text.lines().any(|row| row.contains("4.77 MiB") && row.ends_with("script.py:2")), "{text}");
    of_script
}

#[test]
#[ignore = "needs the packages, root to be another user, and Python"]
fn the_wheel_installs_the_command_and_the_module() {
    let folder = users_folder();
    as_user(
        &folder,
        "python3 -m venv venv; venv/bin/pip install -q --no-index dist/*-py3-none-*manylinux2014*.whl; venv/bin/python script.py",
    );
    let report = assert_records_both(&folder, "venv/bin/heaplapse", "venv/bin/python");
    assert_eq!(report["marks"][0]["name"], "loaded");

    let signals = "record -q -o signals.lapse -- grep SigIgn /proc/self/status";
    let [direct, by_module] = ["venv/bin/heaplapse", "venv/bin/python -m heaplapse"]
        .map(|it| as_user(&folder, &format!("{it} {signals}")));
    assert_eq!(by_module, direct);
    folder.sh("cd venv/lib/*/site-packages; test -e heaplapse/py.typed; grep -q Zstandard heaplapse-*/licenses/third-party/crates.txt");

    let version = folder.sh("$HEAPLAPSE --version");
    for run in ["uvx --offline --python /usr/bin/python3 --from", "pipx run --spec"] {
        assert_eq!(
            folder.sh(&format!(
                r#"HOME=$PWD "$HEAPLAPSE_INSTALLERS"/{run} "$PWD"/dist/*.whl heaplapse --version"#
            )),
            version
        );
    }
}

#[test]
#[ignore = "needs the packages, root to be another user, and Python"]
fn the_tarball_works_where_it_is_unpacked() {
    let folder = users_folder();
    folder.write(
        "script.py",
        SCRIPT.replace("import heaplapse", "").replace("heaplapse.mark", "print and str"),
    );
    as_user(
        &folder,
        "(cd dist; sha256sum -c *.sha256); mkdir prefix; tar -xf dist/*.tar.gz -C prefix --strip-components 1",
    );
    assert_records_both(&folder, "prefix/bin/heaplapse", "python3");
    assert!(as_user(&folder, "prefix/bin/heaplapse demo").contains("shop.c:"));
    folder.sh("test -s prefix/include/heaplapse.h; grep -q Zstandard prefix/share/doc/heaplapse/third-party/crates.txt");

    let versions = folder.sh("objdump -p prefix/bin/heaplapse prefix/lib/slurm/22.05/heaplapse.so | grep -o 'GLIBC_[0-9.]*' | sort -V");
    assert_eq!(versions.lines().last(), Some("GLIBC_2.17"));
}

#[test]
#[ignore = "needs the packages, and other releases of glibc"]
fn the_same_binary_runs_and_records_on_older_releases_of_glibc() {
    let folder = users_folder();
    folder.sh("tar -xf dist/*.tar.gz --strip-components 1");
    for release in ["2_17", "2_28"] {
        build(&folder, "portable.c", &format!("{} -ldl", for_glibc(release)));
        let libraries = format!("$GLIBC_{release}/lib64");
        let heaplapse = format!("{libraries}/ld-linux-x86-64.so.2 --library-path {libraries} bin/heaplapse");
        let json = folder.sh(&format!(
            "{heaplapse} record -o {RECORDING} -- ./portable; {heaplapse} report --json {RECORDING}"
        ));
        assert_eq!(folder.read("version"), release.replace('_', "."));
        assert_portable_is_exact(&folder, &Report::parse(&json));
    }
}

#[test]
fn a_kernel_without_the_newer_calls_gives_the_same_counts() {
    let folder = folder_with("old-kernel.c");
    build(&folder, "portable.c", "-ldl");
    folder.sh(&format!("./old-kernel $HEAPLAPSE record -o {RECORDING} -- ./portable"));
    let report = folder.report(&[RECORDING]);
    assert_portable_is_exact(&folder, &report);
    assert!(report.total("max_memory_bytes") > 0);
}
