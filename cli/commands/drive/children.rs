//! The runs that a driving agent asks for. Each begins from the agent's tree, and ends with the agent.

use std::{
    collections::HashMap,
    sync::{
        Arc, PoisonError,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread::{self, Scope},
};

use rustix::process::Signal;
use terrarium_receipt::{RunId, Tree};
use terrarium_runner::{
    Cancel, Context, Error, Result,
    job::{Job, Options},
    run::{Order, Stream, Unobserved, for_a_worker},
    task::Task,
    verify::Verifier,
};

use super::{
    protocol::Spawn,
    server::{Call, PULSE, Server},
};
use crate::{exit::Exit, output::summary};

const MOST_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Children {
    /// Each one that runs holds a clone.
    running: Arc<()>,
    by_key: HashMap<String, RunId>,
}

impl Server<'_> {
    pub(super) fn spawn<'s>(
        &'s self,
        spawn: Spawn,
        call: &mut Call,
        scope: &'s Scope<'s, '_>,
    ) -> Result<Exit> {
        let Spawn { agent, model, proof, timeout, scope: paths, protect, policy, challenge, .. } = spawn;
        let task = match &spawn.text {
            Some(text) => Task::parse("the task", text.as_bytes()),
            None => Task::one_off(&spawn.command),
        }?;
        let options = Options {
            agent,
            model,
            proof,
            timeout,
            scope: paths,
            protect,
            policy,
            challenge,
            ..Options::default()
        };
        let job = self.interactive.child(task, options)?;
        let from = spawn.from.map(|name| self.find(&name)).transpose()?;
        let (tree, cancel, store) = (self.tree(call)?, self.closed.child()?, &self.runner.store);

        let mut children = self.children.lock().unwrap_or_else(PoisonError::into_inner);
        let (id, events) = match spawn.idempotency_key.as_ref().and_then(|key| children.by_key.get(key)) {
            Some(first) => (*first, None),
            None if Arc::strong_count(&children.running) > MOST_AT_ONCE => {
                return Err(
                    Error::input(format!("{MOST_AT_ONCE} children are running already")).hint("wait for one")
                );
            }
            None => {
                let events = self.start(job, tree, from, cancel.clone(), children.running.clone(), scope)?;
                let id = events.recv().map_err(Error::host)??;
                children.by_key.extend(spawn.idempotency_key.map(|key| (key, id)));
                (id, Some(events))
            }
        };
        drop(children);
        if spawn.detach {
            let run = store.find_run(&id.to_string())?;
            return call.answer(&summary::unfinished(&run), format!("{id}\n")).map(|()| Exit::Success);
        }
        if let Some(events) = events {
            loop {
                match events.recv_timeout(PULSE) {
                    // A caller that has been interrupted takes its run with it.
                    Err(RecvTimeoutError::Timeout) => {
                        call.write(Stream::Stderr, "").inspect_err(|_| cancel.cancel(Signal::INT))?
                    }
                    ended => break ended.map_err(Error::host)?.map(drop)?,
                }
            }
        }
        self.runner.await_run(id)?;
        let (receipt, path) = (Verifier::stored(store, &self.runner.host, id)?, store.receipt_path(id));
        let result = receipt.result();
        if !call.quiet {
            let mut sheet = summary::sheet_for_an_agent(result, store);
            sheet.rows(
                "next",
                [format!("terrarium {} {id}", if receipt.passed() { "gate accept" } else { "logs" })],
            );
            call.write(Stream::Stderr, sheet.text)?;
        }
        call.answer(&summary::value(&for_a_worker(result), &path), summary::line(result, &path))?;
        Ok(Exit::of_run(result.verdict, spawn.allow_unproven))
    }

    /// Makes a run on a thread. It sends its id once its ticket is stored, and again once it is signed.
    fn start<'s>(
        &'s self,
        job: Job,
        input: Tree,
        from: Option<RunId>,
        cancel: Cancel,
        running: Arc<()>,
        scope: &'s Scope<'s, '_>,
    ) -> Result<Receiver<Result<RunId>>> {
        let (runner, (tell, events)) = (self.runner, mpsc::channel());
        let run = move || {
            let attempt = || {
                let parent = Some(self.interactive.loop_id.clone());
                let mut order = Order { input, parent, ..Order::new(&job, self.snapshot)? };
                if let Some(draft) = from {
                    order.seed_from(Verifier::stored(&runner.store, &runner.host, draft)?.result())?;
                }
                let begun = runner.begin(order)?;
                let _ = tell.send(Ok(begun.id()));
                begun.finish(&cancel, &Unobserved).map(|finished| finished.result.run_id)
            };
            let ended = attempt();
            drop(running);
            if let Err(mpsc::SendError(Err(error))) = tell.send(ended) {
                tracing::warn!(%error, "a detached child could not be run to its receipt");
            }
        };
        thread::Builder::new().spawn_scoped(scope, run).map(|_| events).cannot("start a thread")
    }
}
