//! What goes through the agent's channel: one [`Request`], and then [`Reply`]s until one ends the call.
//!
//! An [`Ask`] is also the part of the command line that is forwarded. What it cannot say is refused.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use serde::{Deserialize, Serialize};
use terrarium_runner::task::parse_duration;

#[derive(Parser, Serialize, Deserialize)]
pub(super) struct Request {
    #[command(subcommand)]
    pub(super) ask: Ask,
    #[arg(long, global = true)]
    #[serde(default)]
    pub(super) json: bool,
    #[arg(long, short, global = true)]
    #[serde(default)]
    pub(super) quiet: bool,
}

#[derive(Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Ask {
    #[command(subcommand)]
    Gate(GateAsk),
    Run(Box<Spawn>),
    Show(Named),
    Diff(Named),
    Cancel(Named),
    Logs {
        #[command(flatten)]
        run: Named,
        #[arg(long)]
        proof: bool,
        #[arg(long)]
        baseline: bool,
        #[arg(long)]
        setup: bool,
        #[arg(long)]
        raw: bool,
        #[arg(long, short)]
        follow: bool,
    },
    Wait {
        #[command(flatten)]
        run: Named,
        #[arg(long)]
        timeout: Option<String>,
        #[arg(long)]
        allow_unproven: bool,
    },
    Verify {
        #[command(flatten)]
        run: Named,
        #[arg(long)]
        run_id: Option<String>,
        #[arg(long)]
        nonce: Option<String>,
        #[arg(long)]
        challenge: Option<String>,
        #[arg(long)]
        require_proof: bool,
        #[arg(long)]
        allow_unproven: bool,
    },
    List {
        #[arg(long, short = 'n')]
        limit: Option<usize>,
        /// What to call the source. It is only repeated.
        #[arg(skip)]
        workspace: String,
    },
    /// The Stop hook.
    Hook,
    #[command(external_subcommand)]
    Other(Vec<String>),
}

#[derive(Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum GateAsk {
    Arm,
    Status,
    Check,
    Accept(Named),
    Propose {
        #[serde(skip)]
        file: PathBuf,
        #[arg(skip)]
        text: String,
    },
    #[command(external_subcommand)]
    Other(Vec<String>),
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(super) struct Named {
    #[arg(default_value = "last")]
    pub(super) name: String,
}

/// `run`. The client reads the task's file, and no path is sent.
#[derive(clap::Args, Serialize, Deserialize)]
pub(super) struct Spawn {
    #[serde(skip)]
    pub(super) task: Option<PathBuf>,
    #[arg(long)]
    #[serde(skip)]
    pub(super) source: Option<PathBuf>,
    #[arg(skip)]
    pub(super) text: Option<String>,
    #[arg(last = true)]
    pub(super) command: Vec<String>,
    #[arg(long)]
    pub(super) agent: Option<String>,
    #[arg(long)]
    pub(super) model: Option<String>,
    #[arg(long)]
    pub(super) proof: Option<String>,
    #[arg(long, value_parser = parse_duration)]
    pub(super) timeout: Option<Duration>,
    #[arg(long)]
    pub(super) scope: Vec<String>,
    #[arg(long)]
    pub(super) protect: Vec<String>,
    #[arg(long)]
    pub(super) policy: Option<String>,
    #[arg(long)]
    pub(super) challenge: Option<String>,
    #[arg(long)]
    pub(super) from: Option<String>,
    #[arg(long)]
    pub(super) idempotency_key: Option<String>,
    #[arg(long)]
    pub(super) allow_unproven: bool,
    #[arg(long)]
    pub(super) detach: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Reply {
    /// So many bytes follow, for that stream. With none, it only shows that the call goes on.
    Stdout(u64),
    Stderr(u64),
    /// The client is to send its workspace's changes from the locked tree.
    SendTree,
    /// Changes follow. The client answers with null once it has made them.
    Apply,
    Exit(u8),
    Failed {
        code: u8,
        message: String,
        hint: Option<String>,
    },
}
