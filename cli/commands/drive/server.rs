//! The controller's side of the agent's channel. Whoever calls is the agent, and nothing that it says is trusted.

use std::{
    io::{Read, Write},
    process::{Command, Stdio},
    sync::{
        Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, Scope, ScopedJoinHandle},
    time::Duration,
};

use serde::Serialize;
use serde_json::json;
use terrarium_controller::gate::InteractiveSession;
use terrarium_receipt::{RunId, Tree};
use terrarium_runner::{
    Cancel, Context, Error, Result,
    run::{
        Runner, Stream, Unobserved,
        agent_ipc::{AgentListener, Connection, TreeExchange},
    },
    snapshot::Snapshot,
    store::StoredRun,
};

use super::{
    children::Children,
    protocol::{Ask, GateAsk, Named, Reply, Request},
};
use crate::{
    commands::{gate::status_sheet, hook::stop_answer, list},
    exit::Exit,
    output::{Paint, audience, text},
};

/// A further caller waits until one has ended.
const MOST_CALLS: usize = 32;
/// How often a long call finds out whether its caller is still there.
pub(super) const PULSE: Duration = Duration::from_millis(200);

pub(super) struct Server<'a> {
    pub(super) runner: &'a Runner,
    pub(super) interactive: &'a InteractiveSession<'a>,
    pub(super) snapshot: &'a Snapshot,
    pub(super) children: Mutex<Children>,
    /// This is cancelled when the agent has ended.
    pub(super) closed: Cancel,
    intake: TreeExchange<'a>,
    agent: RunId,
}

/// One call, and how its caller wants to be answered.
pub(super) struct Call {
    line: Connection,
    pub(super) json: bool,
    pub(super) quiet: bool,
}

impl Call {
    pub(super) fn write(&mut self, stream: Stream, bytes: impl AsRef<[u8]>) -> Result<()> {
        let length = bytes.as_ref().len() as u64;
        self.line.send(&if stream == Stream::Stdout {
            Reply::Stdout(length)
        } else {
            Reply::Stderr(length)
        })?;
        self.line.write_all(bytes.as_ref()).cannot("answer the agent")
    }

    /// Gives the result as `document` or as `plain` text, whichever was asked for.
    pub(super) fn answer(&mut self, document: &impl Serialize, plain: String) -> Result<()> {
        let document = || serde_json::to_string_pretty(document).map(|json| text::json(&json) + "\n");
        let text = if self.json { document().cannot("encode JSON")? } else { plain };
        self.write(Stream::Stdout, text)
    }
}

impl<'a> Server<'a> {
    pub(super) fn new(
        runner: &'a Runner,
        interactive: &'a InteractiveSession<'a>,
        snapshot: &'a Snapshot,
        intake: TreeExchange<'a>,
        agent: RunId,
        closed: Cancel,
    ) -> Self {
        Self { runner, interactive, snapshot, intake, agent, closed, children: Mutex::default() }
    }

    /// Answers calls until the agent has ended.
    pub(super) fn serve<'s>(&'s self, mut listener: AgentListener, scope: &'s Scope<'s, '_>) -> Result<()> {
        let mut calls: Vec<ScopedJoinHandle<'_, ()>> = Vec::new();
        while let Some(line) = listener.accept(&self.closed)? {
            let answer = move || self.answer(Call { line, json: false, quiet: false }, scope);
            match thread::Builder::new().spawn_scoped(scope, answer) {
                Ok(call) => calls.push(call),
                Err(error) => tracing::warn!(%error, "a call of the agent was dropped"),
            }
            loop {
                calls.retain(|call| !call.is_finished());
                if calls.len() < MOST_CALLS || self.closed.sleep(PULSE) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn answer<'s>(&'s self, mut call: Call, scope: &'s Scope<'s, '_>) {
        let outcome = call.line.receive().and_then(|Request { ask, json, quiet }| {
            (call.json, call.quiet) = (json, quiet);
            self.dispatch(ask, &mut call, scope)
        });
        let reply = match outcome {
            Ok(exit) => Reply::Exit(exit.code()),
            Err(Error { kind, message, hint }) => {
                Reply::Failed { code: Exit::from(kind).code(), message, hint }
            }
        };
        if let Err(error) = call.line.send(&reply) {
            tracing::debug!(%error, "the agent did not wait for its answer");
        }
    }

    fn dispatch<'s>(&'s self, ask: Ask, call: &mut Call, scope: &'s Scope<'s, '_>) -> Result<Exit> {
        let switch = |name: &str, is_on: bool| is_on.then(|| format!("--{name}"));
        let value = |name: &str, value: Option<String>| value.map(|value| format!("--{name}={value}"));
        match ask {
            Ask::Gate(ask) => self.gate(ask, call),
            Ask::Hook => self.stop(call),
            Ask::Run(spawn) => self.spawn(*spawn, call, scope),
            Ask::Show(run) => self.relay("show", &run, &[], call),
            Ask::Diff(run) => self.relay("diff", &run, &[], call),
            Ask::Cancel(run) => self.relay("cancel", &run, &[], call),
            Ask::Logs { run, proof, baseline, setup, raw, follow } => {
                let flags = [
                    ("proof", proof),
                    ("baseline", baseline),
                    ("setup", setup),
                    ("raw", raw),
                    ("follow", follow),
                ];
                self.relay("logs", &run, &flags.map(|(name, is_on)| switch(name, is_on)), call)
            }
            Ask::Wait { run, timeout, allow_unproven } => self.relay(
                "wait",
                &run,
                &[value("timeout", timeout), switch("allow-unproven", allow_unproven)],
                call,
            ),
            Ask::Verify { run, run_id, nonce, challenge, require_proof, allow_unproven } => {
                let flags = [
                    value("run-id", run_id),
                    value("nonce", nonce),
                    value("challenge", challenge),
                    switch("require-proof", require_proof),
                    switch("allow-unproven", allow_unproven),
                ];
                self.relay("verify", &run, &flags, call)
            }
            Ask::List { limit, workspace } => {
                let mut runs = self.runs()?;
                runs.truncate(limit.unwrap_or(usize::MAX));
                runs.iter_mut().for_each(|run| run.source = workspace.as_str().into());
                let values: Vec<_> = runs.iter().map(list::value).collect();
                call.answer(&values, list::table(&runs, Paint::none())).map(|()| Exit::Success)
            }
            Ask::Other(words) => Err(users_only("", &words)),
        }
    }

    fn gate(&self, ask: GateAsk, call: &mut Call) -> Result<Exit> {
        let gate = self.interactive.gate()?;
        match ask {
            GateAsk::Other(words) => return Err(users_only("gate ", &words)),
            GateAsk::Arm => gate.arm().and_then(|()| self.status(call))?,
            GateAsk::Propose { text, .. } => {
                self.interactive.propose(&text).and_then(|_| self.status(call))?
            }
            GateAsk::Status => self.status(call)?,
            GateAsk::Check => {
                let tree = self.tree(call)?;
                let checked = self.interactive.gate()?.check(Some(tree), &self.closed, &Unobserved)?;
                let plain = if checked.passed { "The gate is met.".to_owned() } else { checked.reason() };
                call.answer(&checked, text::lines(&plain) + "\n")?;
                return Ok(super::exit_of(&checked));
            }
            GateAsk::Accept(run) => {
                let receipt = gate.accept(self.find(&run.name)?, |receipt| {
                    call.line.send(&Reply::Apply)?;
                    self.intake.send(&mut call.line, &receipt.result().changes)?;
                    call.line.receive()
                })?;
                let result = receipt.result();
                let plain = result
                    .changes
                    .iter()
                    .map(|change| text::line(&format!("{} {}", change.verb(), change.path)) + "\n");
                let plain = format!("accepted {}\n{}", result.run_id, plain.collect::<String>());
                call.answer(&json!({ "runId": result.run_id, "changes": result.changes }), plain)?;
            }
        }
        Ok(Exit::Success)
    }

    fn status(&self, call: &mut Call) -> Result<()> {
        let mut status = self.interactive.gate()?.status_of(Some(&self.tree(call)?))?;
        // That folder is the host's. Here the agent has a TMPDIR.
        status.scratch = None;
        call.answer(&status, status_sheet(&status, Paint::none()).text)
    }

    fn stop(&self, call: &mut Call) -> Result<Exit> {
        let tree = self.tree(call)?;
        // With its lock gone, no work can pass, and there is none to send the agent back to.
        if let Ok(gate) = self.interactive.gate() {
            call.write(Stream::Stdout, stop_answer(gate.stop(Some(tree), &self.closed, &Unobserved)?))?;
        }
        Ok(Exit::Success)
    }

    /// The tree that the caller says its workspace holds.
    pub(super) fn tree(&self, call: &mut Call) -> Result<Tree> {
        call.line.send(&Reply::SendTree)?;
        self.intake.receive(&mut call.line)
    }

    fn runs(&self) -> Result<Vec<StoredRun>> {
        Ok(self.interactive.runs()?.into_iter().filter(|run| run.ticket.run_id != self.agent).collect())
    }

    /// One of this gate's runs. A receipt's path is compared with theirs, and never opened.
    pub(super) fn find(&self, name: &str) -> Result<RunId> {
        let mut ids = self.runs()?.into_iter().map(|run| run.ticket.run_id).filter(|id| {
            name == "last" || id.to_string().starts_with(name) || self.runner.store.receipt_path(*id) == *name
        });
        match (ids.next(), ids.next()) {
            (Some(id), other) if other.is_none() || name == "last" => Ok(id),
            (first, _) => {
                let count = if first.is_some() { "more than one run" } else { "no run" };
                Err(Error::input(format!("{} names {count} of this gate", text::clipped(name, 200)))
                    .hint("`terrarium list` shows them"))
            }
        }
    }

    /// Runs a command of this binary on one of the gate's runs, for as long as the caller listens.
    fn relay(&self, verb: &str, run: &Named, flags: &[Option<String>], call: &mut Call) -> Result<Exit> {
        let id = self.find(&run.name)?;
        let subject =
            if verb == "verify" { self.runner.store.receipt_path(id) } else { id.to_string().into() };
        let modes = [("--json", call.json), ("--quiet", call.quiet)];
        let mut process = Command::new("/proc/self/exe")
            .arg(verb)
            .arg(subject)
            .args(flags.iter().flatten())
            .args(modes.iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag))
            .env("TERRARIUM_HOME", self.runner.store.root())
            .env(audience::FOR_AN_AGENT, "1")
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .cannot("start terrarium")?;
        let (tell, told) = mpsc::sync_channel(4);
        let started = [
            pump(Stream::Stdout, process.stdout.take(), tell.clone()),
            pump(Stream::Stderr, process.stderr.take(), tell),
        ];
        let passed = started.into_iter().collect::<Result<()>>().and_then(|()| {
            loop {
                match told.recv_timeout(PULSE) {
                    Ok((stream, bytes)) => call.write(stream, bytes)?,
                    Err(RecvTimeoutError::Timeout) => call.write(Stream::Stderr, "")?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        });
        if passed.is_err()
            && let Err(error) = process.kill()
        {
            tracing::warn!(%error, "a relayed command could not be stopped");
        }
        let status = process.wait().cannot("wait for terrarium")?;
        passed.map(|()| status.code().map_or(Exit::HostFailed, |code| Exit::Relayed(code as u8)))
    }
}

fn pump(
    stream: Stream,
    pipe: Option<impl Read + Send + 'static>,
    to: mpsc::SyncSender<(Stream, Vec<u8>)>,
) -> Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let pass = move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer)
            && to.send((stream, buffer[..length].to_vec())).is_ok()
        {}
    };
    thread::Builder::new().spawn(pass).map(drop).cannot("start a thread")
}

fn users_only(group: &str, words: &[String]) -> Error {
    let name = text::clipped(words.first().map_or("", String::as_str), 40);
    Error::input(format!("under `drive`, `{group}{name}` is not for the agent"))
        .hint("ask the user; you have `gate status|check|propose|accept`, `run`, `wait`, `cancel`, `show`, `logs`, `diff` and `list`")
}
