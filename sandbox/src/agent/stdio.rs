//! An agent's standard input and output, as the one stream to its node.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe;

pub(super) struct Stdio {
    input: pipe::Receiver,
    output: pipe::Sender,
    /// What arrived while the output was full. The streams' windows bound it.
    early: VecDeque<u8>,
}

impl Stdio {
    /// They may be pipes or sockets.
    pub fn open() -> io::Result<Self> {
        let nonblocking = |standard: BorrowedFd| -> io::Result<OwnedFd> {
            rustix::io::ioctl_fionbio(standard, true)?;
            standard.try_clone_to_owned()
        };
        Ok(Self {
            input: pipe::Receiver::from_owned_fd_unchecked(nonblocking(rustix::stdio::stdin())?)?,
            output: pipe::Sender::from_owned_fd_unchecked(nonblocking(rustix::stdio::stdout())?)?,
            early: VecDeque::new(),
        })
    }

    /// Moves the input to `early`, and is ready at its end.
    fn poll_read_ahead(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut bytes = [0; 16 << 10];
        loop {
            let mut buffer = ReadBuf::new(&mut bytes);
            ready!(Pin::new(&mut self.input).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            self.early.extend(buffer.filled());
        }
    }
}

impl AsyncRead for Stdio {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.early.is_empty() {
            return Pin::new(&mut self.input).poll_read(context, buffer);
        }
        let read = io::Read::read(&mut self.early, buffer.initialize_unfilled());
        Poll::Ready(read.map(|length| buffer.advance(length)))
    }
}

impl AsyncWrite for Stdio {
    /// Yamux reads nothing while it owes the answer to a ping. If both ends did so with full
    /// buffers, each would wait for the other. So this end reads on whenever it cannot write.
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.output).poll_write(context, bytes) {
            return Poll::Ready(written);
        }
        ready!(self.poll_read_ahead(context))?;
        Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Waits for the node to close its end. A node whose write failed would not read the rest.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_read_ahead(context)
    }
}
