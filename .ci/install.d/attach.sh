# shellcheck shell=bash
# A program of another C library, and a service on tokio, to attach to.
apt_install musl-tools

export HEAPLAPSE_TOKIO=${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-ci/tokio/debug/service
cargo build -q --manifest-path tests/attach/programs/service/Cargo.toml --target-dir "${HEAPLAPSE_TOKIO%/debug/*}"
