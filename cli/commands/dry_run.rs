//! `run --dry-run`: what would be run, and with what rights.

use serde_json::json;
use terrarium_policies::{Stage, show_size};
use terrarium_receipt::record::Credential;
use terrarium_runner::{
    Result,
    run::{Order, Runner},
};

use crate::{
    exit::Exit,
    output::{self, Paint, summary, summary::Sheet, text},
    session::Session,
};

const STAGES: [(&str, Stage); 3] =
    [("setup", Stage::Setup), ("child", Stage::Child), ("proof", Stage::Proof)];

pub(super) fn show(session: &Session, runner: &Runner, order: &Order<'_>) -> Result<Exit> {
    let (job, result) = (order.job, runner.preview(order)?);
    // Only the first program is sure to meet the tree as it is now.
    if let Some(obstacle) = STAGES
        .iter()
        .find(|(_, stage)| job.command(*stage).is_some())
        .and_then(|(_, stage)| job.exec_diagnosis(*stage, &job.setting.source))
    {
        return Err(obstacle);
    }
    let prompt = result.task.agent.as_ref().map(|_| order.prompt());
    let stages = || STAGES.iter().filter(|(_, stage)| job.command(*stage).is_some());
    let paths = |stage, writable| {
        let openings =
            job.fs_access(stage).openings.iter().filter(move |opening| opening.writable == writable);
        openings.map(|opening| opening.path.display().to_string()).collect::<Vec<_>>()
    };
    if session.json {
        let grants = |&(name, stage): &(&str, Stage)| {
            (name.to_owned(), json!({ "read": paths(stage, false), "write": paths(stage, true) }))
        };
        return output::document(&json!({
            "dryRun": true, "source": job.setting.source.to_string_lossy(), "taskFingerprint": result.task_fingerprint,
            "argv": job.command(Stage::Child).map(terrarium_runner::shell::argv), "prompt": prompt,
            "grants": stages().map(grants).collect::<serde_json::Map<_, _>>(),
            "task": result.task, "policy": result.policy, "sandbox": result.sandbox, "input": result.input,
            "agent": result.agent, "secrets": result.secrets,
        }))
        .map(|()| Exit::Success);
    }
    let mut sheet =
        Sheet::new(&format!("dry run of {}", text::clipped(&result.task.title, 72)), Paint::stdout());
    sheet.rows("source", [format!("{} ({} files)", job.setting.source.display(), result.input.files)]);
    sheet.rows("carry", result.input.carried.iter().map(ToString::to_string));
    sheet.rows(
        "scope",
        result.task.scope.as_ref().map_or(vec!["everything".to_owned()], |scope| match scope.is_empty() {
            true => vec!["nothing".to_owned()],
            false => scope.clone(),
        }),
    );
    let always = result.task.always_protected.iter().map(ToString::to_string);
    let steering = result.task.steering.iter().map(|entry| text::clipped(entry.trim_start_matches('/'), 80));
    let mut protected = result.task.protect.clone();
    terrarium_policies::add_new(&mut protected, always.chain(steering));
    sheet.rows("protect", protected);
    sheet.rows("sandbox", [summary::sandbox(&result)]);
    sheet.rows("agent", result.agent.iter().map(summary::agent));
    sheet.rows("set-up", result.agent.as_ref().and_then(summary::user_setup));
    sheet.rows("secrets", summary::secrets(&result));
    let limits = result.policy.limits;
    let (memory, disk) = (show_size(limits.memory), show_size(limits.disk));
    sheet.rows(
        "policy",
        [format!(
            "{}: {memory} of memory, {} processes, {disk} of disk",
            result.policy.name, limits.processes
        )],
    );
    let mut shown = Vec::new();
    for &(name, stage) in stages() {
        let grants = job.setting.policy.grants(stage);
        sheet.row(name, &job.command(stage).map(ToString::to_string).unwrap_or_default());
        let agent = result.agent.as_ref().filter(|_| stage == Stage::Child);
        let api = agent.filter(|agent| agent.credential == Credential::Injected);
        let hosts = grants
            .hosts
            .iter()
            .map(ToString::to_string)
            .chain(grants.forward.iter().map(|port| format!("the host's localhost:{port}")))
            .chain(api.map(|_| "the agent's API".to_owned()))
            .chain(agent.filter(|_| grants.provider_tools).map(|_| "the provider's own tools".to_owned()))
            .chain(agent.into_iter().flat_map(|agent| agent.hosts.clone()))
            .chain(grants.host_network.then(|| "the host's".to_owned()));
        sheet.rows(
            "  network",
            Some(hosts.collect::<Vec<_>>().join(", "))
                .filter(|hosts| !hosts.is_empty())
                .or(Some("off".to_owned())),
        );
        sheet.rows(
            "  write",
            ["the workspace, a private HOME and TMPDIR".to_owned()].into_iter().chain(paths(stage, true)),
        );
        let read = paths(stage, false);
        sheet.rows("  read", if read == shown { vec!["as above".to_owned()] } else { wrapped(&read) });
        shown = read;
    }
    sheet.row("prompt", &prompt.unwrap_or_default());
    output::print(sheet.text).map(|()| Exit::Success)
}

/// `words` on as few lines as fit a terminal.
fn wrapped(words: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut().filter(|line| line.len() + word.len() < 86) {
            Some(line) => *line = format!("{line} {word}"),
            None => lines.push(word.clone()),
        }
    }
    lines
}
