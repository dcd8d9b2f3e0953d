//! One run of a child: its token, its settings, and all that it says.

use std::{borrow::Cow, sync::Arc};

use rustix::process::Signal;
use serde_json::{Map, Value};
use terrarium_receipt::{
    Nonce, Reason, Ticket,
    record::{AgentRecord, ApiFault, Limit, Usage},
};

use super::{
    Agent, AgentSandbox, Key, Secrets,
    events::{Account, Decoder},
};
use crate::{
    Cancel, Context, Error, Result,
    base::{
        budget::{Budget, Caps},
        progress::Stream,
    },
    host::gateway::{Activity, Allowed, Api, Meter, Refusal, Traffic},
    spec::claim::Scanner,
};

/// Of one event, no more is shown. The log has it all.
const SHOWN_LINES: usize = 12;
const SHOWN_CHARS: usize = 240;
/// Of the agent's own words for its model or its error, no more goes in a receipt.
const RECORDED_CHARS: usize = 300;

pub(crate) struct Session<'a> {
    agent: Option<&'a Agent>,
    secrets: &'a Secrets,
    scanner: Scanner,
    /// `None` for a child whose output is plain text.
    decoder: Option<Decoder<'a>>,
    token: String,
    /// Stops the child without cancelling the run.
    stop: Cancel,
    /// What the gateway saw. It is empty until the child has ended.
    traffic: Traffic,
    meter: Arc<Meter>,
    activity: Arc<Activity>,
}

/// What a child said, with no secret in it.
pub(crate) struct ChildReport {
    pub(crate) claim: Result<String, (Reason, String)>,
    pub(crate) handoff: Option<Map<String, Value>>,
    pub(crate) handoff_fault: Option<&'static str>,
    pub(crate) record: Option<AgentRecord>,
    /// An error that the agent reported, whatever its exit status.
    pub(crate) error: Option<String>,
    /// Why the API would not serve it.
    pub(crate) key_rejection: Option<Error>,
    /// The fault that the API had not got over when the agent ended.
    pub(crate) api_fault: Option<ApiFault>,
    /// The caps of which one stopped it.
    pub(crate) caps_reached: Option<Caps>,
    /// Why what it spent could not be held to a cap.
    pub(crate) unmeasured: Option<Error>,
}

impl<'a> Session<'a> {
    /// `budgets` is the run's own, and then any that it shares with other runs.
    pub(crate) fn new(
        agent: Option<&'a Agent>,
        secrets: &'a Secrets,
        ticket: &Ticket,
        budgets: Vec<Budget>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let random = || Nonce::mint().cannot("mint a token");
        let token = match agent.and_then(|agent| agent.key.as_ref()) {
            Some(key) if key.kind.held => key.value.clone(),
            Some(key) => format!("{}{}{}", key.kind.token_prefix, random()?, random()?),
            None => String::new(),
        };
        let rules = agent.map(|agent| &agent.preset.event[..]).filter(|rules| !rules.is_empty());
        Ok(Self {
            secrets,
            scanner: Scanner::new(ticket),
            decoder: rules.map(Decoder::new),
            stop: cancel.child()?,
            traffic: Traffic::default(),
            meter: Arc::new(Meter::new(agent.map(|agent| agent.tariff.clone()).unwrap_or_default(), budgets)),
            activity: Arc::default(),
            agent,
            token,
        })
    }

    pub(crate) fn stop(&self) -> &Cancel {
        &self.stop
    }

    /// What shows whether the child has stalled, if it is a preset's agent.
    pub(crate) fn activity(&self) -> Option<Arc<Activity>> {
        self.agent.map(|_| self.activity.clone())
    }

    /// Adds the agent's hosts, and the way to its API.
    pub(crate) fn allow(&self, allowed: &mut Allowed) -> Result<()> {
        let Some(agent) = self.agent else { return Ok(()) };
        allowed.hosts.extend(agent.hosts.iter().cloned());
        let upstream = agent.injected().map(Key::upstream).transpose()?;
        allowed.api = upstream.map(|upstream| {
            Api::new(upstream, &self.token)
                .watched_by(self.meter.clone(), self.activity.clone())
                .allowing_provider_tools(agent.has_provider_tools)
                .limited_to(agent.preset.endpoints.clone())
        });
        Ok(())
    }

    /// Gives the agent its variables and its files. Gives what the user should hear of that.
    pub(crate) fn configure(&self, sandbox: AgentSandbox<'_>) -> Result<Vec<String>> {
        self.agent.map_or(Ok(Vec::new()), |agent| agent.configure(sandbox, &self.token))
    }

    /// Takes some of the child's output, and gives what a person should see of it.
    pub(crate) fn on_output<'b>(&mut self, stream: Stream, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        self.activity.heard();
        match (stream, &mut self.decoder) {
            (Stream::Stdout, Some(decoder)) => {
                let mut shown = String::new();
                decoder.feed(bytes, &mut |text| add_lines(&mut shown, &self.secrets.clean(text)));
                if std::mem::take(&mut decoder.account.has_tool_event) {
                    self.activity.on_tool_event(decoder.account.tools_running > 0);
                }
                self.meter.report(reported_usage(&decoder.account));
                if self.is_past_our_cap() || self.spends_unchecked() {
                    self.stop.cancel(Signal::TERM);
                }
                return shown.into_bytes().into();
            }
            (Stream::Stdout, None) => self.scanner.feed(bytes),
            (Stream::Stderr, _) => {}
        }
        bytes.into()
    }

    /// Whether an agent whose requests the gateway cannot refuse has reported that a cap is reached.
    fn spends_unchecked(&self) -> bool {
        self.agent.is_some_and(|agent| agent.injected().is_none()) && !self.meter.admits()
    }

    /// Whether a turn too many has begun, for an agent whose turns neither it nor the gateway caps.
    fn is_past_our_cap(&self) -> bool {
        let cap = self
            .agent
            .filter(|agent| agent.preset.max_turns_args.is_empty() && self.meter.turns().is_none())
            .and_then(|agent| agent.tariff.max_turns);
        let turns = self.decoder.as_ref().and_then(|decoder| decoder.account.turns);
        cap.zip(turns).is_some_and(|(cap, turns)| turns > cap.into())
    }

    /// Is told that the child has ended, and gives the limit that it went past.
    pub(crate) fn end(&mut self, traffic: &Traffic) -> Option<Limit> {
        self.traffic.clone_from(traffic);
        if let Some(decoder) = &mut self.decoder {
            // The last line may lack its end.
            decoder.feed(b"\n", &mut |_| {});
            self.meter.report(reported_usage(&decoder.account));
        }
        self.meter.estimate_what_was_not_reported();
        match self.meter.final_refusal() {
            Some(Refusal::Reached(limit, _)) => return Some(limit),
            Some(Refusal::OutOfTurns) => return Some(Limit::Turns),
            _ => {}
        }
        let account = &self.decoder.as_ref()?.account;
        if account.out_of_money {
            return Some(Limit::Cost);
        }
        (account.out_of_turns || self.is_past_our_cap()).then_some(Limit::Turns)
    }

    pub(crate) fn finish(self) -> ChildReport {
        let Self { agent, secrets, mut scanner, decoder, traffic, meter, activity, .. } = self;
        let account = decoder.map(|decoder| decoder.account).unwrap_or_default();
        let refusal = meter.final_refusal();
        scanner.feed(format!("{}\n{}", account.claimed, account.answer).as_bytes());
        let scanned = scanner.finish();
        let brief =
            |text: String| secrets.clean(text.trim()).chars().take(RECORDED_CHARS).collect::<String>();
        let record = agent.map(Agent::record).map(|mut record| {
            record.model = account.model.or(traffic.model).map(brief).or(record.model);
            record.turns = meter.turns().or(account.turns).map(|turns| whole(turns as f64));
            record.refused_tools = traffic.refused_tools.into_iter().map(brief).collect();
            record.input_tokens = account.input_tokens.map(whole);
            record.output_tokens = account.output_tokens.map(whole);
            record.cost_micro_usd = account.cost_usd.map(|dollars| whole(dollars * 1e6));
            record_usage(&mut record, meter.total());
            record
        });
        let handoff =
            scanned.handoff.and_then(|fields| secrets.clean_json(fields.into()).as_object().cloned());
        ChildReport {
            claim: scanned
                .claim
                .map(|text| secrets.clean(&text))
                .map_err(|(why, text)| (why, secrets.clean(&text))),
            error: account.error.map(brief),
            key_rejection: if traffic.key_was_rejected {
                agent.and_then(Agent::injected).map(Key::rejection)
            } else {
                None
            },
            api_fault: activity.fault(),
            caps_reached: match refusal {
                Some(Refusal::Reached(_, caps)) => Some(caps),
                _ => None,
            },
            unmeasured: refusal.as_ref().and_then(Refusal::error),
            handoff,
            handoff_fault: scanned.handoff_fault,
            record,
        }
    }
}

/// Puts `usage` in an agent's record, unless nothing was counted.
pub(crate) fn record_usage(record: &mut AgentRecord, usage: Usage) {
    if usage.tokens() > 0 {
        record.input_tokens = Some(usage.input_tokens);
        record.output_tokens = Some(usage.output_tokens);
        record.cost_micro_usd = (usage.unpriced_tokens == 0).then_some(usage.cost_micro_usd);
    }
}

fn reported_usage(account: &Account) -> Usage {
    let mut usage = Usage::default();
    usage.input_tokens = account.input_tokens.map_or(0, whole);
    usage.output_tokens = account.output_tokens.map_or(0, whole);
    usage.cost_micro_usd = account.cost_usd.map_or(0, |dollars| whole(dollars * 1e6));
    usage
}

/// The nearest whole number that every reader of JSON keeps exactly.
fn whole(number: f64) -> u64 {
    (number.round() as u64).min((1 << 53) - 1)
}

fn add_lines(shown: &mut String, text: &str) {
    let mut lines =
        text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with(crate::spec::claim::CLAIM));
    for line in lines.by_ref().take(SHOWN_LINES) {
        shown.extend(line.chars().take(SHOWN_CHARS));
        shown.push_str(if line.chars().nth(SHOWN_CHARS).is_some() { "…\n" } else { "\n" });
    }
    shown.extend(lines.next().map(|_| "…\n"));
}
