"""Prints the licences of the crates that the binary is built from. The one argument is the Rust target."""

import json
import subprocess
import sys
from pathlib import Path

LICENCE_NAMES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], encoding="utf-8")


def licence_files(crate: Path) -> list[Path]:
    # A crate may keep further licences beside the code that it has taken from elsewhere.
    return sorted(
        path
        for path in crate.rglob("*")
        if path.is_file()
        and path.name.upper().startswith(LICENCE_NAMES)
        and path.suffix != ".rs"
    )


def main(target: str) -> None:
    tree = cargo(
        "tree",
        "--package=terrarium",
        f"--target={target}",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    )
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(
        cargo("metadata", "--format-version=1", f"--filter-platform={target}")
    )

    print("terrarium is built from these crates. Their licence texts follow.\n")
    crates_by_text: dict[str, list[str]] = {}
    for package in sorted(metadata["packages"], key=lambda package: package["name"]):
        is_ours = package["source"] is None
        if is_ours or (package["name"], "v" + package["version"]) not in linked:
            continue
        crate = f"{package['name']} {package['version']}"
        files = licence_files(Path(package["manifest_path"]).parent)
        remark = "" if files else " (the crate holds no licence text)"
        print(f"{crate}: {package['license'] or 'see its text'}{remark}")
        for file in files:
            text = file.read_text(encoding="utf-8", errors="replace").strip()
            crates_by_text.setdefault(text, []).append(crate)

    for text, crates in crates_by_text.items():
        print("", "=" * 80, *dict.fromkeys(crates), "=" * 80, "", text, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
