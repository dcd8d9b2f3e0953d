//! Where the server is, and how to log in to it. No message repeats a password.

use std::{fmt, path::PathBuf, str::FromStr};

use async_nats::{ConnectOptions, ServerAddr};
use terrarium_policies::Host;

use crate::{Error, Result, base::files};

const LARGEST_CREDENTIALS: u64 = 64 << 10;

/// One URL, or several of one cluster with commas between them.
#[derive(Clone)]
pub struct Address(pub(super) Vec<ServerAddr>);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let server = |url: &str| {
            let url = Some(url.trim()).filter(|url| url.starts_with("nats://") || url.starts_with("tls://"));
            url?.parse::<ServerAddr>()
                .ok()
                .filter(|server| !server.clone().into_inner().host_str().unwrap_or_default().is_empty())
        };
        text.split(',').map(server).collect::<Option<_>>().map(Self).ok_or_else(|| {
            Error::input("--remote is not the URL of a NATS server")
                .hint("write nats://HOST:4222, or tls://HOST:4222")
        })
    }
}

/// Without the login.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |server: &ServerAddr| {
            let url = server.clone().into_inner();
            format!("{}://{}:{}", url.scheme(), url.host_str().unwrap_or_default(), server.port())
        };
        f.write_str(&self.0.iter().map(plain).collect::<Vec<_>>().join(","))
    }
}

impl Address {
    /// The login in the URL, and what the variables of the `nats` command add.
    pub(super) fn options(&self, host: &Host) -> Result<ConnectOptions> {
        let var = |name: &str| host.var(name).filter(|value| !value.is_empty());
        let text = |name: &str| var(name).map(|value| value.to_string_lossy().into_owned());
        let file = |name: &str| {
            let Some(path) = var(name).map(PathBuf::from) else { return Ok(None) };
            match files::read_bounded(&path, LARGEST_CREDENTIALS) {
                Ok(bytes) => {
                    Ok(Some((terrarium_receipt::text::decode(&bytes).unwrap_or_default().into_owned(), path)))
                }
                // The value may be the secret itself.
                Err(error) => {
                    Err(Error::input(format!("{name} does not name a file that can be read: {error}")))
                }
            }
        };
        let decode = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        let in_url =
            self.0.iter().find_map(|url| Some((decode(url.username()?), url.password().map(decode))));
        let login = in_url.or_else(|| Some((text("NATS_USER")?, text("NATS_PASSWORD"))));
        let mut options = match login.or_else(|| Some((text("NATS_TOKEN")?, None))) {
            Some((user, Some(password))) => ConnectOptions::with_user_and_password(user, password),
            Some((token, None)) => ConnectOptions::with_token(token),
            None => ConnectOptions::new(),
        };
        if let Some((creds, path)) = file("NATS_CREDS")? {
            let bad =
                |_| Error::input(format!("NATS_CREDS: {} does not hold a JWT and a seed", path.display()));
            options = options.credentials(&creds).map_err(bad)?;
        } else if let Some((text, path)) = file("NATS_NKEY")? {
            let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
            let bad = || Error::input(format!("NATS_NKEY: {} does not hold a user's seed", path.display()));
            options = options.nkey(seed.ok_or_else(bad)?.to_owned());
        }
        if let Some((_, path)) = file("NATS_CA")? {
            options = options.add_root_certificates(path).require_tls(true);
        }
        match (file("NATS_CERT")?, file("NATS_KEY")?) {
            (Some((_, cert)), Some((_, key))) => {
                Ok(options.add_client_certificate(cert, key).require_tls(true))
            }
            (None, None) => Ok(options),
            _ => Err(Error::input("only one of NATS_CERT and NATS_KEY is set").hint("set both, or neither")),
        }
    }
}
