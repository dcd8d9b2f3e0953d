use std::{fs, process::Command};

use proptest::prelude::*;
use terrarium_receipt::Tree;

use super::*;
use crate::content::fixtures::{Files, Scene, seeded, two_trees};

fn patch(scene: &Scene, a: &Tree, b: &Tree, prefix: &str) -> String {
    let mut bytes = Vec::new();
    write(&a.diff(b), &scene.objects, prefix.as_bytes(), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn git_apply(scene: &Scene, patch: &str) {
    let file = scene.temp.path().join("patch");
    fs::write(&file, patch).unwrap();
    let output = Command::new("git")
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", scene.temp.path())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CEILING_DIRECTORIES", scene.temp.path())
        .current_dir(&scene.root)
        .arg("apply")
        .arg(file)
        .output()
        .expect("these tests need git");
    assert!(output.status.success(), "{}\n{patch:.4000}", String::from_utf8_lossy(&output.stderr));
}

fn round_trip(scene: &Scene, a: &Tree, b: &Tree) -> String {
    let patch = patch(scene, a, b, "");
    scene.check_out(a);
    git_apply(scene, &patch);
    assert_eq!(&b.diff(&scene.read())[..], [], "{patch:.4000}");
    patch
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn git_applies_every_patch((mut a, b) in two_trees()) {
        // git looks through a link that is to become a folder, and then refuses even its own patch
        // if it meets a loop or another link.
        for (path, (kind, target)) in &mut a {
            if *kind == EntryKind::Link && b.keys().any(|new| new.starts_with(&[path, &b"/"[..]].concat())) {
                *target = b"missing".to_vec();
            }
        }
        let scene = Scene::new();
        let (a, b) = (scene.store(&a), scene.store(&b));
        prop_assume!(a != b);
        let patch = round_trip(&scene, &a, &b);
        prop_assert!(!patch.replace("\r\n", "").contains(|c: char| c.is_control() && !"\n\t\x0c".contains(c)));
    }
}

#[test]
fn an_edit_reads_as_git_would_write_it() {
    let scene = Scene::new();
    let (a, b) = (scene.tree(&[("f", "hello\n")]), scene.tree(&[("f", "hello\nworld")]));
    let expected = "diff --git a/sub/f b/sub/f\n\
        index ce013625030ba8dba906f756967f9e9ca394464a..9db7df02b6026626607ed9643ea24af9dc09c2c9 100644\n\
        --- a/sub/f\n+++ b/sub/f\n@@ -1,1 +1,2 @@\n hello\n+world\n\\ No newline at end of file\n";
    assert_eq!(patch(&scene, &a, &b, "sub"), expected);
    assert_eq!(patch(&scene, &a, &b, "sub/"), expected);
}

#[test]
fn files_links_and_folders_take_each_others_place() {
    let shapes =
        [("p", "text\n"), ("p", ""), ("p", "#!"), ("p", "->q"), ("p/in", "text\n"), ("p/in/x", "->..")];
    for (before, after) in shapes.iter().flat_map(|a| shapes.iter().map(move |b| (a, b))) {
        if before != after {
            let scene = Scene::new();
            round_trip(&scene, &scene.tree(&[*before]), &scene.tree(&[*after]));
        }
    }
}

#[test]
fn a_large_file_goes_as_a_binary_literal() {
    let scene = Scene::new();
    let content = b"a line\n".repeat(MAX_TEXT_BYTES as usize / 7 + 1);
    let large = scene.store(&Files::from([(b"f".to_vec(), (EntryKind::File, content))]));
    assert!(round_trip(&scene, &scene.tree(&[("f", "a line\n")]), &large).contains("GIT binary patch"));
}

#[test]
fn past_the_deadline_the_hunks_are_still_right() {
    let scene = Scene::new();
    let [old, new] = [3, 7].map(|step| (0..500).map(|n| format!("{}\n", n * step % 50)).collect::<String>());
    let mut patch = b"--- a/f\n+++ b/f\n".to_vec();
    write_hunks(&old, &new, Instant::now(), &mut patch).unwrap();
    scene.check_out(&scene.tree(&[("f", &old)]));
    git_apply(&scene, str::from_utf8(&patch).unwrap());
    assert_eq!(scene.read(), scene.tree(&[("f", &new)]));
}
