//! Finds a batch's items among the files that lie on another computer.

use std::time::Duration;

use api::batches::SearchMount;
use api::{Error, ErrorKind, Updates};
use protocol::hint;
use protocol::hint::{Action, Advice, Notice};
use protocol::text::printable;
use tokio::time::{Instant, sleep, timeout};

use super::BatchService;

/// How long a node that has just started waits for the computer to come online.
const AWAIT_COMPUTER: Duration = Duration::from_secs(3);
const AWAIT_ANSWER: Duration = Duration::from_mins(5);

impl BatchService {
    pub(crate) async fn search_mount(
        &self,
        call: SearchMount,
        _: &Updates,
    ) -> Result<Vec<String>, Error> {
        let SearchMount { name, pattern, on } = call;
        let (only, daemon) =
            (on.map(|name| self.jobs.computer_named(&name)).transpose()?, self.daemon.get());
        let holder = || {
            daemon.submitting.inspect(|machine, now| {
                let own = machine.fleet().iter().filter(|(id, _)| {
                    only.map_or_else(|| daemon.mesh.trusts(**id), |on| on == **id)
                });
                let mut offering = own.filter(|(_, it)| {
                    it.advert(now).is_some_and(|it| it.profile.folders.mounts.contains(&name))
                });
                offering.next().map(|(id, it)| (*id, printable(&it.name)))
            })
        };
        let deadline = Instant::now() + AWAIT_COMPUTER;
        while holder().is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(50)).await;
        }
        let (computer, called) = holder().ok_or_else(|| {
            ErrorKind::NotFound
                .because(format_args!("no computer that is online offers the mount {name}"))
                .with_hint(hint![
                    "on the one with the files, run ",
                    Action::Set.on(format!("mounts.{name} FOLDER"))
                ])
        })?;
        let searching =
            timeout(AWAIT_ANSWER, daemon.search_mount(computer, name.clone(), pattern.clone()));
        let why = match searching.await.map_err(Into::into).flatten() {
            Ok(Ok(paths)) if !paths.is_empty() => return Ok(paths),
            Ok(Ok(_)) => "nothing matches".into(),
            Ok(Err(why)) => Notice::new(printable(&why.to_string()), why.hint()),
            Err(error) => error.to_string().into(),
        };
        Err(ErrorKind::Input.with(
            why.about(format_args!("cannot take {pattern:?} from the mount {name} on {called}")),
        ))
    }
}
