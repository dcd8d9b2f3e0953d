"""The measurements. Each one's docstring is printed as its method."""

import fcntl
import json
import os
import pty
import shutil
import sqlite3
import struct
import termios
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import everyday
import fixtures
from harness import TIERS, Bench, Command, Figure, remove, require
from remote import remote

MIB = 1 << 20
EDIT = ("--proof", "grep -q fixed state.txt", "--", "sh", "-c", "echo fixed >state.txt")


def edit(bench: Bench, folder: Path, tier: str) -> Command:
    store = bench.store(f"{folder.name}-{tier}")
    return bench.run(folder, store, *EDIT, tier=tier, changes=1)


def small(bench: Bench) -> Iterator[Figure]:
    """`run -- /bin/true` in a git project of 22 files, against `bwrap --unshare-all` with
    read-only system folders and the project writable. Medians of 100."""
    folder, store = fixtures.small(bench), bench.empty_store("small")
    words = ["--unshare-all", "--proc", "/proc", "--dev", "/dev"]
    for system in ("/usr", "/etc", "/bin", "/lib", "/lib64"):
        link = os.path.islink(system)
        kind = ["--symlink", os.readlink(system)] if link else ["--ro-bind-try", system]
        words += [*kind, system]
    bwrap = bench.command(
        folder, "bwrap", *words, "--bind", folder, folder, "/bin/true"
    )
    runs = [bench.run(folder, store, "--", "/bin/true", tier=tier) for tier in TIERS]
    namespaces, portable, base = bench.medians(100, *runs, bwrap)
    yield Figure("Small run, namespaces", namespaces, base, "bubblewrap", 1.75, 1)
    yield Figure("Small run, portable", portable, base, "bubblewrap", 1.25, 0.7)


def long_path(bench: Bench) -> Iterator[Figure]:
    """The small run with the folders of rustup, pyenv and nvm on `PATH`, against the same
    with a bare one. They are laid out as those tools do, with empty programs. Medians of 100."""
    folder, home = fixtures.small(bench), fixtures.developers_home(bench)
    folders = [str(home / name) for name in fixtures.ON_A_DEVELOPERS_PATH]
    for tier in TIERS:
        store = bench.empty_store("path")
        bare = bench.run(folder, store, "--", "/bin/true", tier=tier)
        path = os.pathsep.join([*folders, bare.env["PATH"]])
        full = replace(bare, env=bare.env | {"HOME": str(home), "PATH": path})
        ours, base = bench.medians(100, full, bare)
        yield Figure(f"A developer's `PATH`, {tier}", ours, base, "a bare one", 1.1, 1)


@contextmanager
def terminal() -> Iterator[int]:
    def drain() -> None:
        with suppress(OSError):
            while os.read(screen, 65536):
                pass

    screen, device = pty.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    reader = threading.Thread(target=drain, daemon=True)
    reader.start()
    try:
        yield device
    finally:
        os.close(device)
        reader.join()
        os.close(screen)


def clear(path: Path | str) -> None:
    remove(Path(path))
    os.sync()


def first(bench: Bench) -> Iterator[Figure]:
    """The run of `warm` with no store yet and stderr on a terminal, against `cp -a` of
    the files without `.git`. The source is in the page cache. Medians of 3."""
    folder, target = fixtures.large(bench), bench.root / "copy"
    bench.command(folder, "sh", "-c", "find src -type f -exec cat {} + | wc").seconds()
    copy = bench.command(folder, "cp", "-a", "src", target)
    commands = [replace(copy, before=partial(clear, target))]
    with terminal() as device:
        for run in (edit(bench, folder, tier) for tier in TIERS):
            before = partial(clear, run.env["TERRARIUM_HOME"])
            commands.append(replace(run, before=before, terminal=device))
        base, namespaces, portable = bench.medians(3, *commands, warm=0)
    remove(target)
    yield Figure("First run, namespaces", namespaces, base, "`cp -a`", 1, 0.5)
    yield Figure("First run, portable", portable, base, "`cp -a`", 1, 0.5)


def warm(bench: Bench) -> Iterator[Figure]:
    """A run that edits one file and has a proof, in a repository of 50,000 random files
    of 12 kB, against `git status`. Medians of 9."""
    folder = fixtures.large(bench)
    runs = [edit(bench, folder, tier) for tier in TIERS]
    status = bench.command(folder, "git", "status")
    namespaces, portable, base = bench.medians(9, *runs, status)
    yield Figure("Warm run, namespaces", namespaces, base, "`git status`", 2, 1)
    yield Figure("Warm run, portable", portable, base, "`git status`", 6, 3)


def disk(bench: Bench) -> Iterator[Figure]:
    """`du` of the store with one child waiting in that repository, and then with five.
    Each has edited one file."""
    folder, gate, policy = (
        fixtures.large(bench),
        bench.root / "gate",
        bench.root / "p.toml",
    )
    store = bench.store(f"{folder.name}-namespaces")
    remove(gate)
    gate.mkdir()
    policy.write_text(
        f'extends = "default"\n[files]\nread = [{json.dumps(str(gate))}]\n'
    )
    script = 'echo a >state.txt; echo waiting; until [ -e "$0" ]; do sleep 0.1; done'
    started, sizes = [], []
    try:
        for number in range(5):
            log = bench.root / f"child-{number}"
            words = "--out", f"{log}.json", "--policy", policy, "--", "sh", "-c", script
            run = replace(
                bench.run(folder, store, *words, gate / "open", changes=1), log=log
            )
            pid = run.start()[0]
            started.append((run, pid))
            while not any(
                line.endswith("waiting") for line in run.stderr().splitlines()
            ):
                ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                require(not ended, "a child ended early")
                time.sleep(0.02)
            if number in (0, 4):
                sizes.append(bench.disk(store))
    finally:
        (gate / "open").touch()
        for run, pid in started:
            run.finish(pid)
    each, whole = (sizes[1] - sizes[0]) / 4, bench.disk(folder / "src")
    yield Figure("Disk per further child", each, whole, "the tree", 0.05, 0.01, "bytes")


def carry(bench: Bench) -> Iterator[Figure]:
    """What a `node_modules` of 40,000 files and 500 MB adds to a run, against a `find` of
    it, plain and with a stat of each file. Medians of 9. A copy fails the row."""
    (full, bare), store = fixtures.node_pair(bench), bench.empty_store("carry")
    # A copy would be no mount point.
    is_mounted = "test -f node_modules/0/0/0.txt && mountpoint -q node_modules"
    bench.run(full, store, "--", "sh", "-c", is_mounted).seconds()
    carrying, plain, find, stat = bench.medians(
        9,
        bench.run(full, store, "--", "test", "-f", "node_modules/0/0/0.txt"),
        bench.run(bare, store, "--", "test", "-f", "package.json"),
        bench.command(full, "find", "node_modules"),
        bench.command(full, "find", "node_modules", "-cnewer", ".git/index"),
    )
    yield Figure("Carrying `node_modules`", carrying - plain, find, "`find`", 1, 0.5)
    yield Figure("The same", carrying - plain, stat, "`find -cnewer`")


def compile_c(bench: Bench) -> Iterator[Figure]:
    """A whole run of `make` on 24 generated C files at `-O2`, against `make` outside.
    Medians of 9."""
    folder, store = fixtures.c_project(bench), bench.store("compile")
    make = "make", "-s", f"-j{len(os.sched_getaffinity(0))}"
    clean = partial(remove, folder / "build")
    commands = bench.run(folder, store, "--", *make), bench.command(folder, *make)
    inside, outside = bench.medians(
        9, *(replace(c, before=clean) for c in commands), warm=1
    )
    yield Figure("Compile", inside, outside, "outside", 1.05, 1.02)


def verify(bench: Bench) -> Iterator[Figure]:
    """One receipt in the store that made it, against in-toto-verify of a layout with one
    step, both Ed25519. Medians of 11."""
    folder, (programs, signed) = fixtures.small(bench), fixtures.in_toto(bench)
    run = edit(bench, folder, "namespaces")
    receipt, store = (
        json.loads(run.output())["receipt"],
        Path(run.env["TERRARIUM_HOME"]),
    )
    words = "-l", "root.layout", "--verification-keys", "key.pub"
    ours, base = bench.medians(
        11,
        bench.terrarium(folder, store, "verify", receipt),
        bench.command(signed, programs / "in-toto-verify", *words),
    )
    yield Figure("Verify one receipt", ours, base, "in-toto-verify", 1 / 40, 1 / 100)


@cache
def loop_receipts(bench: Bench) -> list[Path]:
    """Runs a long loop, and gives its children's receipts in order."""
    ticks, store = max(bench.scaled(1000), 30) + 11, bench.empty_store("loop")
    folder = bench.root / "loop"
    folder.mkdir(exist_ok=True)
    (folder / "count").write_text("0\n")
    (folder / "loop.md").write_text(
        f"---\nrun: echo $TERRARIUM_TICK >count\ncheck: test -s count\nmax_ticks: {ticks}\n"
        f"proof: grep -qx {ticks} count\n---\n# Count\n"
    )
    os.sync()
    ended = json.loads(
        bench.terrarium(folder, store, "loop", "run", "loop.md").output()
    )
    require(len(ended["accepted"]) == ticks, "the loop did not accept every tick")
    return [store / "runs" / run / "receipt.json" for run in ended["accepted"]]


def loop(bench: Bench) -> Iterator[Figure]:
    """One loop whose child, check and proof are one line each. The mean time from receipt
    to receipt over the 20 ticks around tick 1,000, against those around tick 10."""
    times = [receipt.stat().st_mtime for receipt in loop_receipts(bench)]
    late, early = (times[-1] - times[-21]) / 20, (times[20] - times[0]) / 20
    yield Figure(f"Loop tick {len(times) - 11:,}", late, early, "tick 10", 1.2, 1)


def verify_many(bench: Bench) -> Iterator[Figure]:
    """One `verify --key` of 10,000 files, which repeat the receipts of `loop`, against the
    verify rate of `openssl speed ed25519`. Both are pinned to one core. Median of 3."""
    receipts, folder = loop_receipts(bench), bench.root / "receipts"
    remove(folder)
    folder.mkdir()
    names = [f"{number}.json" for number in range(bench.scaled(10_000))]
    for number, name in enumerate(names):
        shutil.copyfile(receipts[number % len(receipts)], folder / name)
    export = bench.terrarium(folder, bench.store("loop"), "key", "export")
    export = replace(export, words=[bench.binary, "key", "export"])
    (folder / "key.pub").write_text(export.output())
    words = "verify", "--key", "key.pub", *names
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        command = bench.terrarium(folder, bench.empty_store("verifier"), *words)
        [seconds] = bench.medians(3, command, warm=0)
        speed = "openssl", "speed", "-elapsed", "-seconds", "1", "ed25519"
        base = float(bench.command(folder, *speed).output().split()[-1])
    finally:
        os.sched_setaffinity(0, cores)
    name, rate = f"Verify {len(names):,} receipts", len(names) / seconds
    yield Figure(name, rate, base, "openssl", 0.75, 1.5, "rate")


def history(bench: Bench) -> Iterator[Figure]:
    """The small run in a store where one real run's row is cloned 100,000 times, each with
    an empty folder, against a new store. Medians of 60."""
    folder, runs = fixtures.small(bench), bench.scaled(100_000)

    def run(store: Path) -> Command:
        return bench.run(folder, store, "--", "/bin/true")

    def crowd(store: Path) -> None:
        store.rmdir()
        real = json.loads(run(store).output())["runId"]
        number = uuid.UUID(real.removeprefix("ter_")).int
        # The top 48 bits of a UUIDv7 are milliseconds.
        ids = [
            f"ter_{uuid.UUID(int=number - (age << 80))}" for age in range(runs, 0, -1)
        ]
        with closing(sqlite3.connect(store / "store.db")) as db, db:
            row = db.execute("SELECT * FROM runs").fetchone()
            insert = f"INSERT INTO runs VALUES ({','.join('?' * len(row))})"
            db.executemany(
                insert, ([id_ if x == real else x for x in row] for id_ in ids)
            )
        for id_ in ids:
            (store / "runs" / id_).mkdir()

    crowded = fixtures.once(bench.store("crowded"), crowd)
    ours, base = bench.medians(60, run(crowded), run(bench.empty_store("new")))
    yield Figure(f"Run with {runs:,} in the store", ours, base, "a new store", 1.2, 1)


def memory(bench: Bench) -> Iterator[Figure]:
    """The peak resident size of a run's largest process, with `--quiet`. One sample each."""
    folder, store = fixtures.small(bench), bench.empty_store("memory")
    size = bench.scaled(10**10)
    flood = f"yes {'x' * 79} | head -c {size}"
    for name, script in [("small run", "true"), (f"{size / 1e9:g} GB printed", flood)]:
        peak = bench.peak(
            bench.run(folder, store, "--quiet", "--", "sh", "-c", script)
        )[1]
        yield Figure(
            f"Peak memory, {name}", peak, 20 * MIB, "the limit", 1, 0.5, "bytes"
        )


def scaling(bench: Bench) -> Iterator[Figure]:
    """The run of `warm`, in the namespaces tier, on 5,000, 50,000 and 500,000 files of
    32 bytes. Each size is held to ten times the one before. One first run, and the
    median of 3 warm ones."""
    sizes = []
    for files, folder in fixtures.tiny_files(bench):
        run = edit(bench, folder, "namespaces")
        clear(run.env["TERRARIUM_HOME"])
        cold = bench.peak(run)
        [seconds] = bench.medians(3, run, warm=1)
        sizes.append((files, [*cold, seconds, bench.peak(run)[1]]))
    names = "First run", "First run's memory", "Warm run", "Warm run's memory"
    for at, (name, unit) in enumerate(
        zip(names, ["seconds", "bytes"] * 2, strict=True)
    ):
        for (fewer, base), (files, ours) in pairwise(sizes):
            title, against = f"{name}, {files:,} files", f"{fewer:,} files"
            yield Figure(title, ours[at], base[at], against, files / fewer, unit=unit)


ROWS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "go": everyday.go,
    "rust": everyday.rust,
    "python": everyday.python,
    "node": everyday.node,
    "setup": everyday.setup,
    "progress": everyday.progress,
    "steps": everyday.steps,
    "small": small,
    "path": long_path,
    "verify": verify,
    "history": history,
    "compile": compile_c,
    "loop": loop,
    "verify-many": verify_many,
    "memory": memory,
    "carry": carry,
    "first": first,
    "warm": warm,
    "disk": disk,
    "remote": remote,
    "scaling": scaling,
}
