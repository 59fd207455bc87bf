"""Real programs with one line added that leaks while PLANTED is set. It tallies its blocks on stderr."""

import subprocess
from pathlib import Path
from typing import NamedTuple

TALLY = b"\x01"

C_LINE = '{ void *volatile lost; if (getenv("PLANTED")) lost = malloc(SIZE), fputc(1, stderr); }'
CXX_LINE = (
    'if (getenv("PLANTED")) { new std::vector<char>(SIZE - sizeof(std::vector<char>)); fputc(1, stderr); }'
)
RUST_LINE = (
    'if std::env::var_os("PLANTED").is_some() '
    '{ std::hint::black_box("x".repeat(SIZE).leak()); eprint!("\\x01"); }'
)
# A bytes object has 33 bytes of its own, and takes 8 in the list.
PYTHON_LINE = (
    'if "PLANTED" in __import__("os").environ: '
    'globals().setdefault("kept", []).append(bytes(SIZE - 41)); __import__("os").write(2, b"\\x01")'
)

# Takes the system's sources of packages, without changing them.
DEBIAN_SOURCE = """
mkdir -p apt/lists/partial apt/parts
sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources > apt/parts/debian.sources
apt="apt-get -qq -o Dir::Etc::SourceParts=$PWD/apt/parts -o Dir::State::Lists=$PWD/apt/lists -o Dir::Cache=$PWD/apt"
$apt update; $apt source NAME; rm -r apt; mv NAME-*/ source
"""
CRATE_SOURCE = """
mkdir -p fetch/src; touch fetch/src/lib.rs
printf '[package]\\nname = "fetch"\\n[workspace]\\n[dependencies]\\nNAME = "=VERSION"\\n' > fetch/Cargo.toml
(cd fetch; cargo vendor -q); mv fetch/vendor/NAME source; sed -i '/^.dev-dependencies/,/^$/d' source/Cargo.toml
"""


class Plant(NamedTuple):
    held_out: bool  # first run only once the thresholds were fixed
    fetch: str  # a shell script that makes the folder `source`
    file: str
    before: str  # the new line goes before the first that has this
    line: str
    size: int  # bytes lost each time that the line runs
    build: str
    script: str  # as in healthy.py

    def prepare(self, folder: Path) -> str:
        """Fetches, plants and builds, unless that is done. Returns the planted line's place."""
        folder.mkdir(exist_ok=True)
        path, planted = folder / "source" / self.file, self.line.replace("SIZE", str(self.size))
        if not path.exists():
            subprocess.run(["bash", "-ec", self.fetch], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        lines = path.read_text(encoding="latin-1").split("\n")
        at = next(at for at, line in enumerate(lines) if planted in line or self.before in line)
        if planted not in lines[at]:
            lines.insert(at, lines[at].removesuffix(lines[at].lstrip()) + planted)
            path.write_text("\n".join(lines), encoding="latin-1")
        if not (folder / "built").exists():
            subprocess.run(["bash", "-ec", self.build], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            (folder / "built").touch()
        return f"{path.name}:{at + 1}"


def debian(name: str) -> str:
    return DEBIAN_SOURCE.replace("NAME", name)


def pypi(requirement: str) -> str:
    return f"pip install -q --no-compile --target source {requirement}"


PLANTED = {
    "lua": Plant(
        False, debian("lua5.4"), "src/lstrlib.c", "const char *strfrmt = luaL_checklstring", C_LINE, 48,
        "touch lua5.4-deb-multiarch.h; cc -O1 -g -I. -DDEB_HOST_MULTIARCH= -o lua $(ls source/src/*.c | grep -v luac.c) -lm",
        """record ./lua -e 'for n = 1, 4000 do
            local row = {}; for at = 1, 1500 do row[at] = {at} end; string.format("%d", #row) end'""",
    ),
    "waitress": Plant(
        False, pypi("waitress==3.0.2"), "waitress/task.py", "self.execute()", PYTHON_LINE, 600, "",
        """export PYTHONPATH=source
        serve 'load http 8000 1500' /usr/bin/python3 -m waitress --port 8000 wsgiref.simple_server:demo_app""",
    ),
    "dnsmasq": Plant(
        True, debian("dnsmasq"), "src/rfc1035.c", "int count = 255; /* catch loops */", C_LINE, 100,
        "make -C source CFLAGS=-g COPTS='-DNO_DHCP -DNO_TFTP'",
        "serve 'load dns 8000 3000' source/src/dnsmasq -d -C /dev/null -R -h -p 8000 --address=/test/127.0.0.1",
    ),
    "astyle": Plant(
        True, debian("astyle"), "src/ASFormatter.cpp", "isInVirginLine = isVirgin;", CXX_LINE, 64,
        "c++ -g -include cstdio -o astyle source/src/*.cpp",
        "rm -rf in; mkdir in; cp /usr/include/c++/*/bits/stl_*.h in; record ./astyle -n in/*",
    ),
    "pulldown-cmark": Plant(
        True, CRATE_SOURCE.replace("NAME", "pulldown-cmark").replace("VERSION", "0.9.6"),
        "src/html.rs", 'self.write("</blockquote>', RUST_LINE, 200,
        "cd source; echo '[workspace]' >> Cargo.toml; rm -f Cargo.lock; cargo build -q --bin pulldown-cmark",
        """for n in $(seq 9000); do printf '> quote\\n\\n'; printf 'Some *text* with a [link](a) and `code`.\\n\\n%.0s' {1..12}; done > in.md
        record source/target/debug/pulldown-cmark < in.md""",
    ),
    "pygments": Plant(
        True, pypi("pygments==2.18.0"), "pygments/formatters/html.py", "parts = self._translate_parts(value)",
        PYTHON_LINE, 150, "",
        """export PYTHONPATH=source; cat /usr/lib/python3*/{typing,argparse,inspect}.py > in.py
        record /usr/bin/python3 -m pygments -f html in.py""",
    ),
}  # fmt: skip
