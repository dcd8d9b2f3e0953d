//! Advice on the network, shared memory and terminals, whose errors often name no path.

use std::fs;

use terrarium_sandbox::Network;

use super::{Adviser, OTHER_TIER, holds, real, words};

const SOCKET: [&str; 5] = ["socket", "listen", "connect", "bind", "dial tcp"];
const REFUSED: [&str; 4] = ["connection refused", "econnrefused", "couldn't connect", "could not connect"];
const PORT_TAKEN: [&str; 2] = ["address already in use", "eaddrinuse"];
const NO_USER: [&str; 4] =
    ["cannot find name for user id", "uid not found", "no user exists for uid", "uv_os_get_passwd"];
/// bash and env say these of a script whose interpreter is not there.
const NO_INTERPRETER: [&str; 3] = ["bad interpreter", "required file not found", "env: "];
const JAVAS_UDP: [&str; 2] = ["datagramsocket", "datagramchannel"];
const SYSTEM_V: [&str; 5] = ["shmget", "semget", "msgget", "sysv", "shared memory segment"];
const SHARED_MEMORY: [&str; 4] = ["/dev/shm", "shm_open", "sem_open", "semlock"];
const TERMINAL: [&str; 5] = ["/dev/ptmx", "/dev/pts", "openpt", "forkpty", "pseudo-terminal"];

impl Adviser<'_> {
    /// `said` is one line of the output in lower case, and `context` may have the lines before it too.
    pub(super) fn facilities(&mut self, said: &str, context: &str, denied: bool) {
        let refused = denied && self.is_portable();
        if self.job.network(self.stage) != Network::Host {
            self.network(said, context, refused);
        }
        if self.is_portable() && holds(said, &NO_USER) {
            self.find(format!(
                "the portable tier finds only the users of /etc/passwd: read $USER, or use {OTHER_TIER}"
            ));
        }
        if holds(said, &NO_INTERPRETER)
            && let Some(error) = self.job.script_with_crlf(self.stage, &self.job.setting.source)
        {
            self.find(error.with_hint());
        }
        if said.contains("no usable sandbox") {
            self.find("Chromium cannot build its own sandbox inside this one: start it with --no-sandbox");
        }
        if refused && holds(context, &SYSTEM_V) {
            self.find(format!("System V IPC is closed in the portable tier: use {OTHER_TIER}"));
        }
        if refused && holds(context, &SHARED_MEMORY) {
            let finding =
                "shared memory is closed in the portable tier; the grant shares it with your other programs";
            self.needs_devices(&["/dev/shm"], finding);
        }
        if (refused && holds(context, &TERMINAL))
            || (self.is_portable() && said.contains("out of pty devices"))
        {
            let finding =
                "terminals are closed in the portable tier; the grant opens your other terminals too";
            self.needs_devices(&["/dev/ptmx", "/dev/pts"], finding);
        }
    }

    fn network(&mut self, said: &str, context: &str, refused: bool) {
        let prose: Vec<_> = context.split(|c: char| !c.is_alphanumeric()).collect();
        let of_socket =
            SOCKET.iter().any(|word| prose.contains(word) || (word.contains(' ') && said.contains(word)));
        let of_file = words(said).any(|word| word.starts_with('/') && !word.starts_with("/dev/tcp"));
        let is_javas_udp = self.is_portable() && holds(said, &JAVAS_UDP);
        if (refused && of_socket && !of_file) || is_javas_udp {
            self.snippet.host_network |= self.find(if self.job.sandbox.has_own_loopback() {
                format!(
                    "the portable tier's loopback has TCP but no UDP: use {OTHER_TIER}, or open the network"
                )
            } else {
                "the network is closed, and so is loopback, which the portable tier cannot give on this host"
                    .to_owned()
            });
        }
        self.failed_download(said);
        if holds(said, &REFUSED) {
            self.ports_of_the_host(context);
        }
        if self.is_portable() && holds(said, &PORT_TAKEN) && !busy_ports_in(context).is_empty() {
            self.find(format!(
                "the portable tier shares port numbers with this machine and with other runs: listen on port 0, or use {OTHER_TIER}"
            ));
        }
    }

    /// Proposes to forward each port that `text` names and at which the host listens. Nothing is connected to.
    fn ports_of_the_host(&mut self, text: &str) {
        let forwarded = self.job.setting.policy.grants(self.stage).forward;
        for port in busy_ports_in(text) {
            if !forwarded.contains(&port)
                && self.find(format!("the sandbox has its own loopback, without your program at port {port}"))
            {
                self.snippet.forward.push(port);
            }
        }
    }

    fn needs_devices(&mut self, paths: &[&str], finding: &str) {
        if !paths.iter().all(|path| self.opens(&real(path.as_ref()), true)) && self.find(finding) {
            for path in paths {
                self.snippet.grant(path.as_ref(), true, &self.job.host);
            }
        }
    }
}

/// The ports that `text` names and at which the host listens.
fn busy_ports_in(text: &str) -> Vec<u16> {
    let listening = listening_ports();
    let rests = [
        "localhost:",
        "localhost/",
        "127.0.0.1:",
        "127.0.0.1/",
        "::1:",
        "::1]:",
        ":::",
        "0.0.0.0:",
        "port ",
        "port=",
    ]
    .into_iter()
    .flat_map(|start| text.split(start).skip(1));
    let numbers = rests.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    numbers.filter(|port| listening.contains(port)).collect()
}

/// The TCP ports at which the host listens.
fn listening_ports() -> Vec<u16> {
    const LISTENING: &str = "0A";
    // A line has its number, the local and the remote `ADDRESS:PORT` in hexadecimal, and the state.
    let port_of = |line: &str| match line.split_whitespace().take(4).collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    };
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(port_of).collect()
}
