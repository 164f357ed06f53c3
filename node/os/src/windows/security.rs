//! Who owns a folder or a pipe, and who may open it. Both are handled as text, in Windows's
//! security descriptor language.

#![allow(unsafe_code, reason = "Windows has no safe binding of these calls")]

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorW, ConvertSidToStringSidW,
    ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo, SDDL_REVISION_1,
    SE_FILE_OBJECT, SetNamedSecurityInfoW,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetSecurityDescriptorDacl, GetTokenInformation,
    OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, SECURITY_ATTRIBUTES,
    TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::sys::{checked, wide};

/// The Administrators own what a user makes from an elevated terminal, and can take anything else.
const ADMINISTRATORS: &str = "O:BA";

/// Memory that a call has allocated for us.
struct Local(*mut c_void);

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: It is null or came from `LocalAlloc`, and nothing else frees it.
        unsafe { LocalFree(self.0) };
    }
}

/// An owner, and a list of who may do what.
pub struct Descriptor(Local);

impl Descriptor {
    /// This user owns it. Only this user and the system may open it, or what is made in it.
    pub fn private() -> io::Result<Self> {
        let me = this_user()?;
        let text = wide(format!("O:{me}D:P(A;OICI;FA;;;{me})(A;OICI;FA;;;SY)"))?;
        let mut made = Local(null_mut());
        // SAFETY: The text ends with a zero, and `made` takes the allocation.
        checked(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &raw mut made.0,
                null_mut(),
            )
        })?;
        Ok(Self(made))
    }

    /// That of an open file, folder or pipe.
    pub fn of(open: impl AsHandle) -> io::Result<Self> {
        let (handle, mut found) = (open.as_handle(), Local(null_mut()));
        // SAFETY: The handle is open, the parts may be null, and `found` takes the allocation.
        status(unsafe {
            GetSecurityInfo(
                handle.as_raw_handle(),
                SE_FILE_OBJECT,
                OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                null_mut(),
                null_mut(),
                null_mut(),
                null_mut(),
                &raw mut found.0,
            )
        })?;
        Ok(Self(found))
    }

    /// Whether its owner is this user.
    pub fn is_mine(&self) -> io::Result<bool> {
        let owner = self.text(OWNER_SECURITY_INFORMATION)?;
        Ok(owner == ADMINISTRATORS || owner == Self::private()?.text(OWNER_SECURITY_INFORMATION)?)
    }

    /// The entries of its list, without the flags before them, which Windows changes by itself.
    pub fn entries(&self) -> io::Result<String> {
        let list = self.text(DACL_SECURITY_INFORMATION)?;
        Ok(list.trim_start_matches(|it| it != '(').into())
    }

    /// Gives its list to the folder at `path`, and to all in it that inherits one.
    pub fn impose(&self, path: &Path) -> io::Result<()> {
        let (path, mut list, mut present, mut defaulted) = (wide(path)?, null_mut(), 0, 0);
        let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        // SAFETY: `list` points into the descriptor, which outlives both calls, and the path ends
        // with a zero.
        unsafe {
            let (descriptor, none) = (self.0.0, null_mut());
            let (present, defaulted) = (&raw mut present, &raw mut defaulted);
            checked(GetSecurityDescriptorDacl(descriptor, present, &raw mut list, defaulted))?;
            let path = path.as_ptr();
            status(SetNamedSecurityInfoW(path, SE_FILE_OBJECT, parts, none, none, list, null()))
        }
    }

    /// Makes one instance of the pipe `name`, under this descriptor.
    pub fn create_pipe(&self, options: &ServerOptions, name: &str) -> io::Result<NamedPipeServer> {
        let mut attributes = SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: self.0.0,
            bInheritHandle: 0,
        };
        // SAFETY: The attributes and their descriptor outlive the call, which copies them.
        unsafe { options.create_with_security_attributes_raw(name, (&raw mut attributes).cast()) }
    }

    fn text(&self, parts: u32) -> io::Result<String> {
        let mut text = null_mut();
        // SAFETY: The descriptor is whole, and on success `text` is an allocated string.
        unsafe {
            checked(ConvertSecurityDescriptorToStringSecurityDescriptorW(
                self.0.0,
                SDDL_REVISION_1,
                parts,
                &raw mut text,
                null_mut(),
            ))?;
            Ok(take_string(text))
        }
    }
}

/// The id of this process's user, such as `S-1-5-21-…-1001`.
fn this_user() -> io::Result<String> {
    // A `TOKEN_USER`, and after it an id of at most 68 bytes.
    let mut buffer = [0_usize; 32];
    let (mut token, mut text, mut length) = (null_mut(), null_mut(), 0);
    // SAFETY: Each value is used only after the call that fills it has succeeded. The buffer has
    // the stated size and a pointer's alignment, and outlives the id that points into it.
    unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let _closed = OwnedHandle::from_raw_handle(token);
        let (size, user) = (size_of_val(&buffer) as u32, buffer.as_mut_ptr().cast::<TOKEN_USER>());
        checked(GetTokenInformation(token, TokenUser, user.cast(), size, &raw mut length))?;
        checked(ConvertSidToStringSidW((*user).User.Sid, &raw mut text))?;
        Ok(take_string(text))
    }
}

/// Copies `text`, and frees it.
///
/// # Safety
///
/// It must end with a zero, come from `LocalAlloc`, and not be used again.
unsafe fn take_string(text: *mut u16) -> String {
    let _freed = Local(text.cast());
    // SAFETY: Nothing is read beyond the first zero.
    let units = (0..).map(|index| unsafe { *text.add(index) }).take_while(|&unit| unit != 0);
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

/// For a call that returns its error, or zero.
fn status(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}
