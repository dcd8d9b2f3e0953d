//! A carried build is never taken for one of a tree that it was not built from.

use crate::support::in_each_tier;

#[test]
fn a_change_that_no_mtime_shows_outdates_a_carried_build() {
    in_each_tier(|f, _| {
        f.sh("echo target > .gitignore; mkdir target; touch -d 2001-01-01 state.txt old; touch -d 2002-01-01 target/out");
        for change in ["ln -sf old state.txt", "touch new", "rm old"] {
            f.run_task(&format!(
                "run: {change}\ncarry: [target]\nproof: test -e target/out; test state.txt -nt target/out"
            ))
            .passed();
        }
    });
}
