//! The unpacked copies of an image.
//!
//! Who owns a copy's files on the host depends on the node's range of ids, and on the user that a
//! job starts as. So an image has a copy for each such user, which is nearly always one, and the
//! copy's name says what it was made for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use protocol::ids::Sha256;
use tokio_util::sync::CancellationToken;

use super::store::ROOTS;
use super::{Image, ImageError, Images, blocking};
use crate::ids::IdRange;
use crate::owner::Owner;
use crate::system;
use crate::user_database::UserDatabase;

impl Image {
    /// The folder that holds its files for a job that starts as its own `USER`.
    pub async fn rootfs(&self) -> Result<PathBuf, ImageError> {
        self.rootfs_for(None).await
    }

    /// The folder that holds its files for a job that starts as `user`, which is written as for
    /// `--user`. They must not be changed. The first call unpacks them, and for the owner's images
    /// that goes on even if the caller gives up.
    pub async fn rootfs_for(&self, user: Option<&str>) -> Result<PathBuf, ImageError> {
        let user = user.unwrap_or(&self.config().user).to_owned();
        if let Some(root) = self.find_copy(&user) {
            return Ok(root);
        }
        let (turn, image) = (self.store().turn(self.id()).await, self.clone());
        let abandoned = CancellationToken::new();
        let _abandon = self.store().is_lent().then(|| abandoned.clone().drop_guard());
        blocking(move || {
            let _turn = turn;
            image.find_copy(&user).map_or_else(|| image.unpack(&user, abandoned), Ok)
        })
        .await
    }

    /// Any copy can tell which numbers `user` stands for.
    fn find_copy(&self, user: &str) -> Option<PathBuf> {
        let any = self.store().copies(self.id()).next()?;
        Some(any.with_file_name(copy_name(ids_of(user, &any)))).filter(|copy| copy.exists())
    }

    #[cfg(unix)]
    fn unpack(&self, user: &str, abandoned: CancellationToken) -> Result<PathBuf, ImageError> {
        let images = self.store();
        images.make_room(self.unpacked_size())?;
        // Moving a folder to another needs the right to write it, so the draft lies beside its place.
        let copies = images.path(ROOTS, self.id());
        let draft = super::disk::Scratch::at(copies.join("draft"));
        crate::remove_folder(draft.path()).and_then(|()| fs::create_dir_all(draft.path()))?;
        let mut unpacker = super::unpack::Unpacker::new(draft.path(), abandoned)?;
        for layer in self.layers() {
            unpacker.apply(layer.open()?, layer.record.size.0)?;
        }
        let ids = ids_of(user, draft.path());
        if let Ok(range) = system::id_range() {
            let map = crate::ids::IdMap::new(ids, Owner::get(), range);
            system::set_owners(draft.path(), unpacker.into_owners(), map)?;
        }
        super::disk::sync_tree(&copies)?;
        let root = copies.join(copy_name(ids));
        fs::rename(draft.path(), &root)?;
        images.evict()?;
        Ok(root)
    }

    #[cfg(not(unix))]
    fn unpack(&self, _: &str, _: CancellationToken) -> Result<PathBuf, ImageError> {
        Err(io::Error::other("this system runs images only through Docker or Podman").into())
    }
}

/// A user that the image lacks gets root's copy, and the job is refused when it starts.
fn ids_of(user: &str, rootfs: &Path) -> (u32, u32) {
    UserDatabase::read(rootfs).ok().and_then(|accounts| accounts.ids(user)).unwrap_or((0, 0))
}

/// What the names of the copies that this node can use end with.
fn suffix() -> String {
    let Owner { uid, gid } = Owner::get();
    match system::id_range() {
        Ok(IdRange { first_uid, first_gid, count }) => {
            format!("-as-{uid}.{gid}-among-{first_uid}.{first_gid}.{count}")
        }
        Err(_) => format!("-as-{uid}.{gid}"),
    }
}

fn copy_name((uid, gid): (u32, u32)) -> String {
    match system::id_range() {
        Ok(_) => format!("{uid}.{gid}{}", suffix()),
        Err(_) => format!("all{}", suffix()),
    }
}

fn is_usable(copy: &Path) -> bool {
    copy.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.ends_with(&suffix()))
}

impl Images {
    /// The unpacked copies of the image `id`.
    pub(super) fn copies(&self, id: Sha256) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(self.path(ROOTS, id)).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| is_usable(path))
    }

    /// Deletes every unpacked copy. No job may be running.
    pub(super) fn discard_copies(&self) {
        self.files(ROOTS).into_iter().for_each(|(_, folder)| super::disk::discard(&folder));
    }

    /// Deletes the copies that were made for other ids, by a release that kept no owners, or not
    /// to the end. Nothing may be using the store yet.
    pub(super) fn discard_stale_copies(&self) -> io::Result<()> {
        let bin = self.scratch()?;
        for (id, folder) in self.files(ROOTS) {
            if fs::read_dir(&folder)?.flatten().any(|entry| !is_usable(&entry.path())) {
                fs::rename(folder, bin.path().join(id.to_string()))?;
            }
        }
        Ok(())
    }
}
