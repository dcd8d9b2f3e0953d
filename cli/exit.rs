//! Exit codes. They are the same in every output mode.

use rustix::process::Signal;
use terrarium_controller::batch::{BatchStatus, Member};
use terrarium_receipt::Verdict;
use terrarium_runner::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    /// The work did not pass.
    NotPassed,
    /// Bad usage or bad input. Nothing ran.
    BadInput,
    /// A receipt cannot be trusted.
    Untrusted,
    /// terrarium or the host failed.
    HostFailed,
    /// `loop tick`, or a `wait` that timed out: the work goes on.
    GoesOn,
    Cancelled(Signal),
    /// The code of another process, which has said why.
    Relayed(u8),
}

impl Exit {
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::NotPassed => 1,
            Self::BadInput => 2,
            Self::Untrusted => 3,
            Self::HostFailed => 4,
            Self::GoesOn => 75,
            Self::Relayed(code) => code,
            Self::Cancelled(signal) => 128 + signal.as_raw() as u8,
        }
    }

    /// The exit of the command that ran, or waited for, a run with this verdict.
    pub(crate) fn of_run(verdict: Verdict, allow_unproven: bool) -> Self {
        match verdict {
            Verdict::Passed => Self::Success,
            Verdict::Unproven if allow_unproven => Self::Success,
            Verdict::Error => Self::HostFailed,
            _ => Self::NotPassed,
        }
    }

    /// The same for a batch. It is the host's failure if runs ended in `error` and none was judged.
    pub(crate) fn of_batch(standing: &BatchStatus) -> Self {
        let mut verdicts = Vec::new();
        for run in &standing.runs {
            match run {
                Member::Ended(receipt) => verdicts.push(receipt.result().verdict),
                Member::Lost(_, error) if standing.ok == Some(false) => return error.kind.into(),
                _ => {}
            }
        }
        verdicts.retain(|verdict| *verdict != Verdict::Cancelled);
        match standing.ok {
            None => Self::GoesOn,
            Some(true) => Self::Success,
            _ if !verdicts.is_empty() && verdicts.iter().all(|v| *v == Verdict::Error) => Self::HostFailed,
            _ => Self::NotPassed,
        }
    }
}

impl From<ErrorKind> for Exit {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Refused => Self::NotPassed,
            ErrorKind::Input => Self::BadInput,
            ErrorKind::Untrusted => Self::Untrusted,
            ErrorKind::Host => Self::HostFailed,
        }
    }
}
