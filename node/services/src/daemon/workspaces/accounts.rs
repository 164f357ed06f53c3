//! Keeps a keyring's workspaces from the next keyring that this computer joins.
//!
//! This computer itself still reaches them, so that their files can be copied out or removed.

use std::collections::BTreeMap;
use std::io;

use os::blocking;
use protocol::ids::{ComputerId, JobId};
use store::home::Home;

use super::{WorkspaceFolder, Workspaces};

/// Each [`WorkspaceFolder::tie`], by the folder's name.
pub(super) type Ties = BTreeMap<String, Vec<u8>>;

/// Blocks.
pub(super) fn read_ties(home: &Home) -> io::Result<Ties> {
    let folders = WorkspaceFolder::all(home)?;
    Ok(folders.iter().filter_map(|it| Some((it.name().to_owned(), it.tie()?))).collect())
}

impl Workspaces {
    /// Must succeed before this computer changes its account. If it then stays, nothing changes.
    pub async fn prepare_to_leave_account(&self) -> io::Result<()> {
        let (mesh, home) = (&self.context.transport.mesh, self.context.deps.home.clone());
        let view = mesh.view();
        let (account, is_alone) = (view.account, mesh.is_member() && view.members.len() == 1);
        let ties = blocking::run(move || {
            for folder in WorkspaceFolder::all(&home)? {
                folder.prepare_to_leave(account, is_alone)?;
            }
            read_ties(&home)
        })
        .await?;
        self.shared.state.lock().ties = ties;
        Ok(())
    }

    /// Whether the own computer `from` must not learn of the workspace `id`.
    pub(super) fn is_hidden_from(&self, from: ComputerId, id: JobId) -> bool {
        let tie = {
            let state = self.shared.state.lock();
            state.held.get(&id).and_then(|held| state.ties.get(held.folder.name()).cloned())
        };
        let mesh = &self.context.transport.mesh;
        from != mesh.me() && tie.is_some_and(|tie| tie != mesh.view().account.0)
    }
}
