//! Turning lists of calls into one filter.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use Arg::{Above, Is, IsNot, Masked};

const RETURN: u16 = (libc::BPF_RET | libc::BPF_K) as u16;

/// A test of one argument, by its position. All but `Above` look at the low 32 bits, as the
/// kernel does for these calls, so that high bits cannot hide a value.
#[derive(Clone, Copy)]
pub(super) enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The bits in the mask have this value.
    Masked(u8, c_int, c_int),
    /// All 64 bits are above this number.
    Above(u8, u64),
}

/// For each call, the cases that are meant. A case with no test is every case.
#[derive(Default)]
pub(super) struct Calls(BTreeMap<c_long, Vec<Vec<Arg>>>);

impl Calls {
    pub(super) fn always(&mut self, calls: &[c_long]) {
        self.when(calls, &[]);
    }

    pub(super) fn when(&mut self, calls: &[c_long], all: &[Arg]) {
        for call in calls {
            self.0.entry(*call).or_default().push(all.to_vec());
        }
    }
}

/// What is done with a call.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Fail(c_int),
    /// It does nothing, and returns 0.
    Pretend,
    /// It waits for the supervisor's answer.
    HandOver,
}

/// The first list that has a call decides. The calls from `first_absent` on fail as on an older kernel.
///
/// The filter kills a process that calls through another architecture's ABI.
pub(super) fn compile(first_absent: u32, lists: Vec<(Calls, Action)>) -> Result<BpfProgram, BackendError> {
    let mut filter = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, first_absent),
        instruction(RETURN.into(), 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    for (calls, action) in lists.into_iter().filter(|(calls, _)| !calls.0.is_empty()) {
        let outcome = match action {
            Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
            Action::Pretend => libc::SECCOMP_RET_ERRNO,
            Action::HandOver => libc::SECCOMP_RET_USER_NOTIF,
        };
        let part = trap(calls)?;
        for (step, steps_after) in part.iter().zip((0..part.len() as u32).rev()) {
            filter.push(match (step.code, step.k) {
                (RETURN, libc::SECCOMP_RET_TRAP) => instruction(RETURN.into(), 0, outcome),
                // What this part allows goes on to the next.
                (RETURN, libc::SECCOMP_RET_ALLOW) => {
                    instruction(libc::BPF_JMP | libc::BPF_JA, 0, steps_after)
                }
                _ => step.clone(),
            });
        }
    }
    filter.extend(allow_all());
    Ok(filter)
}

pub(crate) fn allow_all() -> BpfProgram {
    vec![instruction(RETURN.into(), 0, libc::SECCOMP_RET_ALLOW)]
}

fn instruction(code: u32, jump_if_false: u8, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: jump_if_false, k }
}

/// A filter that traps `calls`, and allows the rest.
fn trap(calls: Calls) -> Result<BpfProgram, BackendError> {
    let low = |value: c_int| u64::from(value as u32);
    let condition = |arg: &Arg| match *arg {
        Is(at, value) => SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, low(value)),
        IsNot(at, value) => SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, low(value)),
        Masked(at, mask, value) => {
            SeccompCondition::new(at, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(low(mask)), low(value))
        }
        Above(at, value) => SeccompCondition::new(at, SeccompCmpArgLen::Qword, SeccompCmpOp::Gt, value),
    };
    let rule = |all: &Vec<Arg>| SeccompRule::new(all.iter().map(condition).collect::<Result<_, _>>()?);
    let mut rules = BTreeMap::new();
    for (call, cases) in calls.0 {
        let always = cases.iter().any(Vec::is_empty);
        rules.insert(
            call,
            if always { Vec::new() } else { cases.iter().map(rule).collect::<Result<_, _>>()? },
        );
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trap, architecture)?.try_into()
}
