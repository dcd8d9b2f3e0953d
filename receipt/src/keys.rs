//! Ed25519 keys, in the PEM forms that OpenSSL reads and writes.

use std::{fmt, io};

use ed25519_dalek::{
    Signature, Signer, VerifyingKey,
    pkcs8::{
        DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
        spki::der::pem::LineEnding,
    },
};

use crate::{Digest, ids::random};

/// Why a key could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says it")]
pub enum KeyError {
    #[error("it is not an Ed25519 public key in PEM form (`BEGIN PUBLIC KEY`)")]
    NotPublic,
    #[error("it is not an unencrypted Ed25519 private key in PKCS#8 PEM form (`BEGIN PRIVATE KEY`)")]
    NotPrivate,
    #[error("it is a private key, where the public one is needed")]
    IsPrivate,
    #[error("it is a key of small order, for which anyone can sign")]
    Weak,
    #[error("the key could not be encoded")]
    Encode,
}

/// A key that verifies receipts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    key: VerifyingKey,
    id: Digest,
}

impl PublicKey {
    fn new(key: VerifyingKey) -> Self {
        let hex = hex::encode(key.as_bytes());
        let described =
            format!(r#"{{"keytype":"ed25519","keyval":{{"public":"{hex}"}},"scheme":"ed25519"}}"#);
        Self { key, id: Digest::of(described) }
    }

    /// Reads SPKI PEM.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        if pem.contains("PRIVATE KEY") {
            return Err(KeyError::IsPrivate);
        }
        Self::checked(VerifyingKey::from_public_key_pem(&tidy(pem)).map_err(|_| KeyError::NotPublic)?)
    }

    /// Reads the 32 bytes of an Ed25519 key, as other formats hold them.
    pub fn from_bytes(bytes: &[u8; 32]) -> Result<Self, KeyError> {
        Self::checked(VerifyingKey::from_bytes(bytes).map_err(|_| KeyError::NotPublic)?)
    }

    /// The reverse of [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> [u8; 32] {
        self.key.to_bytes()
    }

    fn checked(key: VerifyingKey) -> Result<Self, KeyError> {
        if key.is_weak() { Err(KeyError::Weak) } else { Ok(Self::new(key)) }
    }

    /// Writes SPKI PEM.
    pub fn to_pem(&self) -> Result<String, KeyError> {
        self.key.to_public_key_pem(LineEnding::LF).map_err(|_| KeyError::Encode)
    }

    /// The `keyid`, computed as securesystemslib does by default. In an envelope it is only a hint.
    pub fn id(&self) -> Digest {
        self.id
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|sig| self.key.verify_strict(message, &sig).is_ok())
    }
}

/// A key that signs receipts.
#[derive(Clone)]
pub struct SigningKey(ed25519_dalek::SigningKey);

impl SigningKey {
    /// A new key from the operating system's random numbers.
    pub fn generate() -> io::Result<Self> {
        random().map(|seed| Self::from_bytes(&seed))
    }

    /// The key with this secret seed.
    pub fn from_bytes(seed: &[u8; 32]) -> Self {
        Self(ed25519_dalek::SigningKey::from_bytes(seed))
    }

    /// Reads PKCS#8 PEM, as `openssl genpkey -algorithm ed25519` writes it.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        ed25519_dalek::SigningKey::from_pkcs8_pem(&tidy(pem)).map(Self).map_err(|_| KeyError::NotPrivate)
    }

    /// Writes PKCS#8 PEM. The public half is left out, because OpenSSL 3.0 cannot read it.
    pub fn to_pem(&self) -> Result<String, KeyError> {
        let bytes = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        bytes.to_pkcs8_pem(LineEnding::LF).map(|pem| pem.to_string()).map_err(|_| KeyError::Encode)
    }

    /// The key that verifies this one's signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey::new(self.0.verifying_key())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.public().id())
    }
}

/// Undoes what pasting does to a key: indentation, blank lines, and `\n` for a line end.
fn tidy(pem: &str) -> String {
    let pem = pem.replace("\\n", "\n");
    pem.lines().map(str::trim).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}
