"""A NATS server and three workers on this host, and what going through them costs."""

import json
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from pathlib import Path

import fixtures
from harness import Bench, Command, Figure, remove, require

WORKERS = 3


@dataclass(frozen=True)
class Cluster:
    url: str
    monitor: str
    coordinator: Path

    def last_upload(self) -> int:
        """The bytes that the server got from the client that left last."""
        time.sleep(0.2)
        connection = HTTPConnection(self.monitor)
        connection.request("GET", "/connz?state=closed&sort=stop&limit=1")
        return int(json.load(connection.getresponse())["connections"][0]["in_bytes"])


@contextmanager
def running(command: Command, is_ready: Callable[[], object]) -> Iterator[None]:
    pid = command.start()[0]
    try:
        limit = time.monotonic() + 20
        while not is_ready():
            require(time.monotonic() < limit, f"it did not start: {command.stderr()}")
            time.sleep(0.05)
        yield
    finally:
        os.kill(pid, signal.SIGINT)
        os.waitpid(pid, 0)


def worker(bench: Bench, number: int, url: str, coordinator: Path) -> Command:
    store = bench.empty_store(f"worker-{number}")
    for giver, taker, kind in (
        (coordinator, store, "orders"),
        (store, coordinator, "receipts"),
    ):
        export = bench.terrarium(bench.root, giver, "key", "export")
        pem = replace(export, words=[bench.binary, "key", "export"]).output()
        (bench.root / "key.pub").write_text(pem)
        words = "key", "trust", "key.pub", "--for", kind
        bench.terrarium(bench.root, taker, *words).seconds()
    command = bench.terrarium(bench.root, store, "worker", "--remote", url, "-j", "2")
    return replace(command, log=bench.root / f"worker-{number}")


@contextmanager
def cluster(bench: Bench) -> Iterator[Cluster]:
    folder, coordinator = bench.root / "nats", bench.empty_store("coordinator")
    remove(folder)
    folder.mkdir()
    words = "nats-server -js -a 127.0.0.1 -p -1 -m -1 -sd . --ports_file_dir ."
    server = replace(bench.command(folder, *words.split()), log=folder / "log")
    server.env["PATH"] += ":/usr/sbin"

    def ports() -> str:
        return "".join(file.read_text() for file in folder.glob("*.ports"))

    with ExitStack() as stack:
        stack.enter_context(running(server, ports))
        found = json.loads(ports())
        url, monitor = found["nats"][0], found["monitoring"][0].removeprefix("http://")
        for number in range(WORKERS):
            command = worker(bench, number, url, coordinator)
            stack.enter_context(running(command, command.stderr))
        yield Cluster(url, monitor, coordinator)


def processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def remote(bench: Bench) -> Iterator[Figure]:
    """A server and three workers of two jobs each, all on this host. What `--remote` adds
    to the small run, as the medians of 30. A batch of 200 such runs, per second and per
    second of the coordinator's processor time. The bytes that the server gets from a second
    run on 5,000 files of 2 kB with one edit, against those of the first."""
    folder, count = fixtures.small(bench), bench.scaled(200)
    with cluster(bench) as nats:
        store, away = nats.coordinator, ("--remote", nats.url)
        runs = (bench.run(folder, store, *at, "--", "/bin/true") for at in (away, ()))
        far, near = bench.medians(30, *runs, warm=6)
        yield Figure("Latency that `--remote` adds", far - near, near, "a local run")

        task = bench.root / "true.md"
        task.write_text("---\nrun: [/bin/true]\n---\n")
        batch = ["batch", *[str(task)] * count]
        local = count / bench.terrarium(folder, store, *batch).seconds()
        before = processor_time()
        rate = count / bench.terrarium(folder, store, *batch, *away).seconds()
        alone = count / (processor_time() - before)
        yield Figure("Remote batch", rate, local, "a local batch", unit="rate")
        yield Figure("The coordinator alone", alone, local, "the same", unit="rate")

        large, sizes = fixtures.tree(bench, bench.scaled(5000), 2000), []
        for text in ("first\n", "second\n"):
            (large / "src/0/0/0.txt").write_text(text)
            bench.run(large, store, *away, "--", "/bin/true").seconds()
            sizes.append(nats.last_upload())
        name = "Upload after one edit"
        yield Figure(name, sizes[1], sizes[0], "the first", 0.01, unit="bytes")
