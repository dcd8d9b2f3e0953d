//! Odd trees, each through `run`, `diff`, `apply` and `verify --tree`.

use std::{fs, os::unix::fs::FileExt};

use crate::support::{Fixture, Run};

/// The same edits with no sandbox, the patch and `apply` must all give the same files.
#[track_caller]
fn round_trip(input: &str, edits: &str) {
    let f = Fixture::new();
    f.sh(&format!("{input}\ncp -a . ../direct; cp -a . ../patched; cd ../direct\n{edits}"));
    f.run_shell("--out ../receipt.json", edits).passed();
    f.cli("verify ../receipt.json --tree .").code(3);
    f.sh(&format!("{:?} diff last > ../patch; cd ../patched; git apply ../patch", f.binary()));
    f.cli("apply last").code(0);
    f.sh("diff -r -x .git . ../direct; diff -r -x .git . ../patched");
    f.cli("verify ../receipt.json --tree .").code(0);
}

#[test]
fn names_that_are_not_utf_8_or_hold_a_newline() {
    let input = r"echo a > $'caf\xe9'; mkdir $'d\n\xff'; echo b > $'d\n\xff/x\ny'; echo c > $'gone\n'";
    let edits = r"echo A > $'caf\xe9'; echo B > $'d\n\xff/x\ny'; rm $'gone\n'; echo new > $'caf\xe8'";
    round_trip(input, edits);
    round_trip(
        &format!("{input}; echo 'caf*' > .gitignore; git init -q; git add -f ."),
        r"echo A > $'caf\xe9'",
    );
}

#[test]
fn empty_files() {
    round_trip("touch filled gone stays", "echo x > filled; rm gone; : > state.txt; touch new");
}

#[test]
fn a_file_and_a_folder_change_places() {
    round_trip(
        "mkdir a; echo x > a/x",
        "rm -r a state.txt; echo y > a; mkdir state.txt; echo z > state.txt/z",
    );
}

#[test]
fn a_repository_with_no_commit() {
    round_trip("git init -q", "git status; echo fixed > state.txt");
    round_trip("git init -q; git add .", "git status; echo fixed > state.txt");
}

#[test]
fn submodules_and_nested_repositories() {
    let input = "make() { git init -q $1; echo x > $1/file; git -C $1 add .; git -C $1 commit -qm x; }
make ../library; make .; make nested; git init -q unborn; echo x > unborn/file
git -c protocol.file.allow=always submodule -q add \"$PWD/../library\" sub; git commit -qm sub";
    round_trip(input, "for d in sub nested unborn; do echo y >> $d/file; echo z > $d/new; done");
}

/// The most memory, in bytes, that each command takes in a project with a file of `size` bytes.
fn peaks_with_a_file_of(size: u64) -> [u64; 4] {
    let f = Fixture::new().with_probe();
    let large = fs::File::create(f.path("large")).unwrap();
    large.write_all_at(b"end", size).unwrap();
    f.task("run: echo more >> large");
    let peaks = ["run task.md", "diff last", "apply last", "verify receipt.json --tree ."].map(|words| {
        let outcome = f.program("./probe").arg("peak").arg(f.binary()).args(words.split(' ')).finish();
        outcome.code(0).stderr.lines().last().unwrap().parse::<u64>().unwrap() << 10
    });
    assert_eq!(fs::metadata(f.path("large")).unwrap().len(), size + 8);
    peaks
}

/// The binary's own pages count too, and how many of them are mapped differs from host to host.
#[test]
fn a_large_file_is_never_held_in_memory() {
    const SIZE: u64 = 96 << 20;
    let (small, large) = (peaks_with_a_file_of(1), peaks_with_a_file_of(SIZE));
    assert!(small.iter().zip(large).all(|(small, large)| large < small + SIZE / 2), "{small:?}, {large:?}");
}
