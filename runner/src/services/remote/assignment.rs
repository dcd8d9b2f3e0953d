//! From a signed order to a run on this host. Nothing that the order says can widen the worker's policy.

use std::fs::File;

use terrarium_receipt::{Digest, TreePath, record::PolicyRecord};

use super::{
    Worker,
    blobs::{BlobBucket, FetchError},
    lease::Lease,
    order::{NEWER_TERMS, SignedOrder},
};
use crate::{
    Context, Error, Result,
    base::{
        files::{self, Durability},
        progress::Observer,
    },
    host::{git::receipts_folder, launcher::TierChoice, snapshot::Snapshot},
    job::{Job, JobBuilder, Options, SettledTask},
    run::{Finished, Order},
};

impl Worker<'_> {
    /// Runs the order as any other run, to a receipt in this worker's store.
    pub(super) fn carry_out(
        &self,
        signed: &SignedOrder,
        from: Digest,
        lease: &Lease<'_>,
    ) -> Result<Finished, FetchError> {
        let (runner, objects) = (self.runner, self.runner.store.objects());
        let job = self.job(signed, from, lease)?;
        let hold = runner.store.hold_objects()?;
        // Orders for one tree fetch it once, and none reads a file that another is still writing.
        let turn = runner.store.memo("fetching");
        let turn = File::create(&turn)
            .and_then(|file| crate::base::waiting::lock(&file, "another order's download").map(|()| file))
            .at("lock", &turn)?;
        let bucket = BlobBucket::of_day(&self.link, from, signed.issued_at, &lease.cancel);
        let input = bucket.download_tree(signed.input.tree, objects)?;
        let seed = signed.seed.map(|seed| bucket.download_tree(seed, objects)).transpose()?;
        bucket.download([signed.ignores].into(), objects)?;
        drop(turn);
        let rules = postcard::from_bytes(&objects.read(signed.ignores)?).map_err(Error::host)?;
        let excluded = signed.input.receipt_path.iter().cloned().chain([receipts_folder()?]).collect();
        let mut snapshot = Snapshot::of_tree(&job.setting.source, input, rules, excluded, hold);
        snapshot.is_the_users_own = signed.is_of_the_senders_own_tree();
        // A local run makes this folder as it takes its snapshot. Without it, no copy or cache can be kept.
        let cache = runner.store.cache(&job.setting.source);
        files::make_private(&cache).at("make", &cache)?;
        // Most tasks need no git, so a worker without it still runs them.
        if let Err(error) = snapshot.commit_its_tree(&runner.store) {
            lease.note(&format!("the worker's workspace has no .git: {error}"));
        }
        snapshot.pin(&runner.store, seed.as_ref())?;
        let order = Order {
            ticket: signed.ticket.clone(),
            from: signed.from,
            context: signed.context.clone(),
            env: signed.env.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            parent: signed.parent.clone(),
            tests_before: signed.tests_before,
            seed,
            ..Order::new(&job, &snapshot)?
        };
        let begun = runner.begin_ordered(order, signed.input.clone(), self.policy_record(&job, signed))?;
        Ok(begun.finish(&lease.cancel, lease)?)
    }

    /// Each path is spelt as in the order, since the coordinator cannot know this host's home folder.
    fn policy_record(&self, job: &Job, order: &SignedOrder) -> PolicyRecord {
        let (mut record, home) = (job.policy_record(), self.runner.host.home.clone().unwrap_or_default());
        let phases = [&mut record.grants, &mut record.setup, &mut record.child, &mut record.proof];
        for path in phases.into_iter().flat_map(|grants| grants.read.iter_mut().chain(&mut grants.write)) {
            if path.starts_with('~') && !order.policy.contains(&toml::Value::from(&**path).to_string()) {
                *path = path.replacen('~', home.to_string_lossy().trim_end_matches('/'), 1);
            }
        }
        record
    }

    fn job(&self, order: &SignedOrder, from: Digest, observer: &dyn Observer) -> Result<Job> {
        let (runner, record) = (self.runner, &order.task);
        // It could otherwise extend a file of this host.
        let policy = order.policy.strip_prefix(NEWER_TERMS).unwrap_or(&order.policy);
        if !["default", "readonly"].iter().any(|name| policy.starts_with(&format!("extends = \"{name}\"\n")))
        {
            return Err(Error::input("its policy does not stand alone"));
        }
        if self.cap.read_only && record.scope.as_ref().is_none_or(|scope| !scope.is_empty()) {
            return Err(
                Error::input("its policy allows only read-only tasks").hint("give the task `scope: []`")
            );
        }
        let tier = match (self.tier, order.tier) {
            (TierChoice::Only(ours), TierChoice::Only(theirs)) if ours != theirs => {
                return Err(Error::input(format!("it runs only the {ours} tier")).hint("drop --tier"));
            }
            (TierChoice::Auto, tier) | (tier, _) => tier,
        };
        // An empty folder, at whose path the tree is shown.
        let name =
            Some(&*order.project).filter(|name| TreePath::is_name(name.as_bytes())).unwrap_or("project");
        let source = self.projects.path().join(from.short()).join(name);
        let policy = self.projects.path().join(format!("{}.toml", Digest::of(&order.policy).short()));
        files::make_private(&source).at("make", &source)?;
        files::replace(&policy, order.policy.as_bytes(), 0o600, Durability::Process).at("write", &policy)?;
        let task = SettledTask::new("the order", record.clone())
            .with_text(&order.text, order.ticket.task_fingerprint, &order.body)
            .carrying(Vec::new());
        let options = Options {
            cwd: source.clone(),
            source: Some(source),
            policy: Some(policy.to_string_lossy().into_owned()),
            cap: Some(self.cap.clone()),
            challenge: order.challenge.clone(),
            tier,
            ..Options::default()
        };
        let builder = JobBuilder::of_settled(task, &options).with_policy_name(&order.policy_name);
        let job = builder.prepare(&runner.store, &runner.host)?;
        job.notes.iter().for_each(|note| observer.note(note));
        Ok(job)
    }
}
