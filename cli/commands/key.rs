use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use terrarium_policies::Host;
use terrarium_runner::{
    Error, Result,
    store::{NamedKey, Store, Trust},
};

use crate::{exit::Exit, output, session::Session};

/// Manage the key that signs receipts, and the keys that are trusted
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium key export > ci.pub")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the signing key's id and where it is kept, and list the trusted keys
    #[command(after_help = "Example:\n  terrarium key show --json")]
    Show,
    /// Print the public key as PEM, for `verify --key` or `key trust`
    #[command(
        after_help = "Examples:\n  terrarium key export > ci.pub\n  terrarium key export --name laptop"
    )]
    Export {
        /// Print one line in OpenSSH's form, which has this name
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        name: Option<String>,
    },
    /// Trust other machines' public keys
    #[command(after_help = "Example:\n  terrarium key trust ci.pub")]
    Trust {
        /// A file of public keys, as PEM or in OpenSSH's form, or a folder of such files
        #[arg(value_name = "KEYS")]
        pem: PathBuf,
        /// What to trust it for
        #[arg(long = "for", value_enum, default_value = "receipts")]
        purpose: Purpose,
    },
    /// Stop trusting a key
    #[command(after_help = "Example:\n  terrarium key untrust ci.pub")]
    Untrust {
        /// The public key's file, or at least 8 digits of its id
        #[arg(value_name = "PEM|KEYID")]
        key: PathBuf,
        /// Take away only this trust [default: all]
        #[arg(long = "for", value_enum)]
        purpose: Option<Purpose>,
    },
    /// Replace the signing key; receipts that the old one signed still verify
    #[command(after_help = "Example:\n  terrarium key rotate")]
    Rotate,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Purpose {
    /// Believe the receipts that it signs
    Receipts,
    /// Let it give this machine work
    Orders,
    /// Believe only its answers to this store's orders
    Worker,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Receipts => Trust::Receipts.name(),
            Self::Orders => Trust::Orders.name(),
            Self::Worker => "worker",
        }
    }
}

/// The end of a sentence that begins "it is trusted".
fn in_words(purpose: &str) -> String {
    if purpose == Purpose::Worker.name() { "as a worker".to_owned() } else { format!("for {purpose}") }
}

/// What to print with `--json`, and without.
type Answer = (Value, String);

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let (store, host) = (&Store::open(&session.host)?, &session.host);
        let (document, text) = match self.action {
            Action::Show => show(store, host),
            Action::Export { name } => export(store, host, name.as_deref()),
            Action::Trust { pem, purpose } => trust(store, host, &pem, purpose),
            Action::Untrust { key, purpose } => untrust(store, host, &key, purpose),
            Action::Rotate => rotate(store, host),
        }?;
        if session.json { output::document(&document) } else { output::print(text) }?;
        Ok(Exit::Success)
    }
}

fn source(store: &Store, host: &Host) -> Result<String> {
    Ok(match Store::key_from_environment(host)? {
        Some(_) => "TERRARIUM_SIGNING_KEY".to_owned(),
        None => store.key_path().display().to_string(),
    })
}

fn export(store: &Store, host: &Host, name: Option<&str>) -> Result<Answer> {
    let key = store.signing_key(host)?.public();
    let pem = key.to_pem().map_err(Error::host)?;
    let line = name.map(|name| NamedKey::openssh_line(&key, name)).transpose()?;
    let document =
        json!({ "keyid": key.id(), "publicKey": pem, "openssh": line, "from": source(store, host)? });
    Ok((document, line.map_or(pem, |line| line + "\n")))
}

fn show(store: &Store, host: &Host) -> Result<Answer> {
    let (key, place) = (store.signing_key(host)?.public(), source(store, host)?);
    let mut text = format!("keyid  {}\ntype   Ed25519\nfrom   {place}\n\ntrusted for\n", key.id());
    let (retired, added) = (store.keys_with(Trust::Retired)?, store.keys_with(Trust::Receipts)?);
    let mut rows = Vec::new();
    for other in store.trusted_keys(host)? {
        let origin = match () {
            () if other == key => "local",
            () if retired.contains(&other) => "retired",
            () if added.contains(&other) => "added",
            () => "local",
        };
        let row = ("receipts", other.id(), origin);
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    rows.extend(store.order_keys()?.iter().map(|other| ("orders", other.id(), "added")));
    rows.extend(store.listed_workers()?.iter().map(|other| ("worker", other.id(), "added")));
    let mut trusted = Vec::new();
    for (purpose, id, origin) in rows {
        let mut value = json!({ "keyid": id, "for": purpose, "origin": origin });
        let name = store.key_name(id).unwrap_or_default();
        if !name.is_empty() {
            value["name"] = json!(name);
        }
        let _ = writeln!(
            text,
            "{}",
            format!("  {purpose:<8}  {id}  {origin}  {}", output::text::line(&name)).trim_end()
        );
        trusted.push(value);
    }
    let pem = key.to_pem().map_err(Error::host)?;
    Ok((json!({ "keyid": key.id(), "publicKey": pem, "from": place, "trusted": trusted }), text))
}

fn trust(store: &Store, host: &Host, pem: &Path, purpose: Purpose) -> Result<Answer> {
    let (mut values, mut text) = (Vec::new(), String::new());
    for NamedKey { key, name, .. } in NamedKey::read_all(pem)? {
        let added = match purpose {
            Purpose::Receipts => store.trust(&key, Trust::Receipts)?,
            Purpose::Orders => store.trust(&key, Trust::Orders)?,
            Purpose::Worker => store.trust_worker(&key)?,
        };
        name.iter().try_for_each(|name| store.name_key(key.id(), name))?;
        let when = if added { "is now" } else { "was already" };
        let whose = name.as_ref().map(|name| format!(" ({})", output::text::line(name))).unwrap_or_default();
        let _ = writeln!(text, "{} {when} trusted {}{whose}", key.id(), in_words(purpose.name()));
        let mut value = json!({ "keyid": key.id(), "for": purpose.name(), "added": added, "name": name });
        if matches!(purpose, Purpose::Worker) {
            let is_alone = store.worker_keys(host)?.contains(&key);
            value["workerAlone"] = json!(is_alone);
            if !is_alone {
                let fix = format!("terrarium key untrust {} --for receipts", key.id().short());
                let _ = writeln!(text, "It is also trusted for all its receipts, until you run `{fix}`");
            }
        }
        values.push(value);
    }
    // The first key's fields stand at the top too, as they do for a file of one key.
    let mut document = values.first().cloned().unwrap_or_default();
    document["keys"] = values.into();
    Ok((document, text))
}

fn untrust(store: &Store, host: &Host, key: &Path, purpose: Option<Purpose>) -> Result<Answer> {
    let prefix = match key.to_str().filter(|word| word.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        Some(digits) => digits.to_owned(),
        None => match &NamedKey::read_all(key)?[..] {
            [only] => only.key.id().to_string(),
            _ => {
                return Err(Error::input(format!("{} holds several keys", key.display()))
                    .hint("name one by its id; `terrarium key show` lists them"));
            }
        },
    };
    let with_the_worker = |kinds| {
        let untrusted = store.untrust_worker(host, &prefix, kinds)?;
        Result::<_>::Ok((untrusted.id, untrusted.had, untrusted.was_a_worker))
    };
    let only = |kinds| store.untrust(host, &prefix, kinds).map(|(id, had)| (id, had, false));
    let (id, had, was_a_worker) = match purpose {
        Some(Purpose::Receipts) => only(&[Trust::Receipts, Trust::Retired])?,
        Some(Purpose::Orders) => only(&[Trust::Orders])?,
        Some(Purpose::Worker) => with_the_worker(&[])?,
        None => with_the_worker(&Trust::ALL)?,
    };
    let mut removed: Vec<_> =
        had.iter().map(|trust| if *trust == Trust::Orders { "orders" } else { "receipts" }).collect();
    removed.dedup();
    let mut lost = Vec::new();
    if !removed.is_empty() {
        lost.push(in_words(&removed.join(" or ")));
    }
    if was_a_worker {
        removed.push(Purpose::Worker.name());
        lost.push(in_words(Purpose::Worker.name()));
    }
    let mut text = format!("{id} is no longer trusted {}\n", lost.join(", or "));
    if was_a_worker && store.trusted_keys(host)?.iter().any(|key| key.id() == id) {
        text += "It is still trusted for all its receipts, and so its worker is still used\n";
    }
    Ok((json!({ "keyid": id, "removed": removed }), text))
}

fn rotate(store: &Store, host: &Host) -> Result<Answer> {
    let rotation = store.rotate_key(host)?;
    let (id, retired) = (rotation.current.id(), rotation.retired.map(|key| key.id()));
    let mut text = format!("keyid    {id}\n");
    if let Some(old) = retired {
        let _ = writeln!(text, "retired  {old}\n\nReceipts of the retired key still verify here.");
        let _ = writeln!(text, "If it has leaked: terrarium key untrust {}", old.short());
    }
    let pem = rotation.current.to_pem().map_err(Error::host)?;
    Ok((json!({ "keyid": id, "publicKey": pem, "retired": retired }), text))
}
