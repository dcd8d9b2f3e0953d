"""Small projects with real test runners. Each has a file to edit, and a proof."""

import json
import os
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from subprocess import run

from fixtures import fill, once, project
from harness import Bench, remove

PACKAGES = 30_000


@dataclass(frozen=True)
class Project:
    name: str
    make: Callable[[Bench, Path], object]
    # The file that is edited, and what begins a comment there.
    source: str
    comment: str
    proof: str

    def checkout(self, bench: Bench, whose: str) -> Path:
        """Each use has a checkout of its own, so that no edit outside reaches a run."""
        return project(bench, f"{self.name}-{whose}", lambda top: self.make(bench, top))


def write(top: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


GO_CODE = """package part{n}

import ("encoding/json"; "net/http"; "regexp")

func Encode(path string) ([]byte, error) {{
	return json.Marshal(regexp.MustCompile("/+").Split(http.CanonicalHeaderKey(path), {n} - 9))
}}
"""
GO_TEST = """package part{n}

import ("testing"; "time")

func TestEncode(t *testing.T) {{
	time.Sleep({pause} * time.Millisecond)
	if _, err := Encode("a/b"); err != nil {{ t.Error(err) }}
}}
"""


def make_go(_: Bench, top: Path) -> None:
    write(top, {"go.mod": "module example.com/bench\n\ngo 1.19\n"})
    for n in range(4):
        test = GO_TEST.format(n=n, pause=0 if n else 1000)
        write(top / f"part{n}", {"a.go": GO_CODE.format(n=n), "a_test.go": test})


CRATE = """[package]
name = "part{n}"
edition = "2021"

[dependencies]
regex = "1"
serde = {{ version = "1", features = ["derive"] }}
serde_json = "1"
{previous}
"""
RUST_CODE = """#[derive(serde::Serialize)]
pub struct Path(Vec<String>);

pub fn encode(path: &str) -> String {{
    let parts = regex::Regex::new("/+").unwrap().split(path).map(String::from).collect();
    serde_json::to_string(&Path(parts)).unwrap()
}}

#[test]
fn encodes() {{
    std::thread::sleep(std::time::Duration::from_millis(250));
    assert_eq!(encode("a/b"), r#"["a","b"]"#);
}}
"""


def make_rust(_: Bench, top: Path) -> None:
    write(top, {"Cargo.toml": '[workspace]\nmembers = ["part*"]\nresolver = "2"\n'})
    for n in range(4):
        previous = f'part{n - 1}.path = "../part{n - 1}"' if n else ""
        manifest = CRATE.format(n=n, previous=previous)
        write(
            top / f"part{n}", {"Cargo.toml": manifest, "src/lib.rs": RUST_CODE.format()}
        )
    run(["cargo", "test", "--quiet", "--no-run"], cwd=top, check=True)


PYTHON_TEST = """

def test_{name}():
    time.sleep({pause})
    assert double({number}) == {number} * 2
"""


def make_python(top: Path, seconds: float, wrong_at: int | None) -> None:
    """100 tests in 10 files. The code has a bug for the number `wrong_at`."""
    code = f"def double(n):\n    return n * 2 + (n == {wrong_at})\n"
    write(top, {"calc.py": code, "pytest.ini": "[pytest]\npythonpath = .\n"})
    for file in range(10):
        numbers = range(file * 10, file * 10 + 10)
        tests = (
            PYTHON_TEST.format(name=n, number=n, pause=seconds / 100) for n in numbers
        )
        head = "import time\n\nfrom calc import double\n"
        write(top, {f"tests/test_{file}.py": head + "".join(tests)})
    run([sys.executable, "-m", "venv", top / ".venv"], check=True)
    run(
        [top / ".venv/bin/pip", "install", "-q", "pytest"],
        check=True,
        stdout=sys.stderr,
    )


NODE_FILES = {
    "index.js": "module.exports = require('large').answer;\n",
    "index.test.js": """require('node:test')('answers', async () => {
  await new Promise((done) => setTimeout(done, 3000));
  require('node:assert').equal(require('./index.js'), 42);
});
""",
    "package.json": json.dumps({"dependencies": {"large": "file:large.tgz"}}),
}


def large_package(bench: Bench) -> Path:
    def make(folder: Path) -> None:
        manifest = json.dumps({"name": "large", "version": "1.0.0"})
        write(
            folder / "package",
            {"package.json": manifest, "index.js": "exports.answer = 42;"},
        )
        fill(folder / "package/lib", bench.scaled(PACKAGES), 200)
        with tarfile.open(folder / "large.tgz", "w:gz") as archive:
            archive.add(folder / "package", "package")
        remove(folder / "package")

    return once(bench.root / "large-package", make) / "large.tgz"


def make_node(bench: Bench, top: Path) -> None:
    write(top, NODE_FILES)
    (top / "large.tgz").write_bytes(large_package(bench).read_bytes())
    npm = ["npm", "install", "--offline", "--no-audit", "--silent"]
    run(
        npm,
        cwd=top,
        check=True,
        env=os.environ | {"npm_config_cache": str(top / "build")},
    )
    remove(top / "build")


PYTEST = ".venv/bin/python -m pytest -q"
GO = Project("go", make_go, "part1/a.go", "//", "go test -count=1 ./...")
RUST = Project("rust", make_rust, "part2/src/lib.rs", "//", "cargo test --quiet")
PYTHON = Project(
    "python", lambda _, top: make_python(top, 1, None), "calc.py", "#", PYTEST
)
NODE = Project("node", make_node, "index.js", "//", "node --test")
LONG_SUITE = Project(
    "long", lambda _, top: make_python(top, 10, 99), "calc.py", "#", PYTEST
)
