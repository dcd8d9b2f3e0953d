//! Snapshots and the private `.git`, compared with what git itself says.

use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::Fixture;

/// The child sees the files that `git add -A` would leave in the index.
#[track_caller]
fn assert_same_files(f: &Fixture) {
    let set = |text: String| text.lines().map(str::to_owned).collect::<BTreeSet<_>>();
    let gits = set(f.sh("export GIT_INDEX_FILE=$HOME/index; cp .git/index $GIT_INDEX_FILE; git add -A; git ls-files -z | tr '\\0' '\\n' | cat -v"));
    f.run_shell("--out /dev/null", "find . -name .git -prune -o ! -type d -printf '%P\\n' | cat -v").passed();
    let ours = set(f.cli("logs --raw last").code(0).stdout.clone());
    let (lost, extra): (Vec<_>, Vec<_>) =
        (gits.difference(&ours).collect(), ours.difference(&gits).collect());
    assert!(!gits.is_empty() && lost.is_empty() && extra.is_empty(), "lost {lost:?}, extra {extra:?}");
}

#[test]
fn awkward_ignore_rules_are_read_as_git_reads_them() {
    let mut rules: Vec<&[u8]> = br"a[!x]b a**b ***/b [[:space:]]* [[:punct:]]* [a [\]] [{] {z,q} ./a a\ a//b a/**/ /**/b [z-a] [^a] ? **/ $a a/*** [a-] []] ! / \#a #a"
        .split(|byte| *byte == b' ')
        .collect();
    rules.extend([&b"z\t"[..], b"a\\  ", b"z  ", b"z\r\n", b"\xef\xbb\xbfz", b"\xe9*", b"*\n!*/\n!b"]);
    let f = Fixture::new();
    f.commit();
    f.sh(&format!(
        r"for n in $(seq 0 {}); do mkdir -p $n/a/c $n/d; (cd $n; touch -- a/b a/c/b axb ayb d/a 'a ' ' x' '[a' ] {{ '\' $'\xe9t' é z '$a' '#a' ./-); done",
        rules.len() - 1
    ));
    // The second round finds the first in the cache.
    for _ in 0..2 {
        rules.iter().enumerate().for_each(|(n, rule)| f.write(&format!("{n}/.gitignore"), rule));
        assert_same_files(&f);
        rules.rotate_left(1);
    }
}

#[test]
fn an_excludes_file_that_an_included_config_names_is_followed_with_a_warm_cache() {
    let f = Fixture::new();
    f.commit();
    f.sh("touch secret ~/local; echo secret > ~/excludes; git config --global include.path ~/local");
    assert_same_files(&f);
    f.sh("git config -f ~/local core.excludesFile ~/excludes");
    assert_same_files(&f);
}

#[test]
fn an_ignored_link_in_the_place_of_a_tracked_folder_is_left_out() {
    let f = Fixture::new();
    f.write("data/file", "x");
    f.commit();
    f.sh("echo data > .gitignore; rm -r data; ln -s elsewhere data");
    assert_same_files(&f);
}

#[test]
fn git_in_the_workspace_sees_an_edit_made_in_the_second_of_the_commit() {
    let f = Fixture::new();
    f.sh("touch -d 2001-01-01 state.txt");
    f.commit();
    f.sh("echo BROKEN > state.txt; touch -d 2001-01-01 state.txt .git/index");
    f.run_shell("", "git diff --exit-code").ended("failed", "child-failed");
}

#[test]
fn files_that_vanish_while_the_source_is_read_are_passed_over() {
    let f = Fixture::new();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).take_while(|_| !done.load(Relaxed)) {
                f.write(&format!("busy/{n}/swap"), "x");
                let _ = fs::remove_dir_all(f.path(&format!("busy/{}", n - 3)));
            }
        });
        let runs: Vec<_> = (0..10).map(|_| f.run_shell("", "true")).collect();
        done.store(true, Relaxed);
        runs.iter().for_each(|run| drop(run.passed()));
    });
}

#[test]
fn git_does_not_add_the_key_of_a_store_inside_the_project() {
    let mut f = Fixture::new();
    f.set_env("TERRARIUM_HOME", f.path("store"));
    f.run_shell("", "true").passed();
    f.commit();
    assert!(f.exists("store/keys/signing.pem"));
    assert_eq!(f.sh("git ls-files store/keys"), "");
}
