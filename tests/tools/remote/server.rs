//! A `nats-server` of one test, and ways to look at and alter what it holds.

use std::{
    env, fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use async_nats::jetstream::{self, Context};
use futures_util::TryStreamExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Background, Run, cannot_run, note, wait_until};

pub(super) const ORDERS: &str = "TERRARIUM_ORDERS";
pub(super) const ANSWERS: &str = "TERRARIUM_ANSWERS";
const BLOBS: &str = "TERRARIUM_BLOBS";

pub(super) struct Server {
    process: Option<Background>,
    program: PathBuf,
    /// The next one is its monitor's, and the one after that is for the routes of a cluster.
    pub(super) port: u32,
    pub(super) folder: TempDir,
}

fn debians() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    let program = folders.map(|folder| folder.join("nats-server")).find(|it| it.is_file());
    if program.is_none() {
        cannot_run("nats-server is not installed");
    }
    program
}

/// The system's server, and a current one if `.ci/run` could install it.
pub(super) fn programs() -> Vec<PathBuf> {
    let current = Some(crate::in_repository("target/nats/bin/nats-server")).filter(|it| it.is_file());
    if current.is_none() {
        // Not every mirror of conda-forge has one, so this does not fail CI as `cannot_run` would.
        note("NOT TESTED with a current nats-server, because target/nats has none");
    }
    debians().into_iter().chain(current).collect()
}

/// The first of three ports in a row. They are below those that the kernel hands out, so that they stay free
/// while the server is down.
fn next_port() -> u32 {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    20_000 + (process::id() % 20 * 200 + COUNT.fetch_add(1, Ordering::Relaxed) % 200) * 3
}

impl Server {
    /// The system's server, with these lines as its configuration.
    #[track_caller]
    pub(super) fn start(config: &str) -> Option<Self> {
        debians().map(|program| Self::of(program, config))
    }

    #[track_caller]
    pub(super) fn of(program: PathBuf, config: &str) -> Self {
        let mut server = Self::not_started(program);
        let started = (0..20).any(|_| {
            server.port = next_port();
            server.launch(config, true)
        });
        assert!(started, "nats-server does not start: {}", server.log());
        server
    }

    fn not_started(program: PathBuf) -> Self {
        Self { process: None, program, port: 0, folder: TempDir::new().unwrap() }
    }

    /// Three servers that form a cluster. It may have no leader yet.
    pub(super) fn cluster(program: &Path) -> Vec<Self> {
        let is_free =
            |port: &u32| (0..3).all(|n| TcpListener::bind(format!("127.0.0.1:{}", port + n)).is_ok());
        let ports: Vec<_> = (0..100).map(|_| next_port()).filter(is_free).take(3).collect();
        let routes: Vec<_> = ports.iter().map(|port| format!("nats://127.0.0.1:{}", port + 2)).collect();
        let start = |port: u32| {
            let mut server = Self { port, ..Self::not_started(program.to_owned()) };
            let listen = format!("127.0.0.1:{}", port + 2);
            server
                .restart(&format!("cluster {{ name: test, listen: {listen:?}, routes: {routes:?} }}"), true);
            server
        };
        ports.into_iter().map(start).collect()
    }

    pub(super) fn name(&self) -> String {
        format!("test-{}", self.port)
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn launch(&mut self, config: &str, jetstream: bool) -> bool {
        self.stop();
        fs::write(self.folder.path().join("config"), format!("{config}\nserver_name: {}\n", self.name()))
            .unwrap();
        fs::write(self.folder.path().join("log"), "").unwrap();
        let words = format!("-c config -l log -a 127.0.0.1 -p {} -m {}", self.port, self.port + 1);
        let mut command = Command::new(&self.program);
        command.current_dir(&self.folder).args(words.split(' '));
        if jetstream {
            command.args(["-js", "-sd"]).arg(self.folder.path().join("data"));
        }
        let mut process = command.background();
        process.wait_until("the server is up", || {
            ["is ready", "[FTL]"].iter().any(|it| self.log().contains(it))
        });
        self.process = Some(process);
        !self.log().contains("[FTL]")
    }

    /// With SIGKILL.
    pub(super) fn stop(&mut self) {
        self.process = None;
    }

    #[track_caller]
    pub(super) fn restart(&mut self, config: &str, jetstream: bool) {
        assert!(self.launch(config, jetstream), "{}", self.log());
    }

    pub(super) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// One page of its monitor.
    pub(super) fn monitor(&self, page: &str) -> Value {
        let (mut monitor, mut reply) =
            (TcpStream::connect(format!("127.0.0.1:{}", self.port + 1)).unwrap(), String::new());
        monitor.write_all(format!("GET /{page} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        monitor.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// The bytes that it has received, and sent.
    pub(super) fn traffic(&self) -> [u64; 2] {
        let counts = self.monitor("varz");
        ["in_bytes", "out_bytes"].map(|name| counts[name].as_u64().unwrap())
    }

    pub(super) fn with<T>(&self, work: impl AsyncFnOnce(Context) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { work(jetstream::new(async_nats::connect(self.url()).await.unwrap())).await })
    }

    /// Waits for a message in `stream`, and gives the subject and the payload of the first.
    pub(super) fn first(&self, stream: &str) -> (String, Vec<u8>) {
        let mut found = None;
        wait_until("the stream has a message", || {
            found = self.with(async |it| {
                it.get_stream(stream)
                    .await
                    .ok()?
                    .get_first_raw_message_by_subject("terrarium.>", 1)
                    .await
                    .ok()
            });
            found.is_some()
        });
        found.map(|message| (message.subject.to_string(), message.payload.to_vec())).unwrap()
    }

    pub(super) fn publish(&self, subject: &str, payload: &[u8]) {
        self.with(async |it| {
            it.publish(subject.to_owned(), payload.to_vec().into()).await.unwrap().await.unwrap()
        });
    }

    /// Replaces each blob that holds `old`, or with no `new` deletes it.
    #[track_caller]
    pub(super) fn alter(&self, old: &str, new: Option<&str>) {
        let digest = terrarium_receipt::Digest::of(old).to_string();
        let altered = self.with(async |it| {
            let blobs = it.get_object_store(BLOBS).await.unwrap();
            let mut found: Vec<_> = blobs.list().await.unwrap().try_collect().await.unwrap();
            found.retain(|blob| blob.name.ends_with(&digest));
            for blob in &found {
                match new {
                    Some(new) => drop(blobs.put(blob.name.as_str(), &mut new.as_bytes()).await.unwrap()),
                    None => blobs.delete(&blob.name).await.unwrap(),
                }
            }
            found.len()
        });
        assert!(altered > 0, "no blob holds {old:?}");
    }

    /// Whether any of its files holds `words`.
    pub(super) fn holds(&self, words: &str) -> bool {
        let status = Command::new("grep").args(["-rqF", words]).arg(self.folder.path()).finish().status;
        assert!(matches!(status.code(), Some(0 | 1)));
        status.success()
    }
}
