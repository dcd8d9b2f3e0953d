#!/usr/bin/env python3
"""Measures terrarium beside its baselines, and prints a Markdown table.

It exits 1 if a row could not be measured. A missed target is only reported.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fixtures
from harness import Bench, Failed, Figure, remove
from rows import MIB, ROWS


def amount(value: float, unit: str) -> str:
    if unit == "rate":
        return f"{value:,.0f}/s"
    if unit == "count":
        return f"{value:.0f}"
    if unit == "bytes":
        return f"{value / MIB:,.1f} MiB" if value >= MIB else f"{value / 1024:.0f} KiB"
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.1f} ms"


def line(figure: Figure) -> str:
    ratio = figure.ours / figure.baseline

    def target(bound: float | None) -> str:
        if bound is None:
            return ""
        sign, met = (
            ("≥", ratio >= bound) if figure.unit == "rate" else ("≤", ratio <= bound)
        )
        return f"{sign} {bound:g}: {'met' if met else '**missed**'}"

    ours, base = amount(figure.ours, figure.unit), amount(figure.baseline, figure.unit)
    cells = [figure.name, ours, f"{base} ({figure.against})", f"{ratio:.3g}"]
    return f"| {' | '.join([*cells, target(figure.must), target(figure.aim)])} |"


def hardware(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    disk = bench.command(bench.root, "df", "--output=fstype", ".").output().split()[-1]
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release()}, {disk}. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def build() -> Path:
    project = Path(__file__).resolve().parent.parent
    cargo = ["cargo", "build", "--release", "--locked", "--target-dir", "target"]
    subprocess.run(cargo, cwd=project, check=True)
    return project / "target/release/terrarium"


def report(bench: Bench, names: list[str]) -> bool:
    """Says whether every row was measured."""
    print(hardware(bench))
    if bench.scale != 1:
        print(f"\n**The sizes below are scaled by {bench.scale:g}.**")
    if bench.repeat != 1:
        print(f"\nEach comparison has {bench.repeat} times the samples stated.")
    print(
        "\n| Row | terrarium | Baseline | Ratio | Must reach | Aim |\n"
        + "|---" * 6
        + "|"
    )
    whole = True
    for name in names:
        try:
            for figure in ROWS[name](bench):
                print(line(figure), flush=True)
        except (Failed, OSError, subprocess.CalledProcessError) as error:
            whole = False
            print(f"| `{name}` | **not measured** | | | | |", flush=True)
            print(f"{name}: {error}", file=sys.stderr)
    print()
    for name in names:
        print(f"- `{name}`: {' '.join((ROWS[name].__doc__ or '').split())}")
    return whole


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--binary", type=Path, help="measure this, and build nothing")
    option(
        "--keep",
        type=Path,
        metavar="DIR",
        help="keep the fixtures here, and reuse them",
    )
    option("--rows", default=",".join(ROWS), help=f"some of: {', '.join(ROWS)}")
    option("--scale", type=float, default=1, help="shrink the fixtures, as by 0.01")
    option("--repeat", type=int, default=1, help="take this many times the samples")
    option("--prepare", action="store_true", help="only make the projects, in --keep")
    args = parser.parse_args()
    names = args.rows.split(",")
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]}; there are {', '.join(ROWS)}")
    if args.scale <= 0 or args.repeat <= 0:
        parser.error("--scale and --repeat must be above 0")
    if args.prepare and not args.keep:
        parser.error("--prepare needs --keep")
    binary = Path() if args.prepare else (args.binary or build()).resolve()
    top = (args.keep or Path(tempfile.mkdtemp(prefix="terrarium-bench-"))).resolve()
    bench = Bench(binary, top / f"scale-{args.scale:g}", args.scale, args.repeat)
    bench.root.mkdir(parents=True, exist_ok=True)
    try:
        if args.prepare:
            for make in fixtures.ALL:
                make(bench)
            return 0
        return 0 if report(bench, names) else 1
    finally:
        if not args.keep:
            remove(top)


if __name__ == "__main__":
    sys.exit(main())
