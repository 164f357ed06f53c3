//! System calls, user ids and folder removal, which the image store and the back ends both build on.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
pub(crate) mod handles;
#[cfg(target_os = "linux")]
pub(crate) mod processes;
#[cfg(target_os = "linux")]
pub(crate) mod signals;
#[cfg(target_os = "linux")]
pub(crate) mod sys;
#[cfg(target_os = "linux")]
pub(crate) mod tree;
#[cfg(target_os = "linux")]
pub(crate) mod users;
#[cfg(target_os = "linux")]
pub(crate) mod vfork;

#[cfg(not(target_os = "linux"))]
pub use self::elsewhere::remove_folder;
#[cfg(all(unix, not(target_os = "linux")))]
pub(crate) use self::elsewhere::set_owners;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::elsewhere::{id_range, is_range_revoked};
#[cfg(target_os = "linux")]
pub use self::users::remove_folder;
#[cfg(target_os = "linux")]
pub(crate) use self::users::{id_range, is_range_revoked, set_owners};
