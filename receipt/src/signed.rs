//! Signed records other than receipts, such as a loop's lock.

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Digest, PublicKey, Refusal, SigningKey,
    envelope::Envelope,
    statement::{self, Predicate},
};

/// A record that is signed in the same kind of envelope as a receipt. Its `predicateType` is signed too,
/// so it cannot be mistaken for a receipt.
pub trait Signable: Serialize + DeserializeOwned {
    /// Its `predicateType`: a URI of its own. Those that begin `urn:terrarium:` are terrarium's.
    const TYPE: &str;

    /// The names and digests of what it is about. There must be at least one.
    fn subjects(&self) -> Vec<(&'static str, Digest)>;

    /// Signs it, and gives the text of its envelope.
    fn sign(&self, key: &SigningKey) -> serde_json::Result<String> {
        serde_json::to_string(&statement::seal(self, key)?)
    }

    /// Reads a record that one of the `trusted` keys signed, and says which key that was.
    ///
    /// The envelope's unsigned header may repeat the record's fields, but only with the signed values.
    fn open(bytes: &[u8], trusted: &[PublicKey]) -> Result<Signed<Self>, Refusal> {
        let envelope = Envelope::parse(bytes)?;
        let opened = statement::open::<Self>(&envelope, trusted)?;
        let signed = serde_json::to_value(&opened.predicate).unwrap_or_default();
        for (name, shown) in &envelope.header {
            let mut signed_fields = signed.as_object().into_iter().flatten();
            let contradicts =
                signed_fields.any(|(field, value)| field.eq_ignore_ascii_case(name) && value != shown);
            if contradicts {
                return Err(Refusal::Header(name.clone()));
            }
        }
        Ok(Signed { record: opened.predicate, signer: opened.signer })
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
