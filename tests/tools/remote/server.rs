//! A `nats-server` of one test, and ways to look at and alter what it holds.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{self, Command},
    sync::atomic::{AtomicU32, Ordering},
};

use async_nats::jetstream::{self, Context};
use futures_util::TryStreamExt;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Background, Run, cannot_run, wait_until};

pub(super) const ORDERS: &str = "TERRARIUM_ORDERS";
pub(super) const ANSWERS: &str = "TERRARIUM_ANSWERS";
const BLOBS: &str = "TERRARIUM_BLOBS";

pub(super) struct Server {
    process: Option<Background>,
    program: PathBuf,
    /// The next one is its monitor's.
    pub(super) port: u32,
    pub(super) folder: TempDir,
}

impl Server {
    /// With these lines as its configuration.
    #[track_caller]
    pub(super) fn start(config: &str) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
        let Some(program) = folders.map(|folder| folder.join("nats-server")).find(|it| it.is_file()) else {
            cannot_run("nats-server is not installed");
            return None;
        };
        let mut server = Self { process: None, program, port: 0, folder: TempDir::new().unwrap() };
        // Below the ports that the kernel hands out, so that it stays free while the server is down.
        let started = (0..20).any(|_| {
            server.port = 20_000 + (process::id() % 60 * 100 + COUNT.fetch_add(1, Ordering::Relaxed)) * 2;
            server.launch(config, true)
        });
        assert!(started, "nats-server does not start: {}", server.log());
        Some(server)
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn launch(&mut self, config: &str, jetstream: bool) -> bool {
        self.stop();
        fs::write(self.folder.path().join("config"), format!("{config}\nserver_name: test\n")).unwrap();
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

    /// The bytes that it has received, and sent.
    pub(super) fn traffic(&self) -> [u64; 2] {
        let (mut monitor, mut reply) =
            (TcpStream::connect(format!("127.0.0.1:{}", self.port + 1)).unwrap(), String::new());
        monitor.write_all(b"GET /varz HTTP/1.0\r\n\r\n").unwrap();
        monitor.read_to_string(&mut reply).unwrap();
        let counts: Value = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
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
