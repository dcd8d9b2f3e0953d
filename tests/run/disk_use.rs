//! The disk limit counts files wherever they are put.

use crate::support::{Fixture, changed_paths};

const FILL: &str = "for n in 1 2 3 4; do head -c 3M /dev/zero > $n; done";
const LIMIT: &str = "[limits]\ndisk = '8MiB'";

#[test]
fn files_in_closed_or_deep_folders_count() {
    let f = Fixture::new().ordinary_user();
    let deep = |levels| format!("d=$(printf 'd/%.0s' $(seq {levels})); mkdir -p $d; cd $d");
    for enter in ["mkdir -m 300 d; cd d".to_owned(), deep(200), deep(450)] {
        let run = f.run_shell(&f.policy(LIMIT), &format!("cd $HOME; {enter}; {FILL}"));
        assert_eq!(run.ended("failed", "limit-exceeded")["limit"], "disk", "{enter}");
    }
}

#[test]
fn a_closed_folder_is_no_fault_in_itself() {
    let f = Fixture::new().ordinary_user();
    let result = f.run_shell(&f.policy(LIMIT), "mkdir d; touch d/file; chmod 0 d").passed();
    assert_eq!(changed_paths(&result), ["d/file"]);
}
