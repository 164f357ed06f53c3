//! What people are told about their workspaces.

use super::{MAX_USES, MAX_WORKSPACES};
use crate::hint;
use crate::hint::{Action, Notice, Param};
use crate::job::Ending;
use crate::workspace::wire::Failure;

/// Why a workspace's sandbox ended, as a clause about the workspace.
pub fn explain(ending: &Ending) -> Notice {
    match ending {
        Ending::OutOfMemory => {
            Notice::new("it ran out of memory", hint!["give it more with ", Param::Memory])
        }
        Ending::Evicted => Notice::new(
            "the jobs and workspaces on its computer together ran out of memory",
            hint!["reserve some with ", Param::Memory],
        ),
        Ending::DiskLimit | Ending::DiskFull => Notice::new(
            "it reached its disk limit, or filled its computer's disk",
            hint!["delete files in it, or give it more with ", Param::Disk],
        ),
        Ending::Timeout => "it ran for the longest time that a sandbox may".into(),
        Ending::Exited(code) => format!("its sandbox exited with code {code}").into(),
        Ending::Cancelled | Ending::CancelledByOwner | Ending::Interrupted => {
            "it was stopped".into()
        }
        Ending::CommandNotFound(why)
        | Ending::Image(why)
        | Ending::Input(why)
        | Ending::Output(why)
        | Ending::Fault(why) => why.as_str().into(),
    }
}

pub(super) fn not_stopped_cleanly(name: &str) -> Notice {
    format!(
        "the workspace {name} was not stopped cleanly, so its processes have ended and its latest \
         changes to files may be incomplete"
    )
    .into()
}

pub(super) fn had_died(name: &str, cause: Notice) -> Notice {
    cause.about(format_args!("the workspace {name} had stopped, and was started again"))
}

pub(super) fn restarted(name: &str) -> Notice {
    format!(
        "the workspace {name} was restarted with new settings, which ended any background processes"
    )
    .into()
}

pub(super) fn cannot_start(name: &str, cause: Notice) -> Failure {
    Failure::Fault(cause.about(format_args!("cannot start the workspace {name}")))
}

pub(super) fn stopped_first(name: &str) -> Failure {
    Failure::Conflict(format!("the workspace {name} was stopped before it had started").into())
}

pub(super) fn shutting_down() -> Failure {
    Failure::Conflict("the workspace's computer is shutting down".into())
}

pub(super) fn in_use(name: &str) -> Failure {
    Failure::Conflict(Notice::new(
        format!("the workspace {name} is in use, so its limits, network and mounts cannot change"),
        hint!["wait until it is free, or stop it with ", Action::StopWorkspace.on(name)],
    ))
}

pub(super) fn is_temporary(name: &str) -> Failure {
    let text = format!("the workspace {name} is temporary, so its settings cannot change");
    Failure::Conflict(Notice::new(text, hint!["start another one"]))
}

pub(super) fn too_many_uses(name: &str) -> Failure {
    let text = format!("the workspace {name} already has {MAX_USES} commands and connections open");
    Failure::Conflict(Notice::new(text, hint!["close some, and try again"]))
}

pub(super) fn name_taken(name: &str) -> Failure {
    Failure::Conflict(Notice::new(
        format!("there is already a workspace named {name}"),
        hint!["choose another name, or delete it with ", Action::RemoveWorkspace.on(name)],
    ))
}

pub(super) fn too_many() -> Failure {
    Failure::Conflict(Notice::new(
        format!("the computer already has the maximum of {MAX_WORKSPACES} workspaces"),
        hint!["find one to delete with ", Action::ListWorkspaces],
    ))
}
