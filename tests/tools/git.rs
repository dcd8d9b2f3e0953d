//! git works in a sandbox.

use crate::{fixture_with, project::in_both_tiers, support::changed_paths};

#[test]
fn a_child_can_move_a_folder_and_commit() {
    let Some(mut f) = fixture_with("git") else { return };
    f.write(".gitignore", "receipt.json\nnode_modules\n");
    f.write("package.json", "{}");
    f.write("node_modules/carried.js", "");
    f.write("old/file", "text");
    f.commit();
    let head = f.sh("git rev-parse HEAD");
    in_both_tiers(&mut f, |f| {
        let script = r#"clean() { git status --porcelain > "$TMPDIR/status" 2>&1; diff /dev/null "$TMPDIR/status"; }
            clean; git mv old new; git commit -m move; clean
            test "$(git log --format=%an | xargs)" = 'terrarium test'"#;
        assert_eq!(changed_paths(&f.run_shell("", script).passed()), ["new/file", "old/file"]);
        assert_eq!(f.sh("git rev-parse HEAD; git status --porcelain"), head);
    });
}

#[test]
fn the_default_identity_yields_to_any_other() {
    let Some(mut f) = fixture_with("git") else { return };
    let script = r#"git init "$TMPDIR/own"; cd "$TMPDIR/own"
        commits_as() { git commit --allow-empty -m x; test "$(git log -1 --format='%an %cn')" = "$1 $1"; }
        commits_as terrarium
        git config --global user.name global; commits_as global
        git config user.name local; commits_as local"#;
    in_both_tiers(&mut f, |f| drop(f.run_shell("", script).passed()));
}
