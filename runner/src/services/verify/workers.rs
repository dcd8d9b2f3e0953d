//! What a key is believed for when it is trusted as a worker alone: an answer to an order of this store.
//!
//! Such an answer is a receipt of its own, or a step inside a closing receipt that a fully trusted key signed.

use serde_json::Value;
use terrarium_receipt::{Authentic, Digest, Link, Lock, LoopRecord, PublicKey, Refusal, Signable};

use super::Verifier;

impl Verifier<'_> {
    /// The keys that open the runs inside a closing receipt. Use them only on one that this verifier has accepted.
    pub(crate) fn keys_of_steps(&self) -> Vec<PublicKey> {
        [&self.keys[..], &self.expect.workers[..]].concat()
    }

    /// Whether `signer` is not one of the keys that are trusted in full.
    pub(super) fn is_only_a_worker(&self, signer: Digest) -> bool {
        self.keys.iter().all(|key| key.id() != signer)
    }

    /// Checks the signatures of a receipt, and that a worker's key has made none but those that it may.
    pub(super) fn authenticate(&self, bytes: &[u8]) -> Result<Authentic, Refusal> {
        let by_fully_trusted_keys = Authentic::open(bytes, &self.keys);
        if by_fully_trusted_keys.is_ok() || self.expect.workers.is_empty() {
            return by_fully_trusted_keys;
        }
        let receipt = Authentic::open(bytes, &self.keys_of_steps())?;
        if self.is_only_a_worker(receipt.signer()) {
            self.require_an_order_for(&receipt)?;
        }
        if let Some(record) = &receipt.result().closes {
            self.check_signers_inside(record)?;
        }
        Ok(receipt)
    }

    /// Refuses a worker's receipt unless the store offered a run with that very ticket to its workers.
    fn require_an_order_for(&self, receipt: &Authentic) -> Result<(), Refusal> {
        let result = receipt.result();
        let refuse = |why: &str| {
            let signer = receipt.signer().short();
            Err(Refusal::Untrusted(format!("key {signer} is trusted only as a worker, and {why}")))
        };
        if result.closes.is_some() {
            return refuse("a worker cannot close a loop");
        }
        match self.store.map(|store| store.has_ordered(&result.ticket())) {
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) | None => refuse(&format!("{} answers no order of this store", result.run_id)),
            Some(Err(error)) => refuse(&format!("this store's orders cannot be read: {error}")),
        }
    }

    /// A worker may have signed a loop's runs, but never its lock.
    fn check_signers_inside(&self, record: &LoopRecord) -> Result<(), Refusal> {
        Lock::open(record.lock.to_string().as_bytes(), &self.keys)
            .map_err(|refusal| Refusal::Chain(format!("its lock: {refusal}")))?;
        let mut runs: Vec<&Value> = record.gate.iter().chain(&record.baseline).collect();
        for link in &record.chain {
            match link {
                Link::Step { receipt, .. } => runs.push(receipt),
                Link::Backlog { .. } => {}
                _ => return Err(Refusal::Chain("it has a link of an unknown kind".to_owned())),
            }
        }
        let keys = self.keys_of_steps();
        for envelope in runs {
            let broken = |refusal: Refusal| Refusal::Chain(refusal.to_string());
            let run = Authentic::open(envelope.to_string().as_bytes(), &keys).map_err(broken)?;
            if self.is_only_a_worker(run.signer()) {
                self.require_an_order_for(&run).map_err(broken)?;
            }
        }
        Ok(())
    }
}
