//! Keys as people keep them: PEM or OpenSSH, one or many in a file, and files in a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ssh_key::public::{Ed25519PublicKey, KeyData};
use terrarium_receipt::{KeyError, PublicKey, SigningKey, text};

use crate::{Context, Error, ErrorKind, Result, base::files};

const LARGEST_FILE: u64 = 1 << 20;
const LONGEST_NAME: usize = 80;
const PEM_BEGIN: &str = "-----BEGIN";
const PEM_END: &str = "-----END PUBLIC KEY-----";
const SSH_ED25519: &str = "ssh-ed25519";
const HINT: &str = "`terrarium key export` prints a public key, as does `openssl pkey -pubout -in KEY`; \
                    an OpenSSH line `ssh-ed25519 KEY NAME` will do too";

/// A public key that the user has named.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamedKey {
    pub key: PublicKey,
    /// Whose it is: the name on its OpenSSH line, or else that of a file which has no other key.
    pub name: Option<String>,
    /// The file that it was read from.
    pub file: PathBuf,
}

impl NamedKey {
    /// Reads the Ed25519 keys in a file, or in the files of a folder. There is at least one.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        let keys = if path.is_dir() { in_folder(path) } else { in_file(path, true) };
        match keys.map_err(|error| error.blame(ErrorKind::Input).hint(HINT))? {
            keys if keys.is_empty() => {
                Err(Error::input(format!("{}: it holds no Ed25519 public key", path.display())).hint(HINT))
            }
            keys => Ok(keys),
        }
    }

    /// `key` as one line in OpenSSH's form, with `name` as its comment.
    pub fn openssh_line(key: &PublicKey, name: &str) -> Result<String> {
        let data = KeyData::Ed25519(Ed25519PublicKey(key.to_bytes()));
        ssh_key::PublicKey::new(data, clean_name(name).unwrap_or_default()).to_openssh().map_err(Error::host)
    }
}

fn in_folder(folder: &Path) -> Result<Vec<NamedKey>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).at("read", folder)? {
        let entry = entry.at("read", folder)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    let mut keys = Vec::new();
    for path in paths {
        // A README or an editor's backup is not trusted, whatever it holds.
        match path.extension().and_then(|ending| ending.to_str()) {
            Some("pub" | "pem" | "keys") => keys.extend(in_file(&path, true)?),
            None if !path.as_os_str().as_encoded_bytes().ends_with(b"~") && !is_a_readme(&path) => {
                keys.extend(in_file(&path, false)?);
            }
            _ => {}
        }
    }
    Ok(keys)
}

fn is_a_readme(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("readme"))
}

/// Unless it `must_hold_keys`, a file in which nothing looks like a key gives none.
fn in_file(path: &Path, must_hold_keys: bool) -> Result<Vec<NamedKey>> {
    let bad = |cause: &dyn std::fmt::Display| Error::input(format!("{}: {cause}", path.display()));
    let bytes = files::read_bounded(path, LARGEST_FILE).map_err(|error| bad(&error))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(bad(&"it is larger than 1 MiB"));
    }
    let mut text = text::decode(&bytes).map_err(|error| bad(&error))?.to_string();
    // Keys that were pasted into a variable may have `\n` for every line end.
    if !text.trim().contains('\n') && !text.trim().starts_with('#') {
        text = text.replace("\\n", "\n");
    }
    if text.contains("PRIVATE KEY") {
        return Err(bad(&KeyError::IsPrivate));
    }
    if !must_hold_keys && !text.contains(PEM_BEGIN) && !text.contains(SSH_ED25519) {
        return Ok(Vec::new());
    }
    let found =
        parse(&text).map_err(|(line, why)| Error::input(format!("{}:{line}: {why}", path.display())))?;
    let stem =
        path.file_stem().filter(|_| found.len() == 1).and_then(|stem| clean_name(&stem.to_string_lossy()));
    let named = |(key, name): (_, Option<String>)| NamedKey {
        key,
        name: name.or(stem.clone()),
        file: path.to_owned(),
    };
    Ok(found.into_iter().map(named).collect())
}

/// A key, and the name on its line.
type Parsed = (PublicKey, Option<String>);

/// The error has the number of the line.
fn parse(text: &str) -> Result<Vec<Parsed>, (usize, String)> {
    let mut keys = Vec::new();
    let mut lines = text.lines().map(str::trim).zip(1..);
    while let Some((line, number)) = lines.next() {
        if line.starts_with(PEM_BEGIN) {
            let mut pem = format!("{line}\n");
            while !pem.contains(PEM_END)
                && let Some((line, _)) = lines.next()
            {
                pem += &format!("{line}\n");
            }
            keys.push((PublicKey::from_pem(&pem).map_err(|error| (number, error.to_string()))?, None));
        } else if !line.starts_with('#') && line.split_whitespace().any(|word| word == SSH_ED25519) {
            keys.push(parse_openssh(line).map_err(|why| (number, why))?);
        }
        // Any other line is a comment, or a key of another type, which cannot have signed a receipt.
    }
    Ok(keys)
}

/// Reads a line of `authorized_keys`, which has the name last, or of `allowed_signers`, which has it first.
fn parse_openssh(line: &str) -> Result<Parsed, String> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let at = words.iter().position(|word| *word == SSH_ED25519).unwrap_or_default();
    let principal = match words[..at] {
        [] => None,
        [name] if !name.starts_with(|first: char| first.is_alphanumeric() || "*_\"@".contains(first)) => {
            return Err(format!("{name} is not a name; a comment begins with #"));
        }
        [name] if !name.split(',').any(is_an_option) => Some(name),
        _ => return Err("the key has options, which terrarium cannot obey; leave them out".to_owned()),
    };
    let unreadable = |_| "it is not an OpenSSH Ed25519 public key".to_owned();
    let parsed = ssh_key::PublicKey::from_openssh(&words[at..].join(" ")).map_err(unreadable)?;
    let Ed25519PublicKey(bytes) = parsed.key_data().ed25519().ok_or("it is not an Ed25519 key")?;
    let comment = words.get(at + 2..).unwrap_or_default().join(" ");
    Ok((
        PublicKey::from_bytes(bytes).map_err(|error| error.to_string())?,
        clean_name(principal.unwrap_or(&comment)),
    ))
}

fn is_an_option(word: &str) -> bool {
    const PLAIN: [&str; 6] =
        ["cert-authority", "pty", "restrict", "touch-required", "user-rc", "verify-required"];
    let word = word.to_lowercase();
    let word = word.strip_prefix("no-").unwrap_or(&word);
    let has_the_form = word.contains('=') || word.starts_with('@') || word.ends_with("-forwarding");
    has_the_form || PLAIN.contains(&word)
}

pub(super) fn clean_name(name: &str) -> Option<String> {
    let name: String = name.replace(char::is_control, " ").trim().chars().take(LONGEST_NAME).collect();
    (!name.is_empty()).then_some(name)
}

/// Reads a private key in PKCS#8 PEM, or in OpenSSH's form.
pub(super) fn signing_key(text: &str) -> Result<SigningKey, String> {
    if !text.contains("OPENSSH PRIVATE KEY") {
        return SigningKey::from_pem(text).map_err(|error| error.to_string());
    }
    let text = text.replace("\\n", "\n");
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let key = ssh_key::PrivateKey::from_openssh(lines.join("\n"))
        .map_err(|error| format!("it is damaged: {error}"))?;
    let pair = key.key_data().ed25519().ok_or("it is not an Ed25519 key with no passphrase")?;
    Ok(SigningKey::from_bytes(&pair.private.to_bytes()))
}
