use serde_json::json;
use terrarium_runner::{Error, Result, store::Store};

use crate::{exit::Exit, output, session::Session};

/// Show or export the key that signs receipts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  terrarium key export > ci.pub")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the signing key's id, and where it is kept
    Show,
    /// Print the public key as PEM, for `verify --key`
    Export,
}

impl Args {
    pub(crate) fn run(self, session: &Session) -> Result<Exit> {
        let store = Store::open(&session.host)?;
        let key = store.signing_key(&session.host)?.public();
        let pem = key.to_pem().map_err(Error::host)?;
        let place = match Store::key_from_environment(&session.host)? {
            Some(_) => "TERRARIUM_SIGNING_KEY".to_owned(),
            None => store.key_path().display().to_string(),
        };
        match self.action {
            _ if session.json => {
                output::document(&json!({ "keyid": key.id(), "publicKey": pem, "source": place }))
            }
            Action::Show => output::print(format!("keyid  {}\ntype   Ed25519\nfrom   {place}\n", key.id())),
            Action::Export => output::print(pem),
        }?;
        Ok(Exit::Success)
    }
}
