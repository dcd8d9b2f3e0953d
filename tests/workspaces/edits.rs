//! What a program changes is read back the same from every back end.

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::Value;

use super::{BACK_ENDS, Project, projects};
use crate::support::{changed_paths, text};

const PATHS: [&str; 10] = ["a", "a/a", "a/a/a", "a/a/b", "a/b", "b", "b/a", "b/b", "c", "d/a"];

/// Each acts on `$p`, and may use another path `$q` and a number `$n`. One that cannot apply fails.
const EDITS: [&str; 13] = [
    "rm -rf $p",
    "echo $n >> $p",
    "rm -rf $p; mkdir -p $p",
    "rm -rf $p; mkdir -p $p/a; echo $n > $p/b",
    "rm -rf $p; echo $n > $p",
    "rm -rf $p; ln -s ${q##*/} $p",
    "test -f $p && chmod +x $p",
    "test -f $p && chmod 600 $p",
    "echo $n > $p.log",
    "touch -c $p",
    "rm -rf $q; mv -T $p $q",
    "mv -T $p moved$n",
    "mv -T $p aside && mv -T aside $p",
];

/// It comes last: in an overlay `mv` copies a folder, which parts its files from their hard links.
const HARD_LINK: &str = "test -f $p && ln -f $p $q && echo $n >> $q";

/// Prints every file's content, executable bit and link target.
const LIST: &str = "{ find . -type f -exec sha256sum {} +; find . -type f -perm -100; \
    find . -type l -printf '%p -> %l\\n'; } | sort";

fn script() -> impl Strategy<Value = String> {
    let edit = |edits: &[&'static str]| {
        (select(edits.to_vec()), select(&PATHS[..]), select(&PATHS[..]), 0..3)
            .prop_map(|(edit, p, q, n)| format!("p={p} q={q} n={n}; ({edit}) 2>/dev/null || true\n"))
    };
    (vec(edit(&EDITS), 1..9), vec(edit(&[HARD_LINK]), 0..3))
        .prop_map(|(edits, links)| edits.concat() + &links.concat())
}

/// Gives the result, and what the child saw before and after its edits, apart from ignored files.
fn edit(p: &Project, flags: &str, script: &str) -> (Value, String, String) {
    let child = format!("{LIST}\necho ===\n{script}\n{LIST} | grep -v '[.]log$'");
    let result = p.run(flags, &child, &format!("{LIST}\nfind . -type d -empty")).passed();
    let log = p.log("");
    let (before, after) = log.split_once("===\n").unwrap();
    assert_eq!(p.log("--proof"), after, "with {}, the proof did not see the output tree", p.kind);
    (result, before.to_owned(), after.to_owned())
}

#[test]
fn every_back_end_gives_the_same_change_set_and_shows_it_to_the_proof() {
    let all: Vec<_> = BACK_ENDS.into_iter().filter_map(|(kind, tier)| Project::new(kind, tier)).collect();
    let mut inputs = Vec::new();
    for p in &all {
        p.f.sh("mkdir -p a/a b; for f in a/a/a a/a/b a/b b/a c; do echo $f > $f; done");
        p.f.sh("chmod +x a/b; ln -s a b/b");
        inputs.push(p.f.sh(LIST));
    }
    let config = Config {
        cases: 10,
        max_shrink_iters: 20,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(script(), script()), |(first, second)| {
        let mut changes = Vec::new();
        for (p, input) in all.iter().zip(&inputs) {
            let (draft, before, drafted) = edit(p, "", &first);
            assert_eq!(&before, input, "with {}, the child did not see the input", p.kind);
            let (result, before, _) = edit(p, &format!("--from {}", text(&draft["runId"])), &second);
            assert_eq!(before, drafted, "with {}, the child did not see the draft", p.kind);
            changes.push([draft, result].map(|run| (run["changes"].clone(), run["outputTree"].clone())));
            assert_eq!(changes.last(), changes.first(), "{} differs from a copy", p.kind);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_folder_that_is_made_again_has_lost_its_files() {
    for p in projects() {
        let child = "rm -r src; mkdir -p src/deep; echo first > src/lib.txt";
        let result = p.run("", child, "test ! -e src/deep && grep -q first src/lib.txt").passed();
        assert_eq!(changed_paths(&result), ["src/deep/inner.txt"]);
    }
}

#[test]
fn a_protected_file_that_the_proof_rewrites_is_caught() {
    for p in projects() {
        p.run("--protect src", "echo fixed > state.txt", "touch src/lib.txt").passed();
        for proof in [
            "touch -r src/lib.txt when; echo FIRST > src/lib.txt; touch -r when src/lib.txt",
            "ln src/lib.txt alias; echo more >> alias",
            "rm src/lib.txt",
            "rm -r src/deep; mkdir src/deep",
            "mv src/deep elsewhere; ln -s ../elsewhere src/deep",
        ] {
            p.run("--protect src", "echo fixed > state.txt", proof).ended("failed", "protected-path");
        }
    }
}
