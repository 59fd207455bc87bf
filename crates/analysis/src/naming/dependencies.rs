//! Tells standard libraries and dependencies from the user's code, where they are compiled into one module with it.
//!
//! A frame's source file decides. Only where it has none does its name.

use super::installed;
use crate::{Frame, text};

const STANDARD_NAMESPACES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "__cxxabiv1::",
    "__cxa_",
    "__rust_try",
    "absl::container_internal::",
    "boost::container::",
    "boost::unordered::",
    "llvm::SmallVector",
    "QArrayData::",
    "__libc_",
    "__GI_",
    "_IO_",
    "_dl_",
];
/// These are containers, and fold even where other dependencies don't.
const CONTAINER_CRATES: &[&str] = &["hashbrown", "smallvec", "indexmap"];
const STANDARD_FOLDERS: &[&str] = &["/include/c++/", "/rustc/", "/rust/deps/", "/lib/rustlib/src/"];

/// Cargo's, wherever its home is.
const CRATE_FOLDERS: &[&str] = &["registry/src/", "/cargo/registry/", "/git/checkouts/", "/vendor/"];
/// Those of vcpkg, Conan, CMake's FetchContent, CPM, Hunter, xmake, Spack and Bazel.
const PACKAGE_FOLDERS: &[&str] = &[
    "/vcpkg_installed/",
    "/vcpkg/installed/",
    "/vcpkg/buildtrees/",
    "/.conan/",
    "/.conan2/",
    "/_deps/",
    "/.cache/CPM/",
    "/.hunter/",
    "/.xmake/packages/",
    "/opt/spack/",
    "/proc/self/cwd/external/",
];

/// The symbolizer gives a crate from a registry its folder as a file wherever it can. These are for the rest.
const WELL_KNOWN_CRATES: &str = "\
    serde serde_core serde_json serde_yaml tokio tokio_util futures futures_core futures_util futures_executor \
    futures_channel mio hyper hyper_util axum axum_core actix_web actix_http actix_rt tower tonic prost reqwest h2 bytes \
    rustls rayon rayon_core crossbeam crossbeam_channel crossbeam_epoch crossbeam_deque crossbeam_utils parking_lot \
    parking_lot_core dashmap regex regex_automata regex_syntax aho_corasick itertools anyhow clap clap_builder tracing \
    tracing_core tracing_subscriber once_cell lazy_static bincode chrono ndarray bumpalo slab thin_vec tinyvec gimli addr2line \
    mimalloc tikv_jemallocator";
const WELL_KNOWN_NAMESPACES: &[&str] = &[
    "boost::",
    "absl::",
    "folly::",
    "fmt::",
    "spdlog::",
    "nlohmann::",
    "rapidjson::",
    "Eigen::",
    "arma::",
    "tbb::",
    "Kokkos::",
    "thrust::",
    "google::protobuf::",
    "pybind11::",
    "asio::",
    "phmap::",
    "tsl::",
    "ankerl::",
    "robin_hood::",
];

/// `short` is the frame's short name.
pub(crate) fn is_standard(frame: &Frame, short: &str) -> bool {
    if frame.file.is_some_and(|file| STANDARD_FOLDERS.iter().any(|folder| file.contains(folder))) {
        return true;
    }
    let has_only_containers =
        |function| text::rust_crates(function).all(|name| CONTAINER_CRATES.contains(&name));
    rust_function(frame).is_some_and(has_only_containers) || is_in(STANDARD_NAMESPACES, frame, short)
}

pub(crate) fn is_dependency(frame: &Frame, short: &str) -> bool {
    let is_well_known = |name: &str| WELL_KNOWN_CRATES.split_ascii_whitespace().any(|known| known == name);
    match (rust_function(frame), frame.file) {
        // serde's derived code has the line of the user's type, which says nothing about who wanted it.
        (Some(function), _) if function.contains("::_::") => true,
        (_, Some(file)) => is_dependency_file(file),
        (Some(function), None) if text::rust_crates(function).all(is_well_known) => true,
        _ => is_in(WELL_KNOWN_NAMESPACES, frame, short),
    }
}

/// The short name of Rust's `<Type as Trait>::method` starts with the type, which may not be where it is defined.
fn is_in(namespaces: &[&str], frame: &Frame, short: &str) -> bool {
    namespaces.iter().any(|prefix| short.starts_with(prefix))
        && !frame.function.is_some_and(|function| function.starts_with('<'))
}

fn is_dependency_file(file: &str) -> bool {
    // gcc and clang reach headers by way of their own folder, as in /usr/bin/../lib/gcc.
    let is_header = ["/include/", "/lib/gcc/"].iter().any(|folder| file.contains(folder));
    let is_crate = file.ends_with(".rs") || file.starts_with(CRATE_FOLDERS[0]);
    is_header && installed::is_installed(file) && !file.starts_with("/usr/src/")
        || is_crate && CRATE_FOLDERS.iter().any(|folder| file.contains(folder))
        || PACKAGE_FOLDERS.iter().any(|folder| file.contains(folder))
}

/// A Rust function's name is a path, and unlike C++'s it has no parameters.
fn rust_function<'a>(frame: &Frame<'a>) -> Option<&'a str> {
    let function = frame.function?;
    let is_crate = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let is_path = function.starts_with('<') || is_crate(function.split_once("::")?.0);
    let is_rust = match frame.file {
        Some(file) if frame.line.is_some() => file.ends_with(".rs"),
        _ => !has_parameters(function),
    };
    (is_path && is_rust).then_some(function)
}

fn has_parameters(function: &str) -> bool {
    function.trim_end_matches([' ', '&']).trim_end_matches(" const").ends_with(')')
}

/// Outside this frame there is only Rust's runtime, and the `main` that the compiler made to start it.
pub(crate) fn is_base_of_rust(frame: &Frame) -> bool {
    let Some(name) = frame.function.and_then(|name| name.strip_prefix("std::")) else { return false };
    name.contains("::__rust_begin_short_backtrace") || name == "rt::lang_start_internal"
}
