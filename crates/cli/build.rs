//! Builds the recorder and the demo's program, which the binary embeds.
//!
//! It calls rustc itself: the recorder needs `panic = "abort"` and full optimisation whatever the
//! profile, has no registry dependencies, and a nested cargo would wait for this one's locks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn compile(crates: &Path, name: &str, out: &Path, flags: &[&str]) {
    let source = crates.join(name).join("src");
    println!("cargo::rerun-if-changed={}", source.display());
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(source.join("lib.rs")).arg("--out-dir").arg(out).arg("-L").arg(out);
    rustc.args([
        "--crate-name",
        &format!("heaplapse_{name}"),
        "--edition=2024",
        "--target",
        &variable("TARGET"),
    ]);
    // Walks, exceptions and cancellation all unwind through the hooks.
    rustc.args(["-Copt-level=3", "-Cpanic=abort", "-Cforce-unwind-tables=yes", "-Ccodegen-units=1"]);
    rustc.arg(format!("--remap-path-prefix={}=", crates.display())).args(flags);
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot build heaplapse-{name}");
}

fn c_compiler() -> Command {
    Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".into()))
}

/// A program of its own has source lines whatever the profile. Unoptimised, it keeps every call.
fn build_shop(crates: &Path, out: &Path) {
    let folder = crates.join("cli/src/demo").canonicalize().expect("the demo's folder");
    println!("cargo::rerun-if-changed={}", folder.join("shop.c").display());
    let (shop, mut compiler) = (out.join("shop"), c_compiler());
    compiler.current_dir(&folder).env("PWD", &folder);
    compiler.args(["-std=gnu11", "-g", "-O0", "-pthread", "shop.c", "-o"]).arg(&shop);
    // Zig's compiler turns this on where it does not optimise.
    compiler.arg("-fno-sanitize=undefined");
    compiler.arg(format!("-ffile-prefix-map={}=.", folder.display()));
    assert!(compiler.status().expect("cannot run the C compiler").success(), "cannot build the demo");
    println!("cargo::rustc-env=SHOP_PATH={}", shop.display());
}

fn main() {
    let crates = PathBuf::from(variable("CARGO_MANIFEST_DIR")).parent().expect("a workspace").to_owned();
    let out = PathBuf::from(variable("OUT_DIR"));
    build_shop(&crates, &out);
    compile(&crates, "shm", &out, &["--crate-type=rlib"]);
    compile(&crates, "inspect", &out, &["--crate-type=rlib"]);
    let flags =
        ["--crate-type=staticlib", "-Clto=fat", "--extern=heaplapse_shm", "--extern=heaplapse_inspect"];
    compile(&crates, "recorder", &out, &flags);

    // rustc would link with a version script of its own, which can't give a symbol a version.
    let library = out.join("libheaplapse_recorder.so");
    // For a build whose own linker lacks the flags below.
    println!("cargo::rerun-if-env-changed=HEAPLAPSE_RECORDER_LINKER");
    let mut linker = env::var_os("HEAPLAPSE_RECORDER_LINKER").map_or_else(c_compiler, Command::new);
    // Asking for one hook pulls in the one object that holds them all.
    linker.arg("-Wl,--undefined=malloc");
    linker
        .arg(out.join("libheaplapse_recorder.a"))
        .arg("-o")
        .arg(&library)
        .args(["-shared", "-nostartfiles"]);
    linker.args(["-Xlinker", "--version-script", "-Xlinker"]).arg(crates.join("recorder/src/versions.map"));
    // The recorder's own calls must not go through the loader, nor to the program's functions.
    linker.arg(
        "-Wl,-z,now,-z,defs,-z,relro,-z,noexecstack,-Bsymbolic,--hash-style=gnu,--gc-sections,--strip-debug",
    );
    // The Python module asks the loader for it by this name, which no file can have.
    linker.arg("-Wl,-soname,/dev/null/heaplapse-recorder");
    // It may relocate itself before the loader does, and packed relocations cannot be applied twice.
    linker.arg("-Wl,-z,nopack-relative-relocs");
    assert!(linker.status().expect("cannot run the C compiler").success(), "cannot link the recorder");

    let mut hasher = DefaultHasher::new();
    fs::read(&library).expect("the recorder is linked").hash(&mut hasher);
    println!("cargo::rustc-env=RECORDER_PATH={}", library.display());
    println!("cargo::rustc-env=RECORDER_HASH={:016x}", hasher.finish());
}
