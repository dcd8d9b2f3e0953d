//! The last steps before the program: give up every right that the plan does not grant, then exec.

use std::{
    fs::File,
    io::Read,
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
};

use crate::{
    Access, Grant, Network, Plan, Report, Tier, error::Context, protocol, seccomp, sys::SingleThreaded,
};
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::{
    fs::{FileType, Mode, OFlags},
    process::{Pid, Resource, Rlimit, Signal, chdir, set_parent_process_death_signal, setrlimit, setsid},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

/// The devices that every program may use.
pub const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Whether Landlock can keep signals and abstract sockets inside. Some kernels report ABI 6 and cannot.
pub fn can_scope() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.scope(Scope::Signal | Scope::AbstractUnixSocket).and_then(Ruleset::create).is_ok()
}

/// Becomes the program. It returns only if that fails.
pub(crate) fn exec(
    single_threaded: &SingleThreaded,
    plan: &Plan,
    supervisor: Pid,
    mut control: &UnixStream,
    to_the_broker: UnixStream,
) -> Report {
    if let Err(why) = confine(single_threaded, plan, supervisor, to_the_broker) {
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

fn confine(
    single_threaded: &SingleThreaded,
    plan: &Plan,
    supervisor: Pid,
    to_the_broker: UnixStream,
) -> Result<(), String> {
    // A session of its own has no terminal to type into, and no process group to share.
    setsid().cannot("start a session")?;
    // This replaces the supervisor's socket. Every other descriptor closes on exec.
    let stdin =
        File::options().read(true).write(plan.on_terminal).open(&plan.stdin).cannot("open standard input")?;
    if plan.on_terminal {
        rustix::process::ioctl_tiocsctty(&stdin).cannot("take the terminal")?;
        rustix::stdio::dup2_stdout(&stdin)
            .and_then(|()| rustix::stdio::dup2_stderr(&stdin))
            .cannot("write to the terminal")?;
    }
    rustix::stdio::dup2_stdin(stdin).cannot("set standard input")?;
    chdir(&plan.cwd).cannot("enter the workspace")?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).cannot("forbid core files")?;

    set_no_new_privs(true).cannot("set no_new_privs")?;
    restrict_paths(plan)?;
    // Under no_new_privs, exec cannot give back more than is permitted now, not even to root.
    drop_capabilities()?;
    set_parent_process_death_signal(Some(Signal::KILL)).cannot("follow the supervisor in death")?;
    if let Some(listener) = seccomp::install(plan, supervisor)? {
        protocol::send_descriptor(to_the_broker, Some(listener.as_fd())).cannot("hand over the listener")?;
    }
    single_threaded.block_signals(false).cannot("unblock signals")
}

pub(crate) fn drop_capabilities() -> Result<(), String> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .cannot("drop capabilities")
}

fn restrict_paths(plan: &Plan) -> Result<(), String> {
    let abi = ABI::from(i32::from(plan.confinement.abi));
    let mut ruleset =
        deny_everything(plan, abi).and_then(Ruleset::create).cannot("make a Landlock ruleset")?;
    for Grant { path, access } in plan.grants.iter().chain(&own_grants(plan.confinement.tier)) {
        // A path that is not there needs no rule, and leaving one out only denies more.
        let Ok(fd) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { continue };
        let mut rights = match access {
            Access::List => BitFlags::from(AccessFs::ReadDir),
            Access::Read => AccessFs::from_read(abi),
            Access::Use => AccessFs::from_read(abi) | AccessFs::WriteFile,
            Access::Write => AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        if plan.confinement.tier == Tier::Namespaces && path == "/tmp" {
            // A right reaches all that is mounted below, such as a read grant in the host's /tmp.
            // The sandbox's own sockets need no right.
            rights &= !AccessFs::ResolveUnix;
        }
        if !rustix::fs::fstat(&fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()) {
            rights &= AccessFs::from_file(abi);
        }
        ruleset = ruleset
            .add_rule(PathBeneath::new(fd, rights))
            .cannot(format_args!("grant {}", path.display()))?;
    }
    // Landlock would open a port on every host, so it opens none where the supervisor connects.
    if filters_ports(plan) && !plan.brokers_sockets() {
        for port in plan.host_ports() {
            ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp)).cannot("grant a port")?;
        }
    }
    match ruleset.restrict_self().cannot("enforce Landlock")?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(format!("Landlock is {status:?}")),
    }
}

/// Everything that this ABI can deny is denied. The crate's default would settle for less in silence.
fn deny_everything(plan: &Plan, abi: ABI) -> Result<Ruleset, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if filters_ports(plan) {
        let mut denied = AccessNet::from_all(abi);
        // A socket that the supervisor made is tied to the loopback device, whatever address it is given.
        if plan.brokers_sockets() {
            denied.remove(AccessNet::BindTcp | AccessNet::BindUdp);
        }
        ruleset = ruleset.handle_access(denied)?;
    }
    if plan.confinement.scoped {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    Ok(ruleset)
}

fn filters_ports(plan: &Plan) -> bool {
    plan.confinement.tier == Tier::Portable && plan.network != Network::Host && plan.confinement.abi >= 4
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
