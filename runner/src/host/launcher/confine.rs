//! The last steps before the program: give up every right that the plan does not grant, then exec.

use std::{
    fs::File,
    io::Read,
    os::unix::{net::UnixStream, process::CommandExt},
    process::Command,
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::{
    fs::{FileType, Mode, OFlags},
    process::{
        Pid, Resource, Rlimit, Signal, chdir, getrlimit, set_parent_process_death_signal, setrlimit, setsid,
    },
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};
use terrarium_receipt::record::Tier;

use super::{Access, Grant, Network, Plan, Report, plan::Step, seccomp, sys::Alone};

/// The devices that every program may use.
pub(crate) const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Becomes the program. It returns only if that fails.
pub(super) fn exec(alone: &Alone, plan: &Plan, supervisor: Pid, mut control: &UnixStream) -> Report {
    if let Err(why) = confine(alone, plan, supervisor) {
        return Report::SetupFailed(why);
    }
    // The runner fills the workspace while the sandbox is built, and says when it has.
    if control.read_exact(&mut [0]).is_err() {
        return Report::SetupFailed("the runner gave up".to_owned());
    }
    let Some((program, arguments)) = plan.argv.split_first() else { std::process::exit(0) };
    let error = Command::new(program).args(arguments).env_clear().envs(plan.env.iter().cloned()).exec();
    Report::ExecFailed(error.raw_os_error().unwrap_or(libc::EINVAL))
}

fn confine(alone: &Alone, plan: &Plan, supervisor: Pid) -> Result<(), String> {
    // A session of its own has no terminal to type into, and no process group to share.
    setsid().step("start a session")?;
    // This replaces the supervisor's socket. Every other descriptor closes on exec.
    let stdin =
        File::options().read(true).write(plan.on_terminal).open(&plan.stdin).step("open standard input")?;
    if plan.on_terminal {
        rustix::process::ioctl_tiocsctty(&stdin).step("take the terminal")?;
        rustix::stdio::dup2_stdout(&stdin)
            .and_then(|()| rustix::stdio::dup2_stderr(&stdin))
            .step("write to the terminal")?;
    }
    rustix::stdio::dup2_stdin(stdin).step("set standard input")?;
    chdir(&plan.cwd).step("enter the workspace")?;
    lower_limit(Resource::Core, 0)?;
    // One file can grow faster than the disk is sampled. It stops just past the limit.
    lower_limit(Resource::Fsize, plan.limits.disk.saturating_add(4096))?;

    set_no_new_privs(true).step("set no_new_privs")?;
    restrict_paths(plan)?;
    // Under no_new_privs, exec cannot give back more than is permitted now, not even to root.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .step("drop capabilities")?;
    set_parent_process_death_signal(Some(Signal::KILL)).step("follow the supervisor in death")?;
    seccomp::install(plan, supervisor)?;
    alone.block_signals(false).step("unblock signals")
}

fn lower_limit(resource: Resource, to: u64) -> Result<(), String> {
    let most = Some(getrlimit(resource).maximum.map_or(to, |most| most.min(to)));
    setrlimit(resource, Rlimit { current: most, maximum: most }).step(format_args!("limit {resource:?}"))
}

fn restrict_paths(plan: &Plan) -> Result<(), String> {
    let abi = ABI::from(i32::from(plan.sandbox.abi));
    let mut ruleset = handle(plan, abi).and_then(Ruleset::create).step("make a Landlock ruleset")?;
    for Grant { path, access } in plan.grants.iter().chain(&own_grants(plan.sandbox.tier)) {
        // A path that is not there needs no rule, and leaving one out only denies more.
        let Ok(fd) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { continue };
        let mut rights = match access {
            Access::List => BitFlags::from(AccessFs::ReadDir),
            Access::Read => AccessFs::from_read(abi),
            Access::Use => AccessFs::from_read(abi) | AccessFs::WriteFile,
            Access::Write => AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        if plan.sandbox.tier == Tier::Namespaces && path == "/tmp" {
            // A right reaches all that is mounted below, such as a read grant in the host's /tmp.
            // The sandbox's own sockets need no right.
            rights &= !AccessFs::ResolveUnix;
        }
        if !rustix::fs::fstat(&fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()) {
            rights &= AccessFs::from_file(abi);
        }
        ruleset =
            ruleset.add_rule(PathBeneath::new(fd, rights)).step(format_args!("grant {}", path.display()))?;
    }
    if let Some(port) = plan.gateway_port.filter(|_| filters_ports(plan)) {
        ruleset =
            ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp)).step("grant the gateway's port")?;
    }
    match ruleset.restrict_self().step("enforce Landlock")?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(format!("Landlock is {status:?}")),
    }
}

/// Everything that this ABI can deny is denied. The crate's default would settle for less in silence.
fn handle(plan: &Plan, abi: ABI) -> Result<Ruleset, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if filters_ports(plan) {
        ruleset = ruleset.handle_access(AccessNet::from_all(abi))?;
    }
    if plan.sandbox.scoped {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    Ok(ruleset)
}

fn filters_ports(plan: &Plan) -> bool {
    plan.sandbox.tier == Tier::Portable && plan.network != Network::Host && plan.sandbox.abi >= 4
}

/// What every sandbox of a tier grants. In the portable tier, `/dev/shm` and the ptys are the host's.
fn own_grants(tier: Tier) -> Vec<Grant> {
    let mut grants = Vec::from(DEVICES.map(|device| Grant::new(device, Access::Write)));
    grants.push(Grant::new("/proc", Access::Read));
    if tier == Tier::Namespaces {
        grants.push(Grant::new("/", Access::List));
        grants.extend(["/dev/shm", "/dev/pts"].map(|private| Grant::new(private, Access::Write)));
    }
    grants
}
