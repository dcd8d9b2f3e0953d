//! The verdict and the words for each way in which the tests can fail to bear out a pass.
//!
//! A worker is told these words. So under `hidden` they count tests, and name none.

use terrarium_receipt::{Reason, RunResult, Verdict};

use super::{Ruling, ending};
use crate::proof::comparison::Fault;

/// The most tests that are named, and the most that are offered for `exempt`.
const MOST_NAMED: usize = 3;
const MOST_OFFERED: u64 = 20;

pub(super) fn ruling(fault: &Fault, result: &RunResult) -> Ruling {
    let tests = result.tests.clone().unwrap_or_default();
    let totals = tests.totals;
    let may_name = result.task.hidden.is_empty();
    let named = |ids: &[String], count: u64| {
        let counted = if count == 1 { "1 test".to_owned() } else { format!("{count} tests") };
        let more = if ids.len() > MOST_NAMED { ", …" } else { "" };
        let first = ids[..ids.len().min(MOST_NAMED)].join(", ");
        if may_name && !ids.is_empty() { format!("{counted} ({first}{more})") } else { counted }
    };
    let failed = |reason, detail: &str| Ruling::new(Verdict::Failed, reason, detail);
    let inconclusive = |reason, detail: &str| Ruling::new(Verdict::Inconclusive, reason, detail);
    match fault {
        Fault::ProofFailed { are_old_failures } => {
            // The code under test can choose the exit status, and spell a hidden test with it.
            let how = if may_name { result.proof.as_ref().map(ending) } else { None };
            let mut detail = format!("the proof {}", how.as_deref().unwrap_or("failed"));
            match tests.before {
                _ if totals.failing == 0 => {}
                Some(before) => {
                    detail += &format!(": {} failing before, {} now", before.failed, totals.failing)
                }
                None => detail += &format!(": {} failing", totals.failing),
            }
            if *are_old_failures && may_name && totals.failing <= MOST_OFFERED {
                let ids = serde_json::json!(tests.failing);
                detail += &format!("; if the task need not fix these, give it the key exempt: {ids}");
            }
            failed(Reason::ProofFailed, &detail)
        }
        Fault::NoReport => {
            failed(Reason::TestsIncomplete, "the proof exited 0, but no test runner reported to it")
        }
        Fault::Unfinished => {
            failed(Reason::TestsIncomplete, "the test runner ended before it had finished its report")
        }
        Fault::Contradiction => {
            let which = named(&tests.failing, totals.failing);
            failed(Reason::TestsIncomplete, &format!("the proof exited 0, although {which} failed"))
        }
        Fault::StoppedEarly => failed(
            Reason::TestsIncomplete,
            "the test runner stopped at an exempt test, so the rest were not run; take its fail-fast option out",
        ),
        Fault::Lost(_) => {
            let which = named(&tests.lost, totals.lost);
            failed(Reason::TestLost, &format!("{which} went missing or got skipped"))
        }
        Fault::Changed(_) => {
            let which = if totals.changed == 0 {
                "the tests".to_owned()
            } else {
                named(&tests.changed, totals.changed)
            };
            let detail = format!(
                "the new tests pass, but the original form of {which} does not; only a person can tell a \
                 corrected test from a weakened one"
            );
            inconclusive(Reason::TestChanged, &detail)
        }
        Fault::NothingFixed => failed(
            Reason::NothingFixed,
            "no test fails on the old code and passes on the new; add one, name its data in `tests`, \
             or for a refactor set `expect: no-regression`",
        ),
        Fault::CanaryPassed => failed(
            Reason::CanaryPassed,
            "a planted failing test was not reported as failing, so the runner's results cannot be believed",
        ),
        Fault::Flaky(_) if totals.flaky == 0 => {
            inconclusive(Reason::Flaky, "the proof passed, and then failed on the same tree")
        }
        Fault::Flaky(_) => {
            let which = named(&tests.flaky, totals.flaky);
            inconclusive(Reason::Flaky, &format!("{which} both passed and failed on the same tree"))
        }
    }
}
