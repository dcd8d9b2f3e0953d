"""What a user feels: an edit and its proof, beside the same without terrarium."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import projects
from harness import TIERS, Bench, Command, Figure, remove, require
from projects import Project

STEPS = 30


def with_toolchains(command: Command) -> Command:
    """The user's own toolchains, and the download cache of their cargo."""
    usual = {"CARGO_HOME": ".cargo", "RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"}
    homes = {
        name: os.environ.get(name, str(Path.home() / at)) for name, at in usual.items()
    }
    return replace(command, env=command.env | homes | {"PATH": os.environ["PATH"]})


def task_runs(bench: Bench, folder: Path, front: dict[str, str]) -> list[Command]:
    """A run of a task with this front matter in each tier."""
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in front.items())
    (folder / "task.md").write_text(f"---\n{lines}---\n# Edit\n")
    stores = [bench.empty_store(f"{folder.name}-{tier}") for tier in TIERS]
    return [
        with_toolchains(bench.run(folder, store, "task.md", tier=tier, changes=1))
        for tier, store in zip(TIERS, stores, strict=True)
    ]


def compare(
    bench: Bench,
    name: str,
    runs: list[Command],
    outside: Command,
    bounds: tuple[float, float],
) -> Iterator[Figure]:
    *inside, base = bench.medians(5, *runs, with_toolchains(outside))
    for tier, ours in zip(TIERS, inside, strict=True):
        yield Figure(f"{name}, {tier}", ours, base, "outside", *bounds)


def edit_and_prove(
    bench: Bench, name: str, project: Project, setup: str | None = None
) -> Iterator[Figure]:
    # Each edit is new, so that no compiler has seen it.
    edit = f'echo "{project.comment} $(date +%N)" >> {project.source}'
    front = {"run": edit, "proof": project.proof} | ({"setup": setup} if setup else {})
    folder = project.checkout(bench, "set-up" if setup else "inside")
    if setup:
        remove(folder / "node_modules")
    outside = project.checkout(bench, "outside")
    plain = bench.command(outside, "sh", "-c", f"{edit}; {project.proof}")
    bounds = (1.3, 1.1) if setup else (1.2, 1.05)
    return compare(bench, name, task_runs(bench, folder, front), plain, bounds)


def go(bench: Bench) -> Iterator[Figure]:
    """An edit and `go test` of four packages that import `net/http`, whose tests take a
    second, against the same in another checkout. Medians of 5, once warm."""
    return edit_and_prove(bench, "Go", projects.GO)


def rust(bench: Bench) -> Iterator[Figure]:
    """As `go`, with `cargo test` of a chain of four crates that use serde and regex. The
    third is edited, and the checkout has been built."""
    return edit_and_prove(bench, "Rust", projects.RUST)


def python(bench: Bench) -> Iterator[Figure]:
    """As `go`, with 100 tests under pytest, from a `.venv` in the project."""
    return edit_and_prove(bench, "pytest", projects.PYTHON)


def node(bench: Bench) -> Iterator[Figure]:
    """As `go`, with `node --test` for 3 s beside a `node_modules` of 30,000 files."""
    return edit_and_prove(bench, "`node_modules`", projects.NODE)


def setup(bench: Bench) -> Iterator[Figure]:
    """As `node`, but the checkout has no `node_modules`, and the task's `setup` is
    `npm ci`. Outside, it is installed already."""
    return edit_and_prove(
        bench, "Unchanged `setup`", projects.NODE, "npm ci --no-audit"
    )


def progress(bench: Bench) -> Iterator[Figure]:
    """A run with `expect: progress` and a stored baseline, which mends the last of 100
    tests under pytest, against one run of those tests for 10 s. Medians of 5."""
    suite = projects.LONG_SUITE
    mend = "sed -i 's/ + (n == 99)//' calc.py"
    front = {"run": mend, "proof": suite.proof, "expect": "progress"}
    runs = task_runs(bench, suite.checkout(bench, "inside"), front)
    outside = bench.command(
        suite.checkout(bench, "outside"), "sh", "-c", f"{mend}; {suite.proof}"
    )
    return compare(bench, "`expect: progress`", runs, outside, (1.6, 1.2))


def steps(bench: Bench) -> Iterator[Figure]:
    """The proofs that a loop of 30 independent steps runs, each with a proof of its own,
    and the contract's among them. One sample."""
    folder = bench.root / "steps"
    folder.mkdir(exist_ok=True)
    for n in range(STEPS):
        (folder / f"{n}.md").write_text(
            f"---\nrun: touch done-{n}\nproof: test -e done-{n}\n---\n# Step\n"
        )
    listed = json.dumps([{"name": f"s{n}", "task": f"{n}.md"} for n in range(STEPS)])
    gate = f"test $(ls done-* | wc -l) = {STEPS}"
    front = f"proof: {gate}\nmax_ticks: {STEPS}\nsteps: {listed}"
    (folder / "loop.md").write_text(f"---\n{front}\n---\n# Steps\n")
    for tier in TIERS:
        store = bench.empty_store("steps")
        ended = json.loads(
            bench.terrarium(
                folder, store, "loop", "run", "--tier", tier, "loop.md"
            ).output()
        )
        require(len(ended["accepted"]) == STEPS, "the loop did not accept every step")
        # Each run has one proof, but for the loop's closing receipt.
        proofs = len(list((store / "runs").iterdir())) - 1
        yield Figure(
            f"Proofs for {STEPS} steps, {tier}", proofs, STEPS, "steps", 5, 3, "count"
        )
