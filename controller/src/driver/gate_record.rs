//! A project's gate as the store records it. The driver reads it to keep loops out of gated projects.

use std::path::Path;

use terrarium_policies::Host;
use terrarium_receipt::Lock;
use terrarium_runner::{
    Error, Result,
    store::{Store, StoredGate},
};

use super::{Terms, verify_lock};
use crate::gate_state::State;

/// The verified lock of a gate, and the terms that it signs.
pub(crate) struct Locked {
    pub(crate) lock: Lock,
    pub(crate) terms: Terms,
}

/// The error for a gate whose stored state cannot be trusted.
pub(crate) fn damaged(why: &str) -> Error {
    Error::untrusted(format!("the gate is damaged: {why}")).hint(State::Damaged.next())
}

/// A loop's workers are held to their own contract, so none may start where a gate is on.
pub(super) fn refuse_loops(store: &Store, host: &Host, folders: &[&Path]) -> Result<()> {
    let Some(gate) = store.gate_around(folders)? else { return Ok(()) };
    let (state, _) = verify_gate(store, host, &gate)?;
    let why = format!("the gate of {} is {}, so no loop runs", gate.project.display(), state.name());
    Err(Error::input(why).hint(state.next()))
}

/// Gives the state of a gate and, unless it is only armed, its lock. Any error means that it is damaged.
pub(crate) fn verify_gate(store: &Store, host: &Host, gate: &StoredGate) -> Result<(State, Option<Locked>)> {
    let loop_id = match (gate.state.as_deref(), &gate.loop_id) {
        (Some(StoredGate::ARMED), None) => return Ok((State::Armed, None)),
        (Some(StoredGate::LOCKED), Some(id)) => id,
        _ => return Err(damaged("its record is missing, or makes no sense")),
    };
    let stored = store.find_loop(loop_id).map_err(|error| damaged(&error.message))?;
    let (lock, terms) = verify_lock(&stored, store, host).map_err(|error| damaged(&error.message))?;
    if !terms.plan.driven || Path::new(&terms.source) != gate.project {
        return Err(damaged("its lock is not this project's"));
    }
    match State::of_loop(stored.ended.map(|(ending, _)| ending)) {
        State::Damaged => Err(damaged("its loop has ended")),
        state => Ok((state, Some(Locked { lock, terms }))),
    }
}
