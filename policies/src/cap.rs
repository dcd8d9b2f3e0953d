//! Cutting one policy down to what another allows.

use std::path::{Path, PathBuf};

use crate::{Grants, Policy, Stage, add_new, disk};

impl Policy {
    /// Keeps only what `cap` grants too, and requires what either does. Gives a line for each thing lost.
    ///
    /// A variable that is set stays: it opens nothing that a command could not set for itself.
    pub fn cap(&mut self, cap: &Self) -> Vec<String> {
        let mut before = self.beyond_default();
        let [setup, child, proof] =
            [Stage::Setup, Stage::Child, Stage::Proof].map(|stage| (self.grants(stage), cap.grants(stage)));
        let capped = [setup, child, proof].map(|(asked, most)| asked.within(&most));
        // What every phase keeps stays common, so that the receipt reads as the policy did.
        for grants in &capped {
            self.common = self.common.clone().within(grants);
        }
        [self.setup, self.child, self.proof] = capped.map(|grants| grants.without(&self.common));
        let (limits, most) = (&mut self.limits, cap.limits);
        (limits.memory, limits.processes) =
            (limits.memory.min(most.memory), limits.processes.min(most.processes));
        (limits.disk, limits.output) = (limits.disk.min(most.disk), limits.output.min(most.output));
        add_new(&mut self.require, cap.require.iter().copied());
        let after = self.beyond_default();
        before.retain(|line| !after.contains(line));
        before
    }
}

impl Grants {
    fn within(mut self, most: &Self) -> Self {
        // Below a folder that children can write, a link could be put in the way after this check.
        let is_in = |path: &Path, roots: &[PathBuf]| {
            let real = disk::destination(path);
            let is_below =
                |root: &PathBuf| path.starts_with(root) || real.starts_with(disk::destination(root));
            roots.iter().any(|root| root == path)
                || (roots.iter().any(|root| real.starts_with(disk::destination(root)))
                    && !most.write.iter().any(is_below))
        };
        self.read.retain(|path| is_in(path, &most.read) || is_in(path, &most.write));
        self.write.retain(|path| is_in(path, &most.write));
        self.hosts.retain(|rule| most.host_network || rule.is_within(&most.hosts));
        self.forward.retain(|port| most.host_network || most.forward.contains(port));
        self.host_network &= most.host_network;
        self.provider_tools &= most.provider_tools;
        self.pass.retain(|name| most.pass.contains(name));
        self
    }

    fn without(mut self, common: &Self) -> Self {
        self.read.retain(|path| !common.read.contains(path));
        self.write.retain(|path| !common.write.contains(path));
        self.hosts.retain(|rule| !common.hosts.contains(rule));
        self.forward.retain(|port| !common.forward.contains(port));
        self.host_network &= !common.host_network;
        self.provider_tools &= !common.provider_tools;
        self.pass.retain(|name| !common.pass.contains(name));
        self.set.retain(|name, value| common.set.get(name) != Some(value));
        self
    }
}
