//! Progress notifications.

use std::convert::Infallible;
use std::time::Duration;

use api::{Activity, Progress};
use hints::Reader;
use protocol::units::Bytes;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use tokio::sync::watch;

/// A client that restarts its timeout at each notification gets one this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
const LEAST_GAP: Duration = Duration::from_millis(500);

/// Tells the client of `progress`, if it gave a token. The number only counts notifications, since
/// it must grow and a job's phases each start again from nothing.
pub async fn relay(
    mut progress: watch::Receiver<Option<Progress>>,
    peer: &Peer<RoleServer>,
    token: Option<ProgressToken>,
) -> Infallible {
    let Some(token) = token else { return std::future::pending().await };
    let mut count = 0.0;
    loop {
        tokio::time::timeout(HEARTBEAT, progress.changed()).await.ok();
        let message = progress.borrow_and_update().as_ref().map_or("Working".into(), caption);
        count += 1.0;
        let notice = ProgressNotificationParam::new(token.clone(), count).with_message(message);
        peer.notify_progress(notice).await.ok();
        tokio::time::sleep(LEAST_GAP).await;
    }
}

fn caption(Progress { activity, computer, done_bytes, total_bytes }: &Progress) -> String {
    let mut caption = match activity {
        Activity::Waiting(reasons) => {
            let reasons = reasons
                .iter()
                .map(|why| format!("; {}: {}", why.name, Reader::Assistant.sentence(&why.message)));
            format!("Waiting{}", reasons.take(5).collect::<String>())
        }
        Activity::Items(tally) => format!("{} of {} items have ended", tally.ended, tally.total),
        Activity::Image => "Getting the image".into(),
        Activity::Setup => "Setting the image up".into(),
        Activity::Inputs => "Sending files".into(),
        Activity::Running => "Running".into(),
        Activity::Outputs => "Fetching results".into(),
        Activity::Checking => "Checking the result".into(),
    };
    caption.extend(computer.iter().map(|computer| format!(" ({computer})")));
    if *total_bytes > 0 {
        caption += &format!(": {} of {}", Bytes(*done_bytes), Bytes(*total_bytes));
    }
    caption
}
