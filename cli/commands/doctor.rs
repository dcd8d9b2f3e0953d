use std::path::Path;

use serde_json::json;
use terrarium_runner::{
    Context, Error, Result,
    doctor::{self, Diagnosis, Finding, Kernel, Seen, TierReport},
    store::{Health, Store},
};

use crate::{
    exit::Exit,
    output::{self, Paint, summary::Sheet},
    session::{self, Session},
};

const PROFILE: &str = include_str!("../../packaging/apparmor/terrarium");
const PACKAGED_PATH: &str = "\"/usr/{,local/}bin/terrarium\"";

/// Try each protection of the sandbox on this host, and check the store
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  terrarium doctor\n  \
                        terrarium doctor --apparmor | sudo tee /etc/apparmor.d/terrarium")]
pub(crate) struct Args {
    /// Print the AppArmor profile that lets this binary use namespaces on Ubuntu 24.04
    #[arg(long)]
    apparmor: bool,
    /// Build the store's database again if it is damaged, from what can be read of it and from the receipts
    #[arg(long, conflicts_with_all = ["apparmor", "probe"])]
    repair: bool,
    /// Be the program that makes the attempts
    #[arg(long, hide = true, conflicts_with = "apparmor")]
    probe: Option<String>,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        if let Some(probe) = &self.probe {
            return doctor::probe(probe).map(|()| Exit::Success);
        }
        if self.repair {
            return repair(session);
        }
        if self.apparmor {
            let profile = profile(&std::env::current_exe().cannot("find this binary")?)?;
            if session.json {
                output::document(&json!({ "profile": profile }))
            } else {
                output::print(profile)
            }?;
            return Ok(Exit::Success);
        }
        let cancel = session::cancel_on_signals()?;
        let diagnosis = match (doctor::diagnose(&session.host, &cancel), cancel.signal()) {
            (Err(error), Some(signal)) => {
                output::fail(&error, session.json);
                return Ok(Exit::Cancelled(signal));
            }
            (outcome, _) => outcome?,
        };
        if session.json { output::document(&diagnosis) } else { output::print(report(&diagnosis)) }?;
        Ok(if diagnosis.ok { Exit::Success } else { Exit::HostFailed })
    }
}

fn repair(session: &Session) -> Result<Exit> {
    let repaired = Store::repair(&session.host)?;
    if session.json {
        output::document(&repaired)?;
    } else {
        output::print(output::text::line(&repaired.to_string()).replace("; ", "\n  ") + "\n")?;
    }
    Ok(Exit::Success)
}

/// The path is a pattern to AppArmor, so one that could match other files is refused.
fn profile(binary: &Path) -> Result<String> {
    let plain = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let path = binary.to_str().filter(|path| path.chars().all(plain)).ok_or_else(|| {
        Error::input(format!("the path {} has a character that a profile cannot hold", binary.display()))
            .hint("install terrarium in /usr/local/bin, and run that copy")
    })?;
    Ok(PROFILE.replace(PACKAGED_PATH, &format!("\"{path}\"")))
}

fn report(diagnosis: &Diagnosis) -> String {
    let paint = Paint::stdout();
    let mut sheets = vec![kernel(&diagnosis.kernel, paint)];
    sheets.extend(diagnosis.tiers.iter().map(|report| tier(report, paint)));
    if !diagnosis.advice.is_empty() {
        let mut sheet = Sheet::new(&paint.strong("To get the namespaces tier"), paint);
        for advice in &diagnosis.advice {
            sheet.row("cause", &advice.cause);
            sheet.row("fix", &advice.fix);
        }
        sheets.push(sheet);
    }
    sheets.push(store(&diagnosis.store, paint));
    let verdict = match diagnosis.auto.filter(|_| diagnosis.ok) {
        Some(tier) => format!("{} `auto` takes the {tier} tier.", paint.good("Runs can work here.")),
        None => paint.bad("Runs cannot be relied on here."),
    };
    let mut last = Sheet::new(&verdict, paint);
    diagnosis.problems.iter().for_each(|problem| last.row("problem", problem));
    sheets.into_iter().chain([last]).map(|sheet| sheet.text).collect::<Vec<_>>().join("\n")
}

fn kernel(kernel: &Kernel, paint: Paint) -> Sheet {
    let mut sheet = Sheet::new(&paint.strong("Kernel"), paint);
    sheet.row("linux", &kernel.release);
    let landlock = match (kernel.landlock_abi, kernel.abi_in_use) {
        (Some(abi), Some(used)) => format!("ABI {abi}, and {used} is in use"),
        (Some(abi), None) => format!("ABI {abi}, but none is in use"),
        (None, _) => "not available".to_owned(),
    };
    sheet.row("landlock", &landlock);
    sheet
}

fn tier(report: &TierReport, paint: Paint) -> Sheet {
    let state = if report.works { paint.good("works") } else { paint.doubtful("does not work") };
    let mut sheet =
        Sheet::new(&format!("{} {state}", paint.strong(&format!("The {} tier", report.tier))), paint);
    sheet.rows("why", &report.why_not);
    report.protections.iter().for_each(|found| sheet.row(found.protection.as_str(), &finding(found)));
    sheet
}

fn finding(found: &Finding) -> String {
    let deciding = found.attempts.iter().filter(|attempt| attempt.seen == found.seen);
    let attempts = deciding.map(|attempt| attempt.attempt).collect::<Vec<_>>().join(", ");
    match (found.seen, found.claimed) {
        (Seen::Enforced, true) => format!("enforced    cannot {attempts}"),
        (Seen::Enforced, false) => format!("enforced    cannot {attempts}; but receipts say unenforced"),
        (Seen::Open, true) => format!("BROKEN      can {attempts}; but receipts say enforced"),
        (Seen::Open, false) => format!("unenforced  can {attempts}; receipts say so"),
        (Seen::Untested, _) => format!("untested    even outside the sandbox, cannot {attempts}"),
    }
}

fn store(health: &Health, paint: Paint) -> Sheet {
    let mut sheet = Sheet::new(&paint.strong("Store"), paint);
    let state = if health.exists { "" } else { " (not made yet)" };
    sheet.rows("place", health.path.iter().map(|path| format!("{path}{state}")));
    let open = |mode: &str| if mode.ends_with("00") { "" } else { " (the next command closes it to others)" };
    sheet.rows("mode", health.mode.iter().map(|mode| format!("{mode}{}", open(mode))));
    sheet.rows("size", health.bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))));
    sheet.rows("format", health.format.map(|format| format.to_string()));
    sheet.rows("database", &health.quick_check);
    let runs = health.runs.zip(health.unfinished_runs);
    sheet.rows("runs", runs.map(|(all, unfinished)| format!("{all}, of which {unfinished} unfinished")));
    let key = match (&health.keyid, &health.key_mode) {
        (Some(id), _) if health.key_from_environment => Some(format!("{id}, from TERRARIUM_SIGNING_KEY")),
        (Some(id), Some(mode)) => Some(format!("{id}, mode {mode}")),
        _ => health.problems.is_empty().then(|| "none; the next run makes one".to_owned()),
    };
    sheet.rows("key", key);
    sheet
}
