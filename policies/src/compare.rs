//! The ways in which one policy is wider than another.

use std::path::{Component, Path};

use terrarium_receipt::record::{self, Limits, PolicyRecord, SandboxRecord};

use crate::policy::limits;
use crate::{Grants, Host, HostRule, Policy, Stage, disk};

const PROVIDER_TOOLS: &str = "use the tools that the model's provider runs, such as web search";

impl Policy {
    /// One line for each thing that is wider than `default`, in a fixed order.
    ///
    /// An approval is given to these lines, so they change whenever their meaning does: a path
    /// that leads through a link shows where it ends, and a variable that is set shows its value.
    pub fn beyond_default(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (prefix, grants) in self.sections() {
            let mut own = Vec::new();
            for (verb, paths) in [("read", &grants.read), ("write", &grants.write)] {
                own.extend(paths.iter().map(|path| match disk::destination(path) {
                    real if real == *path => format!("{verb} {path:?}"),
                    real => format!("{verb} {path:?}, which leads to {real:?}"),
                }));
            }
            own.extend(grants.hosts.iter().map(|rule| format!("connect to {rule}")));
            own.extend(grants.forward.iter().map(forwarding));
            own.extend(grants.host_network.then(|| "use the host's whole network".to_owned()));
            own.extend(grants.provider_tools.then(|| PROVIDER_TOOLS.to_owned()));
            own.extend(grants.pass.iter().map(|name| format!("pass the variable {name}")));
            own.extend(grants.set.iter().map(|(name, value)| format!("set {name}={value:?}")));
            own.sort();
            lines.extend(own.iter().map(|line| format!("{}{line}", prefix.replace('.', ": "))));
        }
        // Were `default` ever to fail to load, every limit would count as raised.
        let nowhere = Host { home: None, vars: Default::default() };
        let default = Self::load("default", Path::new("/"), &nowhere).map(|policy| policy.limits);
        for ((name, value, shown), (_, usual, _)) in
            limits(&self.limits).into_iter().zip(limits(&default.unwrap_or_default()))
        {
            if value > usual {
                lines.push(format!("raise the {name} limit to {shown}"));
            }
        }
        lines
    }

    /// Each way in which a recorded run was looser than this policy, or lacked a protection that it
    /// requires.
    ///
    /// A record holds no variable's value and no scope, so neither is compared.
    pub fn looser(&self, run: &PolicyRecord, sandbox: &SandboxRecord, host: &Host) -> Vec<String> {
        let phases = [
            ("setup", Stage::Setup, &run.setup),
            ("the child", Stage::Child, &run.child),
            ("the proof", Stage::Proof, &run.proof),
        ];
        let excesses = phases.map(|(who, stage, own)| {
            let allowed = self.grants(stage);
            (who, [excess(&run.grants, &allowed, host), excess(own, &allowed, host)].concat())
        });
        let mut lines = Vec::new();
        for (who, excess) in &excesses {
            for line in excess {
                let shared = excesses.iter().all(|(_, other)| other.contains(line));
                crate::add_new(
                    &mut lines,
                    [format!("{} could {line}", if shared { "the run" } else { who })],
                );
            }
        }
        lines.extend(higher_limits(&run.limits, &self.limits));
        let lacking = self
            .require
            .iter()
            .filter(|it| !sandbox.enforced.contains(it) || sandbox.unenforced.contains(it));
        lines.extend(lacking.map(|protection| format!("`{protection}` was not enforced")));
        lines
    }
}

fn forwarding(port: &u16) -> String {
    format!("connect to port {port} of the host's loopback")
}

fn higher_limits(run: &Limits, allowed: &Limits) -> impl Iterator<Item = String> {
    limits(run).into_iter().zip(limits(allowed)).filter_map(|((name, value, shown), (_, most, allowed))| {
        match value {
            0 => Some(format!("no {name} limit was recorded")),
            _ => (value > most).then(|| format!("the {name} limit was {shown}, above {allowed}")),
        }
    })
}

fn excess(run: &record::Grants, allowed: &Grants, host: &Host) -> Vec<String> {
    let shown = allowed.record(host);
    let within = |path: &str, roots: &[String]| {
        let path = Path::new(path);
        !path.components().any(|part| part == Component::ParentDir)
            && roots.iter().any(|root| path.starts_with(root))
    };
    let reachable = |rule: &str| {
        allowed.host_network || rule.parse().is_ok_and(|rule: HostRule| rule.is_within(&allowed.hosts))
    };
    let mut lines = Vec::new();
    let reads = run.read.iter().filter(|path| !within(path, &shown.read) && !within(path, &shown.write));
    lines.extend(reads.map(|path| format!("read {path:?}")));
    lines.extend(
        run.write.iter().filter(|path| !within(path, &shown.write)).map(|path| format!("write {path:?}")),
    );
    lines.extend(
        run.hosts
            .iter()
            .filter(|rule| !reachable(rule))
            .map(|rule| format!("connect to {}", rule.escape_debug())),
    );
    let ports = run.forward.iter().filter(|port| !allowed.host_network && !allowed.forward.contains(port));
    lines.extend(ports.map(forwarding));
    lines.extend(
        (run.host_network && !allowed.host_network).then(|| "use the host's whole network".to_owned()),
    );
    lines.extend((run.provider_tools && !allowed.provider_tools).then(|| PROVIDER_TOOLS.to_owned()));
    let variables = run.env.iter().filter(|name| !shown.env.contains(name));
    lines.extend(variables.map(|name| format!("see the variable {}", name.escape_debug())));
    lines
}
