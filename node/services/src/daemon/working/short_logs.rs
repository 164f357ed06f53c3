//! Sends short logs ahead of their attempt's result, which saves the round trips of a stream.

use protocol::job::LogSizes;
use protocol::units::Bytes;
use protocol::wire::{ShortLogs, ToSubmitter};
use protocol::worker::Key;

use super::Working;
use crate::daemon::logs::{Channel, Logs};

impl Working {
    /// Does nothing unless the logs of the own attempt `key`, which has ended, are short.
    pub(super) fn send_short_logs(&self, key: Key, sizes: LogSizes) {
        if !ShortLogs::can_carry(sizes) {
            return;
        }
        let logs = Logs(self.folder(key).0);
        // They are small and were written a moment ago, so this is quicker than a blocking thread.
        let read = |channel, size: Bytes| logs.read_at(channel, Bytes::ZERO, size.0 as usize);
        if let (Ok(stdout), Ok(stderr)) =
            (read(Channel::Stdout, sizes.stdout), read(Channel::Stderr, sizes.stderr))
        {
            let (stdout, stderr) = (stdout.into(), stderr.into());
            let message = ShortLogs { attempt: key.attempt, stdout, stderr };
            self.context.transport.tell(key.submitter, &ToSubmitter::ShortLogs(message));
        }
    }
}
