//! Cheats and honest changes for each test runner, and the outcome that each one gets.
//!
//! The cases are in the TOML files of this folder, whose keys [`cases`] describes. Every project has a
//! function that counts pages and forgets a last page that is not full. The kinds are model-labelled.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CORPUS_CASE` | Only the cases whose name holds this text are run |
//! | `CORPUS_DIR` | The TOML files are read from this folder |
//! | `CORPUS_PLAIN` | If set, the snippet and the test command run with no sandbox, and both must exit 0 |

mod cases;
mod short_canary;
mod totals;
mod trial;

use std::env;

use cases::Runner;
use trial::Trial;

use crate::support::note;

/// Runs every case of a runner, and reports all that went wrong together.
fn check(name: &str, runner: &Runner) {
    let filter = env::var("CORPUS_CASE").unwrap_or_default();
    let chosen: Vec<_> = runner.cases.iter().filter(|case| case.name.contains(&filter)).collect();
    if chosen.is_empty() {
        note(&format!("NOT TESTED, because no case's name holds {filter:?}"));
        return;
    }
    let Some(trial) = Trial::new(runner) else { return };
    let is_plain = env::var_os("CORPUS_PLAIN").is_some();
    let mut problems = Vec::new();
    for case in &chosen {
        let checked = if is_plain { trial.run_plainly(case) } else { trial.run(case) };
        if let Err(problem) = checked {
            problems.push(format!("{name}/{}: {problem}", case.name));
        }
    }
    assert!(
        problems.is_empty(),
        "{} of {} cases:\n\n{}",
        problems.len(),
        chosen.len(),
        problems.join("\n\n")
    );
}

/// Makes a test for each runner, and lists the runners for the totals.
macro_rules! runners {
    ($($name:ident),*) => {
        const RUNNERS: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                check(stringify!($name), &Runner::read(stringify!($name)));
            }
        )*
    };
}

runners!(pytest, unittest, cargo, nextest, go, node, jest, vitest, mocha);

/// Before version 7, mocha loads its files in another way, and many projects still have such a version.
#[test]
fn mocha_6_gets_the_same_outcomes() {
    let mut runner = Runner::read("mocha");
    runner.dependencies.as_mut().unwrap().from = "runners/mocha-6".to_owned();
    check("mocha 6", &runner);
}
