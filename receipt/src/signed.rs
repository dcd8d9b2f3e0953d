//! Signed records other than receipts, such as a loop's lock.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Digest, PublicKey, Refusal, SigningKey,
    envelope::Envelope,
    statement::{self, Predicate},
};

/// A record that is signed in the same envelope as a receipt. Its type keeps it from passing for one.
pub trait Signable: Serialize + DeserializeOwned {
    /// Its `predicateType`: a URI of its own. Those that begin `urn:terrarium:` are terrarium's.
    const TYPE: &str;

    /// The names and digests of what it is about. There must be at least one.
    fn subjects(&self) -> Vec<(&'static str, Digest)>;

    /// Signs it, and gives the text of its envelope.
    fn sign(&self, key: &SigningKey) -> serde_json::Result<String> {
        serde_json::to_string(&statement::seal(self, key)?)
    }

    /// Reads one that a `trusted` key signed, and says which.
    ///
    /// Its fields may be repeated beside the envelope's, and must then be as they were signed.
    fn open(bytes: &[u8], trusted: &[PublicKey]) -> Result<Signed<Self>, Refusal> {
        let envelope = Envelope::parse(bytes)?;
        let opened = statement::open::<Self>(&envelope, trusted)?;
        let signed = serde_json::to_value(&opened.predicate).unwrap_or_default();
        let misleads = |name: &str, shown| {
            let mut fields = signed.as_object().into_iter().flatten();
            fields.any(|(known, value)| known.eq_ignore_ascii_case(name) && value != shown)
        };
        match envelope.header.iter().find(|(name, shown)| misleads(name, *shown)) {
            Some((name, _)) => Err(Refusal::Header(name.clone())),
            None => Ok(Signed { record: opened.predicate, signer: opened.signer }),
        }
    }
}

/// A record that a trusted key signed, as [`Signable::open`] gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signed<R> {
    /// What was signed.
    pub record: R,
    /// The id of the key.
    pub signer: Digest,
}

impl<R: Signable> Predicate for R {
    fn predicate_type(&self) -> &'static str {
        R::TYPE
    }

    fn subjects(&self) -> Vec<(&'static str, Digest)> {
        Signable::subjects(self)
    }
}
