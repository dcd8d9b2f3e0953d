//! The flags that say how a task is to be run, for every command that runs one.

use std::{path::PathBuf, time::Duration};

use clap::ValueEnum;
use terrarium_receipt::record::{Expectation, Tier};
use terrarium_runner::{
    Result,
    budget::{Caps, parse_cost, parse_tokens},
    job::{MoreOptions, Options},
    remote::{Address, LONGEST_DEADLINE, Remote},
    run::Runner,
    sandbox::TierChoice,
    task::parse_duration,
};

use crate::session::Session;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ExpectFlag {
    /// Something changed, and every test that passed still passes as it was written
    NoRegression,
    /// That, and some test fails on the old code and passes on the new
    Progress,
}

impl From<ExpectFlag> for Expectation {
    fn from(flag: ExpectFlag) -> Self {
        match flag {
            ExpectFlag::NoRegression => Self::NoRegression,
            ExpectFlag::Progress => Self::Progress,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum TierFlag {
    /// Namespaces where they work, and otherwise portable
    #[default]
    Auto,
    /// Landlock and seccomp inside private namespaces
    Namespaces,
    /// Landlock and seccomp alone
    Portable,
}

impl From<TierFlag> for TierChoice {
    fn from(flag: TierFlag) -> Self {
        match flag {
            TierFlag::Auto => Self::Auto,
            TierFlag::Namespaces => Self::Only(Tier::Namespaces),
            TierFlag::Portable => Self::Only(Tier::Portable),
        }
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Other hosts")]
pub(crate) struct RemoteFlags {
    /// Have a remote worker (`terrarium worker`) run it, through this NATS server
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// How long a remote worker's receipt is waited for [default: an hour, and twice the task's time limits]
    #[arg(long, value_name = "DURATION", requires = "remote", value_parser = deadline)]
    deadline: Option<Duration>,
}

fn deadline(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text)?;
    (time <= LONGEST_DEADLINE).then_some(time).ok_or_else(|| "an order is kept for 47h at most".to_owned())
}

impl RemoteFlags {
    // The URL is parsed here and not by clap, whose error would repeat a password.
    fn address(&self) -> Result<Option<Address>> {
        self.remote.as_deref().map(str::parse).transpose()
    }

    /// `options`, for a job that is run where these flags say.
    pub(crate) fn place(&self, options: Options) -> Result<Options> {
        Ok(Options { remote: self.address()?.map(|address| address.to_string()), ..options })
    }

    pub(crate) fn connect<'a>(&self, runner: &'a Runner) -> Result<Option<&'a Remote>> {
        self.address()?.map(|address| runner.connect(&address, self.deadline)).transpose()
    }
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct CapFlags {
    /// The most US dollars to spend in all, such as 5 or 2.50, in place of `max_cost`
    #[arg(long, value_name = "DOLLARS", value_parser = parse_cost)]
    max_cost: Option<u64>,
    /// The most tokens to use in all, such as 500k or 2M, in place of `max_tokens`
    #[arg(long, value_name = "N", value_parser = parse_tokens)]
    max_tokens: Option<u64>,
}

impl CapFlags {
    pub(crate) fn caps(self) -> Caps {
        Caps::new(self.max_cost, self.max_tokens)
    }
}

#[derive(Clone, clap::Args)]
pub(crate) struct JobFlags {
    /// The agent for a task that names none: a preset, or a command line [env: TERRARIUM_AGENT]
    #[arg(long, value_name = "AGENT")]
    agent: Option<String>,
    /// The model for the agent to use
    #[arg(long)]
    model: Option<String>,
    /// The proof for a task that has none
    #[arg(long, value_name = "CMD")]
    pub(super) proof: Option<String>,
    /// What the tests must show, for a task that does not say
    #[arg(long, value_enum)]
    expect: Option<ExpectFlag>,
    /// How long the child may run, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    caps: CapFlags,
    /// A path that may change, for a task that sets no scope (repeatable)
    #[arg(long, value_name = "GLOB")]
    scope: Vec<String>,
    /// A path that may not change, for a task that protects none (repeatable)
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// A built-in policy or a policy file, in place of the task's
    #[arg(long)]
    policy: Option<String>,
    /// The folder to work on, in place of the git top level
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// A value for the receipt to repeat, chosen by whoever will verify it
    #[arg(long, value_name = "TEXT")]
    challenge: Option<String>,
    /// The kind of sandbox
    #[arg(long, env = "TERRARIUM_TIER", hide_env_values = true, value_enum, default_value_t)]
    tier: TierFlag,
}

impl JobFlags {
    pub(crate) fn tier(&self) -> TierChoice {
        self.tier.into()
    }

    pub(crate) fn caps(&self) -> Caps {
        self.caps.caps()
    }

    pub(crate) fn more(&self) -> MoreOptions {
        let mut more = MoreOptions::default();
        more.caps = self.caps();
        more.expect = self.expect.map(Into::into);
        more
    }

    /// Whether any flag was given that says what the work is held to.
    pub(crate) fn sets_terms(&self) -> bool {
        let Self { agent, model, proof, timeout, scope, protect, policy, source, challenge, .. } = self;
        [agent, model, proof, policy, challenge].iter().any(|flag| flag.is_some())
            || timeout.is_some()
            || source.is_some()
            || self.expect.is_some()
            || !(scope.is_empty() && protect.is_empty())
    }

    pub(crate) fn options(self, session: &Session, out: Option<PathBuf>) -> Options {
        let Self { agent, model, proof, timeout, scope, protect, policy, source, challenge, tier, .. } = self;
        let (cwd, tier) = (session.cwd.clone(), tier.into());
        Options {
            cwd,
            agent,
            model,
            proof,
            timeout,
            scope,
            protect,
            policy,
            source,
            challenge,
            tier,
            out,
            ..Options::default()
        }
    }
}
