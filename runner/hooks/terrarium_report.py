"""Makes pytest and unittest write a report of their tests, one JSON object a line.

Importing this module installs the hook. It loads in every Python process of a proof, so
it imports next to nothing until a runner starts.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Iterator
    from typing import Any

REPORTS = "TERRARIUM_TEST_REPORTS"
PLANT = "TERRARIUM_TEST_PLANT"
ROOT = "TERRARIUM_TEST_ROOT"
THOROUGH = "TERRARIUM_TEST_THOROUGH"

# When the phases of one test disagree, the later status in this list wins.
STATUSES = ("passed", "skipped", "failed")


def worse(known: str | None, status: str) -> str:
    return max(known or status, status, key=STATUSES.index)


def plant() -> None:
    """Runs the program that plants a failing test, if there is one."""
    program = os.environ.get(PLANT)
    if not program or not os.environ.get(REPORTS):
        return
    import subprocess

    null = subprocess.DEVNULL
    try:
        subprocess.call([program], stdin=null, stdout=null, stderr=null)
    except OSError:
        # The planted test is then missing from the report, which no pass survives.
        return


def read_selection() -> dict[str, list[str]] | None:
    """Gives the only tests that a short canary has to run, if this is one."""
    import json

    try:
        with open(
            os.path.join(os.path.dirname(__file__), "selection.json"), "rb"
        ) as file:
            selection: dict[str, list[str]] | None = json.load(file)
    except OSError:
        return None
    return selection


class Report:
    """The report of one run. While it is open, no other runner below it records."""

    current: Report | None = None

    @classmethod
    def begin(cls, runner: str) -> Report | None:
        folder = os.environ.get(REPORTS)
        if cls.current or not folder:
            return None
        try:
            cls.current = cls(folder, runner)
        except OSError:
            return None
        return cls.current

    def __init__(self, folder: str, runner: str) -> None:
        import json

        # Tests may mock `json` and `os`, so what writing needs is taken hold of now.
        self.encode = json.JSONEncoder().encode
        path = os.path.join(folder, f"{runner}-{os.urandom(12).hex()}.jsonl")
        self.output = open(path, "xb", buffering=0)  # noqa: SIM115
        os.register_at_fork(after_in_child=self.output.close)
        self.root = os.path.realpath(os.environ.get(ROOT, "."))
        self.thorough = os.environ.get(THOROUGH) == "1"
        self.selection = read_selection()
        self.has_failure = False
        self.broken_suites: set[str] = set()
        self.write(event="begin", runner=runner)
        plant()
        self.taken = {k: os.environ.pop(k) for k in (REPORTS, PLANT) if k in os.environ}

    def write(self, **fields: object) -> None:
        if self.output.closed:
            return
        try:
            self.output.write(f"{self.encode(fields)}\n".encode())
        except OSError:
            # A report that lacks a line must never get its end.
            self.write = lambda **_: None  # type: ignore[method-assign]

    def relative(self, path: str) -> str:
        """Gives a path from the root of the tree, which itself is the empty path."""
        path = os.path.abspath(path)
        if not path.startswith(self.root + os.sep):
            path = os.path.realpath(path)
        return "" if path == self.root else os.path.relpath(path, self.root)

    def selects(self, file: str, name: str) -> bool:
        if self.selection is None:
            return True
        is_planted = any(token in name for token in self.selection["tokens"])
        is_named = name.replace(self.root + "/", "") in self.selection["names"]
        return file in self.selection["files"] and (is_planted or is_named)

    def test(self, suite: str, name: str, file: str, status: str) -> None:
        self.has_failure |= status == "failed"
        # A parameter may hold a path in the tree, and the tree moves between runs.
        name = name.replace(self.root + "/", "")
        self.write(event="test", suite=suite, name=name, file=file, status=status)

    def broken(self, suite: str, file: str) -> None:
        self.has_failure = True
        if suite not in self.broken_suites:
            self.broken_suites.add(suite)
            self.write(event="broken", suite=suite, file=file)

    def end(self, partial: bool) -> None:
        self.write(event="end", partial=partial)

    def close(self) -> None:
        """Lets the next runner record, unless this is a forked child of the runner."""
        if self.output.closed:
            return
        try:
            self.output.close()
        except OSError:
            # A test has closed the descriptor already.
            pass
        os.environ.update(self.taken)
        Report.current = None


def around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function with one that calls `wrapper(original, *arguments)`."""
    import functools

    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


class PytestPlugin:
    """Records one pytest run. Under xdist, it lives in the controller alone."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.rootdir = ""
        self.session: Any = None
        self.files: dict[str, str] = {}
        self.statuses: dict[str, str] = {}
        self.failures: dict[str, Any] = {}
        self.retrying: set[str] = set()
        self.awaited: set[str] = set()
        self.reached_tests = False
        self.was_interrupted = False
        self.was_aborted = False

    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        self.rootdir = str(getattr(config, "rootpath", None) or config.rootdir)
        if self.report.thorough:
            self.never_stop_early(config)
        outcome = yield
        if outcome.excinfo is None or outcome.excinfo[0].__name__ == "UsageError":
            self.finish()
        self.report.close()

    def never_stop_early(self, config: Any) -> None:
        config.option.maxfail = 0
        config.option.continue_on_collection_errors = True
        if getattr(config.option, "numprocesses", None):
            # Each xdist worker parses the command line again.
            args = list(config.invocation_params.args)
            args.insert(args.index("--") if "--" in args else len(args), "--maxfail=0")
            object.__setattr__(config.invocation_params, "args", tuple(args))

    def finish(self) -> None:
        # When it stops early, xdist may drop the teardown of the test that failed.
        for report in list(self.failures.values()):
            self.record(report)
        if self.was_aborted:
            return
        stopped = self.was_interrupted or getattr(self.session, "shouldfail", False)
        if stopped and self.report.has_failure:
            self.report.end(partial=bool(self.awaited) or not self.reached_tests)
        elif not stopped and not self.awaited:
            self.report.end(partial=False)

    def pytest_sessionstart(self, session: Any) -> None:
        self.session = session

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        # pytest and xdist each stop themselves with an exception of this name.
        if excinfo.type.__name__ == "Interrupted":
            self.was_interrupted = True
        else:
            self.was_aborted = True

    def pytest_internalerror(self) -> None:
        self.was_aborted = True

    def note_file(self, node: Any) -> None:
        # The node id will not do: for a file outside the rootdir, it lacks the folder.
        path = getattr(node, "path", None) or node.fspath
        self.files[node.nodeid] = self.report.relative(str(path))

    def file_of(self, nodeid: str, fallback: str) -> str:
        if nodeid in self.files:
            return self.files[nodeid]
        given = nodeid.partition("::")[0]
        path = os.path.join(self.rootdir, given)
        if not given or not os.path.exists(path):
            path = os.path.join(self.rootdir, fallback)
        return self.report.relative(path)

    def pytest_collectstart(self, collector: Any) -> None:
        self.note_file(collector)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            file = self.file_of(report.nodeid, "")
            self.report.broken(file, file)

    def is_selected(self, item: Any) -> bool:
        self.note_file(item)
        return self.report.selects(
            self.files[item.nodeid], item.nodeid.partition("::")[2]
        )

    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        self.reached_tests = True
        if self.report.selection and getattr(session, "items", None):
            session.items[:] = filter(self.is_selected, session.items)
        if not session.config.option.collectonly:
            self.awaited.update(item.nodeid for item in getattr(session, "items", ()))
        yield

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        # A worker that replaces a crashed one collects the finished tests again.
        self.awaited.update(nodeid for nodeid in ids if nodeid not in self.files)

    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self.note_file(item)
        yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        nodeid = report.nodeid
        if report.outcome == "rerun":
            self.statuses.pop(nodeid, None)
            self.failures.pop(nodeid, None)
            self.retrying.add(nodeid)
            return
        if report.when == "teardown" and nodeid in self.retrying:
            return
        self.retrying.discard(nodeid)
        if report.failed:
            self.note_status(nodeid, "failed")
            self.failures[nodeid] = report
        elif report.skipped or hasattr(report, "wasxfail"):
            self.note_status(nodeid, "skipped")
        elif report.when == "call":
            self.note_status(nodeid, "passed")
        # When a worker crashes, xdist makes up one report that belongs to no phase.
        if report.when not in ("setup", "call"):
            self.record(report)

    def note_status(self, nodeid: str, status: str) -> None:
        self.statuses[nodeid] = worse(self.statuses.get(nodeid), status)

    def record(self, report: Any) -> None:
        nodeid = report.nodeid
        source, _, title = report.location or ("", None, "")
        file = self.file_of(nodeid, source)
        name = nodeid.partition("::")[2] or os.path.basename(file)
        if str(title).startswith("[doctest] "):
            name = f"doc {name}"
        self.files[nodeid] = file
        self.awaited.discard(nodeid)
        self.failures.pop(nodeid, None)
        self.report.test(file, name, file, self.statuses.pop(nodeid, "skipped"))


def hook_pytest(module: Any) -> None:
    """Hooks `_pytest.config`."""
    starting: list[PytestPlugin] = []

    def prepare_config(original: Any, *args: Any, **kwargs: Any) -> Any:
        report = Report.begin("pytest")
        if report is None:
            return original(*args, **kwargs)
        starting.append(PytestPlugin(report))
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            if isinstance(error, module.ConftestImportFailure):
                file = report.relative(str(error.path))
                report.broken(os.path.dirname(file), file)
                report.end(partial=True)
            elif isinstance(error, module.UsageError):
                report.end(partial=False)
            report.close()
            raise
        finally:
            starting.clear()

    def get_config(original: Any, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        if starting:
            config.pluginmanager.register(starting.pop(), "terrarium-report")
        return config

    wrapper = module.hookimpl(hookwrapper=True)
    wrapper(PytestPlugin.pytest_cmdline_main)
    wrapper(PytestPlugin.pytest_runtestloop)
    wrapper(PytestPlugin.pytest_runtest_protocol)
    optional = module.hookimpl(optionalhook=True)
    optional(PytestPlugin.pytest_xdist_node_collection_finished)
    around(module, "_prepareconfig", prepare_config)
    around(module, "get_config", get_config)


def leaves(test: Any) -> Iterator[Any]:
    """Gives the test cases of a unittest suite."""
    if isinstance(test, sys.modules["unittest"].BaseTestSuite):
        # Iterating over the suite itself would use up one that makes its tests lazily.
        for child in vars(test).get("_tests", ()):
            yield from leaves(child)
    elif hasattr(test, "id"):
        yield test


def is_stand_in(test: Any) -> bool:
    """Tells whether the loader made this test up, for a module that it could not load."""
    return type(test).__module__ == "unittest.loader"


class UnittestRun:
    """Records one unittest run, from the calls that its result object receives."""

    current: UnittestRun | None = None

    @classmethod
    def begin(cls) -> UnittestRun | None:
        report = Report.begin("unittest")
        if report is None:
            return None
        cls.current = cls(report)
        return cls.current

    def __init__(self, report: Report) -> None:
        self.report = report
        self.is_running = False
        self.result: Any = None
        # These four are keyed by the ids that unittest gives.
        self.awaited: dict[str, tuple[str, str]] = {}
        self.statuses: dict[str, str] = {}
        self.requested_names: dict[str, str] = {}
        self.known: dict[str, tuple[str, str]] = {}

    def expect(self, suite: Any) -> None:
        """Names every test now, before any of them can mock what that takes."""
        self.is_running = True
        if self.report.selection:
            self.narrow(suite)
        for test in leaves(suite):
            if not is_stand_in(test):
                self.awaited[test.id()] = self.describe(test)

    def narrow(self, test: Any) -> bool:
        """Takes what is not selected out of a suite, and tells whether `test` itself stays."""
        if isinstance(test, sys.modules["unittest"].BaseTestSuite):
            if "_tests" in vars(test):
                test._tests = list(filter(self.narrow, test._tests))
        elif hasattr(test, "id") and not is_stand_in(test):
            name, file = self.describe(test)
            return self.report.selects(file, name)
        return True

    def describe(self, test: Any) -> tuple[str, str]:
        """Gives the name and the file of a test."""
        key = test.id()
        if key in self.known:
            return self.known[key]
        doctest = getattr(test, "_dt_test", None)
        if doctest is None:
            name = self.stable_name(key)
            file = self.file_of(type(test).__module__)
        else:
            name = f"doc {self.stable_name(key)}"
            file = self.report.relative(doctest.filename or self.report.root)
        self.known[key] = (name, file)
        return name, file

    def stable_name(self, name: str) -> str:
        """Names `__main__` after its file, as every script has that module name."""
        module, dot, rest = name.partition(".")
        if module != "__main__":
            return name
        stem = os.path.splitext(self.file_of(module))[0]
        return (stem.replace("/", ".") or module) + dot + rest

    def file_of(self, name: str) -> str:
        """Finds the file behind a dotted name, even if it could not be imported."""
        while name:
            file = getattr(sys.modules.get(name), "__file__", None)
            if file:
                return self.report.relative(file)
            for folder in sys.path:
                stem = os.path.join(folder, *name.split("."))
                for file in (f"{stem}.py", f"{stem}/__init__.py"):
                    if os.path.isfile(file):
                        return self.report.relative(file)
            name = name.rpartition(".")[0]
        return ""

    def broken(self, name: str) -> None:
        self.report.broken(self.stable_name(name), self.file_of(name))

    def observe(self, result: Any) -> None:
        self.result = result
        for method, status in (
            ("addSuccess", "passed"),
            ("addFailure", "failed"),
            ("addError", "failed"),
            ("addUnexpectedSuccess", "failed"),
            ("addSkip", "skipped"),
            ("addExpectedFailure", "skipped"),
        ):
            around(result, method, self.noting(status))
        around(result, "addSubTest", self.add_subtest)
        around(result, "stopTest", self.stop_test)

    def noting(self, status: str) -> Callable[..., Any]:
        def add(original: Any, test: Any, *args: Any, **kwargs: Any) -> Any:
            self.note(test, status)
            return original(test, *args, **kwargs)

        return add

    def add_subtest(self, original: Any, test: Any, subtest: Any, err: Any) -> Any:
        if err is not None:
            self.note(test, "failed")
        return original(test, subtest, err)

    def note(self, test: Any, status: str) -> None:
        if self.report.thorough:
            self.result.failfast = False
        if type(test).__name__ == "_SubTest":
            test = test.test_case
        key = test.id()
        if type(test).__name__ == "_ErrorHolder":
            self.note_fixture(key, status)
        elif not is_stand_in(test):
            self.statuses[key] = worse(self.statuses.get(key), status)
        elif status == "failed":
            self.broken(self.requested_names.get(key, test._testMethodName))

    def note_fixture(self, description: str, status: str) -> None:
        """Takes the outcome of something like `setUpClass (module.Class)`."""
        owner = description.partition("(")[2].rstrip(")")
        if status == "failed":
            self.broken(owner)
        for key in [key for key in self.awaited if key.startswith(f"{owner}.")]:
            name, file = self.awaited.pop(key)
            if status == "skipped":
                self.report.test("", name, file, status)

    def stop_test(self, original: Any, test: Any) -> Any:
        key = test.id()
        if key in self.statuses:
            name, file = self.describe(test)
            self.awaited.pop(key, None)
            self.report.test("", name, file, self.statuses.pop(key))
        return original(test)

    def finish(self) -> None:
        # A runner with a result class all of its own shows nothing, and lacks nothing.
        if self.result is None or not self.awaited:
            self.report.end(partial=False)
        elif self.result.shouldStop and self.report.has_failure:
            self.report.end(partial=True)

    def close(self) -> None:
        UnittestRun.current = None
        self.report.close()


def hook_unittest(module: Any) -> None:
    """Hooks `unittest`. A run belongs to the `TestProgram` or the runner that began it."""
    runs: dict[int, UnittestRun] = {}

    def init_program(original: Any, program: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(program, *args, **kwargs)
        finally:
            run = runs.pop(id(program), None)
            if run:
                # The program has a result only if its runner returned.
                if getattr(program, "result", None) is not None:
                    run.finish()
                run.close()

    def create_tests(original: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
        # The options are parsed by now, so `--help` never begins a report.
        run = UnittestRun.begin()
        if run is None:
            return original(program, *args, **kwargs)
        runs[id(program)] = run
        try:
            return original(program, *args, **kwargs)
        except Exception:
            if not run.report.has_failure:
                run.broken("")
            run.report.end(partial=True)
            raise

    def run_tests(original: Any, program: Any, *args: Any, **kwargs: Any) -> Any:
        if id(program) in runs:
            runs[id(program)].expect(program.test)
        return original(program, *args, **kwargs)

    def run_suite(original: Any, runner: Any, test: Any, *args: Any, **kw: Any) -> Any:
        run = UnittestRun.begin()
        if run is None:
            return original(runner, test, *args, **kw)
        try:
            run.expect(test)
            result = original(runner, test, *args, **kw)
            run.finish()
            return result
        finally:
            run.close()

    def init_result(original: Any, result: Any, *args: Any, **kwargs: Any) -> None:
        original(result, *args, **kwargs)
        # The first result is the runner's. Any later one was made by a test.
        run = UnittestRun.current
        if run and run.is_running and run.result is None:
            run.observe(result)

    def discover(original: Any, *args: Any, **kwargs: Any) -> Any:
        # A script that loads its own suite reads the files before any runner exists.
        plant()
        return original(*args, **kwargs)

    def load_name(original: Any, loader: Any, name: str, *args: Any, **kw: Any) -> Any:
        plant()
        run = UnittestRun.current
        if run is None or run.is_running:
            return original(loader, name, *args, **kw)
        try:
            suite = original(loader, name, *args, **kw)
        except Exception:
            run.broken(name)
            raise
        # The loader names a stand-in after only one part of the dotted name.
        for test in leaves(suite):
            if is_stand_in(test) and test._testMethodName in name.split("."):
                run.requested_names[test.id()] = name
        return suite

    around(module.TestProgram, "__init__", init_program)
    around(module.TestProgram, "createTests", create_tests)
    around(module.TestProgram, "runTests", run_tests)
    around(module.TextTestRunner, "run", run_suite)
    around(module.TestResult, "__init__", init_result)
    around(module.TestLoader, "discover", discover)
    around(module.TestLoader, "loadTestsFromName", load_name)


HOOKS = {"_pytest.config": hook_pytest, "unittest": hook_unittest}


class HookingLoader:
    """Stands in for the loader of a runner's module, to hook it once it has run."""

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.loader = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        self.spec.loader = self.loader
        module.__loader__ = self.loader
        self.loader.exec_module(module)
        try:
            HOOKS[self.spec.name](module)
        except AttributeError:
            # This is another module of that name, or a version that is not supported.
            return


class HookingFinder:
    """Finds a runner's module through the other finders, and swaps its loader."""

    def __init__(self) -> None:
        self.searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Another finder may delegate as this one does, and so ask it again.
        if name not in HOOKS or name in self.searching:
            return None
        self.searching.add(name)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next(filter(None, specs), None)
        finally:
            self.searching.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = HookingLoader(spec)
        return spec


def is_unittest_script() -> bool:
    """Tells whether Python is about to read a test file that starts its own runner."""
    script = getattr(sys, "argv", [""])[0]
    if not script.endswith(".py") or not os.path.isfile(script):
        return False
    try:
        with open(script, "rb") as file:
            text = file.read()
    except OSError:
        return False
    return any(mark in text for mark in (b"TestCase", b"TestRunner", b"unittest.main"))


def install() -> None:
    if not os.environ.get(REPORTS):
        return
    sys.meta_path.insert(0, HookingFinder())
    for name, hook in HOOKS.items():
        if name in sys.modules:
            hook(sys.modules[name])
    if PLANT in os.environ and is_unittest_script():
        plant()


install()
