# shellcheck shell=bash
# What the packages are checked with: the oldest glibc that they are for, other installers, and actionlint.
packages_tools=${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-ci/packages
[ -x "$packages_tools/bin/actionlint" ] ||
    micromamba create -q -y -p "$packages_tools" -c conda-forge actionlint sysroot_linux-64=2.17
export GLIBC_2_17=$packages_tools/x86_64-conda-linux-gnu/sysroot

if [ ! -x "$packages_tools/installers/bin/uvx" ]; then
    /usr/bin/python3 -m venv "$packages_tools/installers"
    "$packages_tools/installers/bin/pip" install -q pipx uv
fi
export HEAPLAPSE_INSTALLERS=$packages_tools/installers/bin
