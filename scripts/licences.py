#!/usr/bin/env python3
"""Prints the licences of the crates that the binary and the Slurm plugin are built from."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SHIPPED = ["--package", "heaplapse", "--package", "heaplapse-spank"]
LICENCE_FILE = re.compile(
    r"licen[sc]e|copying|copyright|notice|unlicense", re.IGNORECASE
)
RULE = "=" * 100


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(
        command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8"
    ).stdout


def shipped_crates(target: str) -> list[dict[str, Any]]:
    # Unlike the metadata, the tree leaves out what only tests, build scripts and unused features need.
    tree = cargo(
        "tree",
        *SHIPPED,
        "--target",
        target,
        "--edges",
        "normal,no-proc-macro",
        "--prefix",
        "none",
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(
        cargo("metadata", "--format-version", "1", "--filter-platform", target)
    )["packages"]
    return [
        crate
        for crate in crates
        if crate["source"] and (crate["name"], f"v{crate['version']}") in linked
    ]


def licence_texts(crate: dict[str, Any]) -> list[str]:
    """Those in its folders too, where a crate brings a C library."""
    files = sorted(Path(crate["manifest_path"]).parent.rglob("*"))
    licences = [
        file for file in files if file.is_file() and LICENCE_FILE.match(file.name)
    ]
    return [
        file.read_text(encoding="utf-8", errors="replace").strip() for file in licences
    ]


def main(target: str) -> None:
    users: defaultdict[str, list[str]] = defaultdict(list)
    print(
        "heaplapse holds code of these crates, under the licences whose texts follow.\n"
    )
    for crate in shipped_crates(target):
        name = f"{crate['name']} {crate['version']}"
        texts = licence_texts(crate)
        print(
            f"{name}: {crate['license']}"
            + (
                ""
                if texts
                else f"; the crate has no text of it, see {crate['repository']}"
            )
        )
        for text in dict.fromkeys(texts):
            users[text].append(name)
    for text, names in users.items():
        print(f"\n{RULE}\n{', '.join(names)}\n{RULE}\n\n{text}")


if __name__ == "__main__":
    main(sys.argv[1])
