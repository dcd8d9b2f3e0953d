//! One caller's connection: JSON messages and file contents, each after its length.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Serialize, de::DeserializeOwned};

use super::await_ready;
use crate::{Cancel, Context, Error, Result};

/// Room for the longest change set that a receipt can list.
const LONGEST_MESSAGE: u64 = 32 << 20;

pub struct Connection {
    from: File,
    to: File,
    closed: Option<Cancel>,
}

impl Connection {
    pub(super) fn new(from: File, to: File, closed: Option<Cancel>) -> Self {
        Self { from, to, closed }
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(message).cannot("encode a message")?;
        self.send_length(json.len() as u64)?;
        self.write_all(&json).cannot("write to the gate's channel")
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let length = self.receive_length()?;
        if length > LONGEST_MESSAGE {
            return Err(Error::input(format!(
                "a message may have {LONGEST_MESSAGE} bytes, and this has {length}"
            )));
        }
        let mut json = Vec::new();
        self.take(length).read_to_end(&mut json).cannot("read from the gate's channel")?;
        serde_json::from_slice(&json)
            .map_err(|why| Error::input(format!("the message is not understood: {why}")))
    }

    /// Whether the other side has spoken, or hung up.
    pub fn has_news(&self) -> bool {
        poll(&mut [PollFd::new(&self.from, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub(super) fn send_length(&mut self, length: u64) -> Result<()> {
        self.write_all(&length.to_le_bytes()).cannot("write to the gate's channel")
    }

    pub(super) fn receive_length(&mut self) -> Result<u64> {
        let mut length = [0; 8];
        self.read_exact(&mut length).cannot("read from the gate's channel")?;
        Ok(u64::from_le_bytes(length))
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.from.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    await_ready(&self.from, PollFlags::IN, self.closed.as_ref())?;
                }
                read => return read,
            }
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.to.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    await_ready(&self.to, PollFlags::OUT, self.closed.as_ref())?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
