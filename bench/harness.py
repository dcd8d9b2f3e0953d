"""Starting programs, checking that they worked, and timing them."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Word = str | Path
TIERS = ("namespaces", "portable")


class Failed(Exception):
    """A program did not do its work, so its row has no figure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failed(message)


def remove(path: Path) -> None:
    subprocess.run(["rm", "-rf", "--", path], check=True)


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float
    baseline: float
    against: str
    # The bounds on `ours / baseline`: upper ones, but lower ones for a rate.
    must: float | None = None
    aim: float | None = None
    unit: str = "seconds"


@dataclass(frozen=True)
class Command:
    words: list[Word]
    folder: Path
    env: dict[str, str]
    # Its stdout and stderr go to this path, with `.out` and `.err` added.
    log: Path
    # Raises `Failed` unless stdout shows that the work was done.
    check: Callable[[str], object] = field(default=lambda _: None)
    # Runs first, and is not timed.
    before: Callable[[], object] = field(default=lambda: None)
    terminal: int | None = None

    def start(self) -> tuple[int, float]:
        """Gives the process id, and the time just before it began."""
        self.before()
        program = shutil.which(self.words[0], path=self.env["PATH"])
        if program is None:
            raise Failed(f"install {self.words[0]} first")
        words = [str(word) for word in self.words]
        os.chdir(self.folder)
        with (
            open(os.devnull) as stdin,
            open(f"{self.log}.out", "w") as stdout,
            open(f"{self.log}.err", "w") as stderr,
        ):
            streams = stdin.fileno(), stdout.fileno(), self.terminal or stderr.fileno()
            actions = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in enumerate(streams)]
            began = time.perf_counter()
            pid = os.posix_spawn(program, words, self.env, file_actions=actions)
        return pid, began

    def finish(self, pid: int) -> float:
        """Gives the time at which it ended."""
        status = os.wait4(pid, 0)[1]
        ended = time.perf_counter()
        if code := os.waitstatus_to_exitcode(status):
            said = f"{self.stdout()[:300]} {self.stderr()[-600:]}"
            raise Failed(f"{Path(self.words[0]).name} exited {code}: {said}")
        self.check(self.stdout())
        return ended

    def seconds(self) -> float:
        pid, began = self.start()
        return self.finish(pid) - began

    def output(self) -> str:
        self.seconds()
        return self.stdout()

    def stdout(self) -> str:
        return Path(f"{self.log}.out").read_text(errors="replace")

    def stderr(self) -> str:
        return Path(f"{self.log}.err").read_text(errors="replace")


@dataclass(frozen=True)
class Bench:
    binary: Path
    root: Path
    scale: float
    repeat: int

    def scaled(self, number: int) -> int:
        return max(1, round(number * self.scale))

    def command(self, folder: Path, *words: Word) -> Command:
        home = self.root / "home"
        home.mkdir(exist_ok=True)
        env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home),
            "TERM": "xterm",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return Command(list(words), folder, env, self.root / "log")

    def store(self, name: str) -> Path:
        (self.root / "stores").mkdir(exist_ok=True)
        return self.root / "stores" / name

    def empty_store(self, name: str) -> Path:
        remove(self.store(name))
        return self.store(name)

    def terrarium(self, folder: Path, store: Path, *words: Word) -> Command:
        command = self.command(folder, self.binary, "--json", *words)
        return replace(command, env=command.env | {"TERRARIUM_HOME": str(store)})

    def run(
        self,
        folder: Path,
        store: Path,
        *words: Word,
        tier: str = "namespaces",
        changes: int = 0,
    ) -> Command:
        """A run that must pass, in this tier, and change this many files."""

        def check(stdout: str) -> None:
            result: Any = json.loads(stdout)
            got = result["verdict"], result["sandbox"]["tier"], len(result["changes"])
            require(got == ("passed", tier, changes), f"the run ended as {got}")
            require(Path(result["receipt"]).is_file(), "no receipt was stored")

        command = self.terrarium(folder, store, "run", "--tier", tier, *words)
        return replace(command, check=check)

    def medians(self, rounds: int, *commands: Command, warm: int = 2) -> list[float]:
        """Runs the commands in turn, so that a change in load falls on all of them."""
        os.sync()
        times = [
            [command.seconds() for command in commands]
            for _ in range(warm + rounds * self.repeat)
        ]
        return [statistics.median(column) for column in zip(*times[warm:], strict=True)]

    def peak(self, command: Command) -> tuple[float, float]:
        """The seconds that it takes, and the peak bytes of its largest process."""
        launcher, figure = self.root / "peak", self.root / "peak.txt"
        if not launcher.exists():
            source = Path(__file__).with_name("peak.c")
            self.command(self.root, "cc", "-O2", "-o", launcher, source).seconds()
        seconds = replace(command, words=[launcher, figure, *command.words]).seconds()
        return seconds, int(figure.read_text()) * 1024

    def disk(self, folder: Path) -> int:
        return int(self.command(self.root, "du", "-sB1", folder).output().split()[0])
