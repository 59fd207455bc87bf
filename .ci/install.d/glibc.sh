# shellcheck shell=bash
# An older and a newer glibc to run test programs on, and MPICH for its launcher.
apt_install mpich

for glibc_release in 2.28 2.39; do
    glibc_prefix="${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-ci/glibc-$glibc_release"
    glibc_root="$glibc_prefix/x86_64-conda-linux-gnu/sysroot"
    if [ ! -e "$glibc_root/lib64/libc.so.6" ]; then
        micromamba create --quiet --yes --prefix "$glibc_prefix" --channel conda-forge "sysroot_linux-64=$glibc_release"
    fi
    export "GLIBC_${glibc_release/./_}=$glibc_root"
done
