//! The release tarball holds what a user needs, and its binary works on its own.

use crate::support::{Folder, HEAPLAPSE, RECORDING, Run, project_path};

#[test]
fn the_tarball_unpacks_into_a_prefix() {
    let folder = Folder::new();
    folder.write("plugin.so", "plugin");
    let flags = ["--binary", HEAPLAPSE, "--plugin", "plugin.so", "--output", "dist"];
    folder.command(project_path("scripts/release"), &flags).run().success();
    folder.sh("(cd dist; sha256sum -c *.sha256); mkdir 'a prefix'; tar -xf dist/*.gz -C 'a prefix' --strip-components 1");
    for file in [
        "lib/slurm/heaplapse.so",
        "lib/slurm/22.05/heaplapse.so",
        "include/heaplapse.h",
        "share/man/man1/heaplapse.1",
        "share/bash-completion/completions/heaplapse",
        "share/doc/heaplapse/LICENSE-MIT",
    ] {
        assert!(!folder.read(&format!("a prefix/{file}")).is_empty(), "{file}");
    }
    folder.sh(&format!("'a prefix/bin/heaplapse' record -o {RECORDING} -- ls"));
    assert!(folder.report(&[RECORDING]).total("allocations") > 0);
}
