# shellcheck shell=bash
# Allocators to link statically. Debian has no such mimalloc, so both of its lines are built from a crate's sources.
apt_install libjemalloc-dev libgoogle-perftools-dev

export MIMALLOC_OBJECTS="${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-ci/mimalloc-0.1.49"
if [ ! -e "$MIMALLOC_OBJECTS/v3.o" ]; then
    mkdir -p "$MIMALLOC_OBJECTS/src"
    (
        cd "$MIMALLOC_OBJECTS" || exit
        touch src/lib.rs
        printf '[package]\nname = "sources"\nedition = "2021"\n[workspace]\n[dependencies]\nlibmimalloc-sys = "=0.1.49"\n' >Cargo.toml
        cargo vendor --quiet >/dev/null
        for line in v2 v3; do
            sources=vendor/libmimalloc-sys/c_src/mimalloc/$line
            cc -O2 -fPIC -fvisibility=hidden -ftls-model=initial-exec -fno-builtin-malloc -DNDEBUG -DMI_MALLOC_OVERRIDE \
                -I"$sources/include" -c "$sources/src/static.c" -o $line.o
        done
    )
fi

# Both libraries bring an allocator.
export HEAPLAPSE_ARROW="${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-ci/arrow"
if ! "$HEAPLAPSE_ARROW/bin/pip" show -q pyarrow polars 2>/dev/null; then
    /usr/bin/python3 -m venv "$HEAPLAPSE_ARROW"
    "$HEAPLAPSE_ARROW/bin/pip" install -q --no-compile pyarrow polars
fi
