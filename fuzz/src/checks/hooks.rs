//! The output of Go's and Rust's test programs.

use super::{doctest, go, libtest};

/// No test is found that the output does not name.
pub fn read_output(output: &str) {
    let mut of_go = go::Output::default();
    for line in output.lines() {
        let _ = (of_go.read(line), doctest::parse(line));
    }
    assert!(of_go.tests.keys().all(|name| output.contains(name)));

    let planned = output.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    assert!(libtest::read_log(output, &planned).iter().all(|(name, _)| planned.contains(name)));
}
