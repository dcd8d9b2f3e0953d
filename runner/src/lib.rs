//! The sandbox, the workspace and the store behind the `terrarium` command.
//!
//! A task becomes a [`job::Job`] by passing every check that needs no run. A [`run::Runner`] takes
//! its [`snapshot`], runs it in the [`sandbox`], and signs the result into the [`store`], from
//! where [`verify`] reads it back.
//!
//! What is public here keeps working in every later release. A program that only reads receipts
//! needs no more than `terrarium-receipt`.

// The layers, from the lowest. Each imports only from those before it.
mod base;

mod content;

pub mod store;

mod host;

mod spec;

mod proof;

pub mod job;

pub mod run;

mod services;

pub use base::{
    budget,
    cancel::Cancel,
    cancel_fifo::CancelFifo,
    config,
    error::{Context, Error, ErrorKind, Result},
    files, waiting,
    watch::Watch,
};
pub use content::{apply, merge, patch, rules};
pub use host::snapshot;
pub use proof::{evidence, terms::ProofTerms};
pub use services::{archive, delivery, doctor, remote, verify};
pub use spec::{shell, task};

/// The sandbox that a run's programs are started in.
pub mod sandbox {
    pub use crate::{
        base::progress::Stream,
        host::launcher::{Sandbox, TierChoice, warm_up},
    };

    /// Becomes a sandbox's supervisor or a test runner's hook, and never returns, if this process was
    /// started as one.
    ///
    /// Every binary that runs tasks calls this first in its `main`.
    pub fn supervise_if_asked() {
        terrarium_sandbox::supervise_if_asked();
        crate::proof::hooks::run_if_asked();
        crate::spec::agent::ripgrep::run_if_asked();
    }
}

#[deprecated(note = "use `CancelFifo`")]
pub type Doorbell = CancelFifo;

/// The former names of [`run::agent_ipc`].
pub mod door {
    use crate::run::agent_ipc;

    #[deprecated(note = "use `run::agent_ipc::AgentListener`")]
    pub type Door = agent_ipc::AgentListener;

    #[deprecated(note = "use `run::agent_ipc::AgentClient`")]
    pub type Inside = agent_ipc::AgentClient;

    #[deprecated(note = "use `run::agent_ipc::TreeExchange`")]
    pub type Intake<'a> = agent_ipc::TreeExchange<'a>;

    #[deprecated(note = "use `run::agent_ipc::Connection`")]
    pub type Line = agent_ipc::Connection;
}
