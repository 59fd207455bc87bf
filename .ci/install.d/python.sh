# shellcheck shell=bash
# Each CPython whose frames the recorder can read, and one older. conda-forge's have the interpreter in the
# program, with headers and a libpython beside it. Debian's is stripped, and has a debug build.
apt_install python3 python3-dbg python3-greenlet python3-numpy

export HEAPLAPSE_PYTHONS=${XDG_CACHE_HOME:-$HOME/.cache}/heaplapse-pythons
for version in 3.8 3.9 3.10 3.11 3.12 3.13 3.13t 3.14 3.14t; do
    case $version in
    *t) packages=("python-freethreading=${version%t}") ;;
    3.8) packages=("python=$version") ;;
    *) packages=("python=$version" greenlet) ;;
    esac
    [ -x "$HEAPLAPSE_PYTHONS/$version/bin/python" ] ||
        micromamba create -q -y --no-pyc -p "$HEAPLAPSE_PYTHONS/$version" -c conda-forge "${packages[@]}"
done

if [ ! -x "$HEAPLAPSE_PYTHONS/packages/bin/gunicorn" ]; then
    python3 -m venv "$HEAPLAPSE_PYTHONS/packages"
    "$HEAPLAPSE_PYTHONS/packages/bin/pip" install -q flask gunicorn pandas
fi
