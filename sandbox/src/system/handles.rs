//! Short messages that carry open files from one of the sandbox's processes to another.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

/// Room for the most handles in one message.
const SPACE: usize = rustix::cmsg_space!(ScmRights(5));

/// The two ends of a new channel.
pub(crate) fn channel() -> io::Result<(OwnedFd, OwnedFd)> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    Ok(rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?)
}

/// Fails, and does not wait, if the other end has gone or is hundreds of messages behind.
pub(crate) fn send(channel: BorrowedFd, bytes: &[u8], handles: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    extra.push(SendAncillaryMessage::ScmRights(handles));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    rustix::net::sendmsg(channel, &[IoSlice::new(bytes)], &mut extra, flags)?;
    Ok(())
}

/// Waits for a message, and gives its length, which is 0 once the other end has gone.
pub(crate) fn receive(
    channel: BorrowedFd,
    bytes: &mut [u8],
    handles: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(bytes)];
    let mut read = || rustix::net::recvmsg(channel, buffers, &mut extra, RecvFlags::CMSG_CLOEXEC);
    let got = match read() {
        // The other end left a message unread. What it had sent comes after this news.
        Err(Errno::CONNRESET) => read(),
        got => got,
    }?;
    for message in extra.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            handles.extend(received);
        }
    }
    Ok(got.bytes)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn last_words_arrive_from_an_end_that_did_not_listen() {
        let (ours, theirs) = channel().unwrap();
        send(ours.as_fd(), b"unread", &[]).unwrap();
        send(theirs.as_fd(), b"why", &[]).unwrap();
        drop(theirs);
        let next = || receive(ours.as_fd(), &mut [0; 8], &mut Vec::new()).unwrap();
        assert_eq!([next(), next()], [3, 0]);
    }
}
