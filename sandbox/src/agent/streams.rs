//! The agent's ends of a command's standard streams: three pipes, or one terminal.

use std::io;
use std::os::fd::OwnedFd;

use protocol::workspace::exec::{Output, PIECE_BYTES, WindowSize};
use serde_bytes::ByteBuf;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::terminal::Terminal;
use crate::system::sys;

/// More than a terminal holds beyond what it reports as readable.
const UNREPORTED_BYTES: u64 = 128 << 10;

pub(super) struct Streams {
    pub stdin: Descriptor,
    pub sources: Vec<Source>,
    pub terminal: Option<Terminal>,
}

impl Streams {
    /// Also gives the command's standard input, output and error.
    pub fn open(terminal: Option<WindowSize>) -> io::Result<(Self, [OwnedFd; 3])> {
        let Some(size) = terminal else {
            let (input, stdin) = io::pipe()?;
            let (stdout, output) = io::pipe()?;
            let (stderr, error) = io::pipe()?;
            let sources =
                vec![Source::new(stdout, Output::Stdout)?, Source::new(stderr, Output::Stderr)?];
            let streams = Self { stdin: Descriptor::new(stdin)?, sources, terminal: None };
            return Ok((streams, [input.into(), output.into(), error.into()]));
        };
        let terminal = Terminal::open(size)?;
        let Terminal { master, slave } = &terminal;
        let theirs = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
        let stdin = Descriptor::new(master.try_clone()?)?;
        let sources = vec![Source::new(master.try_clone()?, Output::Stdout)?];
        Ok((Self { stdin, sources, terminal: Some(terminal) }, theirs))
    }
}

/// Where a command's output is read.
pub(super) struct Source {
    descriptor: Descriptor,
    frame: fn(ByteBuf) -> Output,
}

impl Source {
    fn new(descriptor: impl Into<OwnedFd>, frame: fn(ByteBuf) -> Output) -> io::Result<Self> {
        Ok(Self { descriptor: Descriptor::new(descriptor)?, frame })
    }

    /// Sends all that was written before the command `exited`. What its background processes write
    /// later is read and discarded, so that they neither block nor get SIGPIPE.
    pub async fn pump(self, output: &mpsc::Sender<Output>, exited: &CancellationToken) {
        let Self { descriptor, frame } = self;
        let mut buffer = vec![0; PIECE_BYTES];
        loop {
            let read = exited.run_until_cancelled(descriptor.read(&mut buffer)).await;
            match read {
                Some(Ok(length @ 1..)) => {
                    output.send(frame(buffer[..length].to_vec().into())).await.ok();
                }
                Some(_) => return,
                None => break,
            }
        }
        let readable = rustix::io::ioctl_fionread(descriptor.0.get_ref()).unwrap_or(0);
        let mut left = readable + UNREPORTED_BYTES;
        while left > 0 {
            let Ok(length @ 1..) = read_now(descriptor.0.get_ref(), &mut buffer) else { break };
            left = left.saturating_sub(length as u64);
            output.send(frame(buffer[..length].to_vec().into())).await.ok();
        }
        tokio::spawn(async move { while let Ok(1..) = descriptor.read(&mut buffer).await {} });
    }
}

/// An end of a pipe, or a terminal's master, that never blocks the thread.
pub(super) struct Descriptor(AsyncFd<OwnedFd>);

impl Descriptor {
    pub fn new(descriptor: impl Into<OwnedFd>) -> io::Result<Self> {
        let descriptor: OwnedFd = descriptor.into();
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        sys::register(descriptor).map(Self)
    }

    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, |descriptor| read_now(descriptor, buffer)).await
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = move |to: &OwnedFd| rustix::io::write(to, bytes).map_err(io::Error::from);
            let written = self.0.async_io(Interest::WRITABLE, write).await?;
            bytes = &bytes[written..];
        }
        Ok(())
    }
}

fn read_now(descriptor: &OwnedFd, buffer: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::io::retry_on_intr(|| rustix::io::read(descriptor, &mut *buffer))?)
}
