//! The calls on handles and names that the standard library lacks, each behind a safe function.

#![allow(unsafe_code, reason = "Windows has no safe binding of these calls")]

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::net::Ipv4Addr;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::{AsHandle, AsRawHandle, IntoRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::NetworkManagement::IpHelper::{GetBestRoute, MIB_IPFORWARDROW};
use windows_sys::Win32::Storage::FileSystem::{GetFinalPathNameByHandleW, MoveFileExW};
use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, GetConsoleMode, GetStdHandle, STD_ERROR_HANDLE, STD_HANDLE, STD_OUTPUT_HANDLE,
    SetConsoleMode, SetStdHandle,
};
use windows_sys::Win32::System::Power::{GetSystemPowerStatus, SYSTEM_POWER_STATUS};

/// The longest path, with its closing zero.
const MAX_PATH_UNITS: u32 = 1 << 15;

/// For a call that returns zero when it fails.
pub fn checked(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// `text` as Windows takes it, with a closing zero.
pub fn wide(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    let units: Vec<u16> = text.as_ref().encode_wide().collect();
    if units.contains(&0) {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    Ok([units, vec![0]].concat())
}

/// Where an open file or folder is, through no link.
pub fn path_of(open: impl AsHandle) -> io::Result<PathBuf> {
    let (handle, mut path) = (open.as_handle(), vec![0; MAX_PATH_UNITS as usize]);
    // SAFETY: The handle is open, and the buffer has the stated length.
    let length = unsafe {
        GetFinalPathNameByHandleW(handle.as_raw_handle(), path.as_mut_ptr(), MAX_PATH_UNITS, 0)
    };
    checked(length.cast_signed())?;
    let path = path.get(..length as usize).ok_or(io::ErrorKind::InvalidFilename)?;
    Ok(OsString::from_wide(path).into())
}

/// Renames `from`, unless something is called `to`.
pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (wide(from)?, wide(to)?);
    // SAFETY: Both names end with a zero.
    checked(unsafe { MoveFileExW(from.as_ptr(), to.as_ptr(), 0) })
}

/// Keeps later children from inheriting a standard stream that they are not given.
pub fn withhold(stream: STD_HANDLE) {
    // SAFETY: No memory is passed, and the call refuses a handle that is not open.
    unsafe { SetHandleInformation(GetStdHandle(stream), HANDLE_FLAG_INHERIT, 0) };
}

/// Makes `new` this process's stdout and stderr for good, and closes the handles that were.
pub fn replace_outputs(new: OwnedHandle) -> io::Result<()> {
    let new = new.into_raw_handle();
    // SAFETY: The process's table owns its standard handles, so `new` is given up to it, and each
    // old one is closed once, after it has left. The standard library looks them up for each write.
    unsafe {
        let old = BTreeSet::from([STD_OUTPUT_HANDLE, STD_ERROR_HANDLE].map(|it| GetStdHandle(it)));
        checked(SetStdHandle(STD_OUTPUT_HANDLE, new))?;
        checked(SetStdHandle(STD_ERROR_HANDLE, new))?;
        for handle in old {
            CloseHandle(handle);
        }
    }
    Ok(())
}

/// The mode of the console that a standard stream leads to.
pub fn console_mode(stream: STD_HANDLE) -> io::Result<CONSOLE_MODE> {
    let mut mode = 0;
    // SAFETY: The pointer is to a writable mode, and the call refuses a handle that is no console's.
    checked(unsafe { GetConsoleMode(GetStdHandle(stream), &raw mut mode) })?;
    Ok(mode)
}

/// Sets the mode of the console that a standard stream leads to.
pub fn set_console_mode(stream: STD_HANDLE, mode: CONSOLE_MODE) -> io::Result<()> {
    // SAFETY: No memory is passed, and the call refuses a handle that is no console's.
    checked(unsafe { SetConsoleMode(GetStdHandle(stream), mode) })
}

/// The state of the AC power and the battery.
pub fn power_status() -> io::Result<SYSTEM_POWER_STATUS> {
    let mut status = SYSTEM_POWER_STATUS::default();
    // SAFETY: The pointer is to a whole, writable status.
    checked(unsafe { GetSystemPowerStatus(&raw mut status) })?;
    Ok(status)
}

/// The next hop of the default IPv4 route.
pub fn default_next_hop() -> Option<Ipv4Addr> {
    let mut route = MIB_IPFORWARDROW::default();
    // SAFETY: The pointer is to a whole, writable row.
    let error = unsafe { GetBestRoute(0, 0, &raw mut route) };
    (error == 0).then(|| Ipv4Addr::from(route.dwForwardNextHop.to_ne_bytes()))
}
