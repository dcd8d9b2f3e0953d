"""The projects that are measured. Each is made once, and kept with the other fixtures."""

import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from subprocess import run

from harness import Bench, remove

IN_TOTO = "in-toto==3.0.0"
IGNORED = ["receipt.json", "node_modules", "build", "target", ".venv", "__pycache__"]
NVM = ".nvm/versions/node/v22.12.0"
# The folders that rustup, pyenv and nvm put on `PATH`, each with the programs in it.
ON_A_DEVELOPERS_PATH = {
    f"{NVM}/bin": "node npm npx corepack",
    ".pyenv/shims": "python python3 pip pip3",
    ".pyenv/bin": "pyenv",
    ".cargo/bin": "cargo rustc rustup rustdoc rustfmt",
}

# Signs a layout of one step, for the key in `key.pem`.
LAYOUT = """
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from in_toto.models.layout import Layout, Step
from in_toto.models.metadata import Metablock
from securesystemslib.signer import CryptoSigner

signer = CryptoSigner(load_pem_private_key(open("key.pem", "rb").read(), None))
keyid = signer.public_key.keyid
layout = Layout(steps=[Step(name="step", pubkeys=[keyid], expected_command=["true"])])
layout.add_functionary_key(signer.public_key.to_dict() | {"keyid": keyid})
layout.set_relative_expiration(years=1)
signed = Metablock(signed=layout)
signed.create_signature(signer)
signed.dump("root.layout")
"""

MAKEFILE = """\
build/program: $(patsubst %.c,build/%.o,$(wildcard *.c))
\tcc -o $@ $^
build/%.o: %.c
\tmkdir -p build && cc -O2 -c -o $@ $<
"""

FUNCTION = """
int f{unit}_{n}(char *text, int count) {{
    int sum = 0;
    for (int i = 0; i < count; i++)
        for (char *at = text; (at = strchr(at, 'a' + i % {n})); at++)
            sum += snprintf(text, count, "%ld", strtol(at, 0, 10) * {n} + sum);
    return sum;
}}
"""


def once(folder: Path, make: Callable[[Path], object]) -> Path:
    done = folder.with_name(f"{folder.name}.done")
    if not done.exists():
        print(f"making {folder}", file=sys.stderr)
        remove(folder)
        folder.mkdir(parents=True)
        make(folder)
        done.touch()
    return folder


def fill(folder: Path, files: int, size: int) -> None:
    """Writes files that all differ, 25 to a folder."""
    noise = random.Random(files)
    for number in range(files):
        parent = folder / str(number // 1000) / str(number // 25)
        if number % 25 == 0:
            parent.mkdir(parents=True)
        (parent / f"{number}.txt").write_bytes(noise.randbytes(size))


def project(bench: Bench, name: str, make: Callable[[Path], object]) -> Path:
    def commit(folder: Path) -> None:
        (folder / "state.txt").write_text("broken\n")
        (folder / ".gitignore").write_text("\n".join(IGNORED))
        make(folder)
        # One pack with no compression is the quickest, but git takes quadratic time to
        # write it, so the many tiny files stay loose.
        settings = ["core.bigFileThreshold=1k", "core.compression=0", "gc.auto=0"]
        settings += ["user.name=bench", "user.email=bench@example.com"]
        git = ["git", *(word for setting in settings for word in ("-c", setting))]
        for words in ("init -q", "add -A", "commit -qm fixture"):
            bench.command(folder, *git, *words.split()).seconds()

    return once(bench.root / name, commit)


def tree(bench: Bench, files: int, size: int) -> Path:
    name = f"tree-{files}-{size}"
    return project(bench, name, lambda folder: fill(folder / "src", files, size))


def small(bench: Bench) -> Path:
    return tree(bench, 20, 2000)


def large(bench: Bench) -> Path:
    return tree(bench, bench.scaled(50_000), 12_000)


def tiny_files(bench: Bench) -> list[tuple[int, Path]]:
    counts = [bench.scaled(files) for files in (5000, 50_000, 500_000)]
    return [(files, tree(bench, files, 32)) for files in counts]


def node(bench: Bench, files: int) -> Path:
    def make(folder: Path) -> None:
        (folder / "package.json").write_text('{"name": "bench"}\n')
        fill(folder / "node_modules", files, 12_500)

    return project(bench, f"node-{files}", make)


def node_pair(bench: Bench) -> tuple[Path, Path]:
    return node(bench, bench.scaled(40_000)), node(bench, 0)


def c_project(bench: Bench) -> Path:
    def make(folder: Path) -> None:
        (folder / "Makefile").write_text(MAKEFILE)
        (folder / "main.c").write_text("int main(void) { return 0; }\n")
        head = "".join(f"#include <{h}.h>\n" for h in ("stdio", "stdlib", "string"))
        for unit in range(bench.scaled(24)):
            body = "".join(FUNCTION.format(unit=unit, n=n) for n in range(1, 31))
            (folder / f"unit{unit}.c").write_text(head + body)

    return project(bench, "c", make)


def developers_home(bench: Bench) -> Path:
    def make(home: Path) -> None:
        folders = [f"{NVM}/lib/node_modules", f"{NVM}/include/node", ".cargo/registry"]
        folders += [".cargo/git", ".rustup/toolchains/stable", ".rustup/update-hashes"]
        folders += [
            f".pyenv/{name}"
            for name in ("versions/3.12.8", "libexec", "plugins", "pyenv.d")
        ]
        for name in [*folders, *ON_A_DEVELOPERS_PATH]:
            (home / name).mkdir(parents=True)
        for name, programs in ON_A_DEVELOPERS_PATH.items():
            for program in programs.split():
                (home / name / program).touch(0o755)
        for name in (".rustup/settings.toml", ".pyenv/version"):
            (home / name).touch()

    return once(bench.root / "developer", make)


def in_toto(bench: Bench) -> tuple[Path, Path]:
    """The folder of in-toto's programs, and one with a layout and its link."""

    def install(venv: Path) -> None:
        run([sys.executable, "-m", "venv", venv], check=True)
        run([venv / "bin/pip", "install", "-q", IN_TOTO], check=True, stdout=sys.stderr)

    def sign(folder: Path) -> None:
        for program, words in [
            ("openssl", "genpkey -algorithm ed25519 -out key.pem"),
            ("openssl", "pkey -in key.pem -pubout -out key.pub"),
            (f"{programs}/in-toto-run", "-n step --signing-key key.pem -- true"),
        ]:
            bench.command(folder, program, *words.split()).seconds()
        bench.command(folder, programs / "python", "-c", LAYOUT).seconds()

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    programs = once(cache / "terrarium-bench" / IN_TOTO, install) / "bin"
    return programs, once(bench.root / "in-toto", sign)


ALL = [small, large, tiny_files, node_pair, c_project, in_toto]
