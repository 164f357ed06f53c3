//! Sends each call to the service that answers it.

use api::assistant::{Look, Run, Waited};
use api::socket::Answer;
use api::{Call, Error, Updates};
use futures::future::BoxFuture;

use super::Node;
use crate::handovers::JobCall;

/// The calls about one job or batch, which may be on another computer, are in [`JobCall`] instead.
macro_rules! routes {
    ($($call:ty => $($method:ident).+,)+) => {
        impl Node {
            /// Answers the call `name`. The request and the reply are JSON.
            pub fn dispatch<'a>(
                &'a self,
                name: &'a str,
                request: &'a [u8],
                updates: Updates,
            ) -> BoxFuture<'a, Result<Vec<u8>, Error>> {
                Box::pin(async move {
                    if let Some(call) = JobCall::decode(name, request)? {
                        let reply = Box::pin(self.services.handovers.route(call, &updates)).await?;
                        return serde_json::to_vec(&reply).map_err(Error::mismatch);
                    }
                    $(if name == <$call>::NAME {
                        let request: $call = serde_json::from_slice(request).map_err(Error::mismatch)?;
                        let reply: <$call as Call>::Reply =
                            Box::pin(self.$($method).+(request, &updates)).await?;
                        return serde_json::to_vec(&reply).map_err(Error::mismatch);
                    })+
                    Err(Error::mismatch(format_args!("it has no call {name:?}")))
                })
            }
        }
    };
}

macro_rules! stream_routes {
    ($($call:ty => $($method:ident).+,)+) => {
        impl Node {
            /// Answers the call `name` if it is a [`api::StreamCall`], and gives `None` otherwise.
            pub fn open_stream<'a>(
                &'a self,
                name: &'a str,
                request: &'a [u8],
                updates: &'a Updates,
            ) -> BoxFuture<'a, Result<Option<Answer>, Error>> {
                Box::pin(async move {
                    $(if name == <$call>::NAME {
                        let request: $call = serde_json::from_slice(request).map_err(Error::mismatch)?;
                        let (reply, stream): (<$call as Call>::Reply, _) =
                            Box::pin(self.$($method).+(request, updates)).await?;
                        let reply = serde_json::to_vec(&reply).map_err(Error::mismatch)?;
                        return Ok(Some(Answer { reply, stream: Some(stream) }));
                    })+
                    Ok(None)
                })
            }
        }
    };
}

stream_routes! {
    api::files::Open => services.file_store.open_file,
    api::workspaces::RunInProject => services.workspaces.run_in_project,
    api::workspaces::Exec => services.workspaces.exec,
    api::workspaces::Connect => services.workspaces.connect,
    api::workspaces::Hold => services.workspaces.hold,
}

routes! {
    api::node::GetStatus => status,
    api::node::GetDiskUse => services.storage.disk_use,
    api::node::GetMcpUrl => mcp_url,
    api::node::GetApiUrl => api_url,
    api::node::GetDashboardUrl => dashboard_url,
    api::node::Reload => reload,
    api::node::GetWorkload => workload,
    api::node::GetMetrics => services.status.metrics,
    api::node::Drain => drain,
    api::node::Stop => stop,
    api::doctor::Examine => services.doctor.examine,
    api::keyring::Pair => services.keyring.pair,
    api::keyring::Join => services.keyring.join,
    api::keyring::List => services.keyring.list_keyring,
    api::keyring::Rename => services.keyring.rename_computer,
    api::keyring::Remove => services.keyring.remove_computer,
    api::keyring::Lower => services.keyring.lower_computer,
    api::keyring::Backup => services.keyring.backup,
    api::keyring::ConfirmBackup => services.keyring.confirm_backup,
    api::keyring::Recover => services.keyring.recover,
    api::community::Create => services.communities.create_community,
    api::community::Invite => services.communities.invite,
    api::community::Revoke => services.communities.revoke,
    api::community::Join => services.communities.join_community,
    api::community::List => services.communities.list_communities,
    api::community::ListMembers => services.communities.list_members,
    api::community::SetLine => services.communities.set_line,
    api::community::Ban => services.communities.ban,
    api::community::AddSteward => services.communities.add_steward,
    api::community::RemoveSteward => services.communities.remove_steward,
    api::community::Forgive => services.communities.forgive,
    api::community::Leave => services.communities.leave,
    api::community::FindAccount => services.communities.find_account,
    api::community::GetLending => services.communities.lending,
    api::community::SetLending => services.communities.set_lending,
    api::community::Block => services.communities.block,
    api::community::Reclaim => services.communities.reclaim,
    api::credits::Show => services.communities.credits,
    api::credits::Give => services.communities.give,
    api::credits::GetHistory => services.communities.credit_history,
    api::credits::ListReceipts => services.communities.list_receipts,
    api::credits::Export => services.communities.export_receipts,
    api::jobs::Submit => services.handovers.submit_anywhere,
    api::jobs::DryRun => services.jobs.dry_run,
    api::jobs::List => services.catalog.list,
    api::jobs::ListUnfinished => services.handovers.list_unfinished,
    api::jobs::ReadOutput => services.catalog.read_output,
    api::batches::Start => services.handovers.start_batch_anywhere,
    api::batches::DryRun => services.batches.dry_run_batch,
    api::batches::SearchMount => services.batches.search_mount,
    api::batches::Render => services.batches.render_batch,
    api::cache::List => services.handovers.list_caches_anywhere,
    api::cache::Remove => services.handovers.remove_cache_anywhere,
    api::here::List => services.here.list_here,
    api::here::Cancel => services.here.cancel_here,
    api::images::ImportImage => services.images.import_image,
    api::images::PullImage => services.images.pull_image,
    api::images::ListImages => services.images.list_images,
    api::images::RemoveImage => services.images.remove_image,
    api::images::PruneImages => services.images.prune_images,
    api::files::Upload => services.file_store.upload_file,
    api::files::Adopt => services.file_store.adopt_file,
    api::files::List => services.file_store.list_files,
    api::files::Read => services.file_store.read_file,
    api::files::ReadPath => services.file_store.read_path,
    api::files::Save => services.file_store.save_file,
    api::files::Delete => services.file_store.delete_file,
    api::files::GetLimits => services.file_store.file_limits,
    api::tasks::List => services.tasks.list_tasks,
    api::workspaces::Start => services.workspaces.start,
    api::workspaces::List => services.workspaces.list,
    api::workspaces::Stop => services.workspaces.stop,
    api::workspaces::Remove => services.workspaces.remove,
    api::workspaces::FetchChanges => services.workspaces.fetch_changes,
    api::workspaces::CopyFiles => services.workspaces.copy_files,
    api::via::Await => services.handovers.await_handover,
    api::via::List => services.handovers.list_handed_over,
    Waited<Run> => services.assistant.run_for_assistant,
    Waited<Look> => services.assistant.look,
    api::assistant::Cancel => services.assistant.cancel_for_assistant,
    api::assistant::Retry => services.assistant.retry_for_assistant,
    Waited<api::assistant_workspaces::Start> => services.assistant.start_workspace,
    Waited<api::assistant_workspaces::Exec> => services.assistant.exec_in_workspace,
    api::assistant_workspaces::Stop => services.assistant.stop_workspace,
}
