//! What this host can enforce, and so which tier a run gets.

use std::{fs, os::unix::fs::MetadataExt, path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use terrarium_receipt::record::{Protection, SandboxRecord, Tier};
use terrarium_sandbox::{Brokering, Confinement, Limits, Network, Plan, Report};

use super::{Launcher, Stdout};
use crate::{Cancel, Error, Result, base::log::OrLog, store::Store};

/// The newest ABI whose rules terrarium uses.
const NEWEST_ABI: u8 = 10;
const ABI_CAP: &str = "TERRARIUM_LANDLOCK_ABI";

/// The tier that the user asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TierChoice {
    /// `namespaces` where its whole set-up succeeds, and otherwise `portable`.
    #[default]
    Auto,
    Only(Tier),
}

/// A kind of sandbox that this host can build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub(crate) tier: Tier,
    /// The Landlock ABI in use: the kernel's, unless it is newer than terrarium or capped.
    pub(crate) abi: u8,
    /// Whether Landlock keeps signals and abstract sockets inside. Some kernels report ABI 6 without.
    scoped: bool,
}

impl Sandbox {
    /// The portable tier, or why this host has no sandbox at all.
    pub(crate) fn portable() -> Result<Self> {
        let cap = match std::env::var(ABI_CAP) {
            Ok(text) if !text.is_empty() => text.parse().map_err(|_| {
                Error::input(format!("{ABI_CAP} is {text:?}")).hint("set it to a small number, or unset it")
            })?,
            _ => NEWEST_ABI,
        };
        let unavailable = |cause: String| {
            Error::host(format!("Landlock is not available ({cause}), so nothing was run")).hint(
                "terrarium needs Linux 5.13 or later with `landlock` in /sys/kernel/security/lsm; \
                 in a container, its seccomp profile must allow the landlock_* calls",
            )
        };
        let kernel = terrarium_sandbox::landlock_abi().map_err(|error| unavailable(error.to_string()))?;
        let abi = u8::try_from(kernel).unwrap_or(u8::MAX).min(cap).min(NEWEST_ABI);
        if abi == 0 {
            return Err(unavailable(format!("{ABI_CAP} is 0")));
        }
        let scoped = abi >= 6 && terrarium_sandbox::can_scope();
        Ok(Self { tier: Tier::Portable, abi, scoped })
    }

    /// The sandbox for a run, and a note for the user the first time that `auto` falls back to the portable tier.
    pub(crate) fn choose(choice: TierChoice, store: &Store) -> Result<(Self, Option<String>)> {
        let portable = Self::portable()?;
        if choice == TierChoice::Only(Tier::Portable) {
            return Ok((portable, None));
        }
        // Success is remembered, because trying costs as much as a run. Failure is tried anew.
        let namespaces = Self { tier: Tier::Namespaces, ..portable };
        let memo = store.memo("namespaces");
        let situation = situation();
        let works = format!("works {situation}");
        let fails = format!("fails {situation}");
        let known = fs::read_to_string(&memo).unwrap_or_default();
        if known == works {
            return Ok((namespaces, None));
        }
        let remember = |outcome: &str| fs::write(&memo, outcome).or_log("remember whether namespaces work");
        let Err(why) = namespaces.try_out(&store.staging()) else {
            remember(&works);
            return Ok((namespaces, None));
        };
        if choice != TierChoice::Auto {
            return Err(Self::no_namespaces(&why));
        }
        remember(&fails);
        let is_news = known != fails;
        Ok((portable, is_news.then(|| Self::fallback_note(&why))))
    }

    fn no_namespaces(why: &str) -> Error {
        Error::host(format!("the namespaces tier does not work on this host: {why}"))
            .hint("`terrarium doctor` says how to get it; `--tier portable` works without")
    }

    /// What the user is told when `auto` takes the weaker tier.
    pub(crate) fn fallback_note(why: &str) -> String {
        format!("using the portable tier, as namespaces do not work here ({why}); see `terrarium doctor`")
    }

    /// Builds a whole sandbox of this kind, and runs nothing in it.
    pub(crate) fn try_out(self, staging: &Path) -> Result<(), String> {
        let limits = Limits { memory: u64::MAX, processes: u64::MAX, disk: u64::MAX };
        let plan = Plan {
            on_terminal: false,
            confinement: self.confinement(),
            argv: Vec::new(),
            env: Vec::new(),
            cwd: "/".into(),
            stdin: "/dev/null".into(),
            grants: Vec::new(),
            mounts: Vec::new(),
            staging: staging.into(),
            hold: None,
            network: Network::Off,
            gateway_port: None,
            forwarded_ports: Vec::new(),
            shows_sockets: false,
            traces: false,
            limits,
            timeout: Duration::from_secs(30),
        };
        let start = || {
            Launcher::start(self, Network::Off, &[], staging, Stdout::Pipe)
                .inspect(|launcher| launcher.send(&plan))
        };
        let run = || start()?.run(&plan, &[], &Cancel::new()?, &mut |_, _| Ok(()));
        match run().map_err(|error| error.message)? {
            Report::Ended(ended) if ended.exit_code == Some(0) => Ok(()),
            Report::SetupFailed(why) => Err(why),
            other => Err(format!("a trial sandbox ended as {other:?}")),
        }
    }

    /// This sandbox, as a supervisor is told of it.
    pub(crate) fn confinement(self) -> Confinement {
        let tier = match self.tier {
            Tier::Namespaces => terrarium_sandbox::Tier::Namespaces,
            _ => terrarium_sandbox::Tier::Portable,
        };
        Confinement { tier, abi: self.abi, scoped: self.scoped, brokering: self.brokering() }
    }

    fn brokering(self) -> Brokering {
        if self.tier == Tier::Namespaces { Brokering::Off } else { terrarium_sandbox::brokering() }
    }

    /// Whether a program can listen and connect on a loopback that leads to nothing of the host's.
    pub(crate) fn has_own_loopback(self) -> bool {
        self.tier == Tier::Namespaces || self.brokering() == Brokering::On
    }

    /// What holds in this sandbox when the widest network of any phase is `network`.
    pub(crate) fn record(self, network: Network) -> SandboxRecord {
        let namespaces = self.tier == Tier::Namespaces;
        let is_brokered = self.brokering() == Brokering::On;
        let holds = |protection: &Protection| match protection {
            Protection::Metadata => namespaces || is_brokered,
            Protection::Signals => namespaces || self.scoped,
            // Landlock alone filters ports, not hosts, so the gateway's port is open on any host.
            Protection::Network => {
                network == Network::Off || (network == Network::Gateway && (namespaces || is_brokered))
            }
            _ => true,
        };
        let mut record = SandboxRecord::default();
        record.tier = self.tier;
        record.landlock_abi = self.abi;
        record.brokered = (!namespaces).then_some(is_brokered);
        (record.enforced, record.unenforced) = Protection::ALL.iter().copied().partition(holds);
        record
    }
}

/// What decides whether namespaces work: the boot, the user, the container and the binary.
fn situation() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let inode = |path| fs::metadata(path).map_or(0, |metadata| metadata.ino());
    let confined = rustix::thread::no_new_privs().unwrap_or(true);
    let uid = rustix::process::geteuid().as_raw();
    format!("{} {uid} {confined} {} {}", boot.trim(), inode("/proc/self/ns/mnt"), inode("/proc/self/exe"))
}
