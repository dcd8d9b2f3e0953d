//! Telling by its path whether a program checks the work or is the work.
//!
//! What a test script runs is often the program under test, which must stay free to change. The
//! less sure it is that the proof depends on a program, the more its path has to say.

/// Whether the path holds a word such as `test` anywhere, as `runtests.py` does.
pub(super) fn mentions_a_check(path: &str) -> bool {
    let path = path.to_lowercase();
    ["test", "check", "spec", "verify", "proof", "assert"].iter().any(|word| path.contains(word))
}

/// Whether a word of the path begins so, as in `ci/verifier.js`.
pub(super) fn suggests_a_check(path: &str) -> bool {
    let starts = ["test", "check", "spec", "verif", "proof"];
    has_word(path, |word| starts.iter().any(|start| word.starts_with(start)))
}

/// Whether a whole word of the path says so, as in `run-tests.sh` but not in `checkout.sh`.
pub(super) fn names_a_check(path: &str) -> bool {
    let words = ["test", "tests", "check", "checks", "spec", "specs", "verify", "proof"];
    has_word(path, |word| words.contains(&word))
}

fn has_word(path: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    path.to_lowercase().split(|c: char| !c.is_alphabetic()).any(is_wanted)
}
