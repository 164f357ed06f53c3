//! The node's own memory.

/// Gives the system the pages that are free inside the heap. glibc keeps those that lie between
/// live blocks, and over thousands of jobs they come to several times what is in use. It blocks.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        #[expect(unsafe_code, reason = "no crate of ours binds this call")]
        // SAFETY: this is its signature, and it may be called at any time with any number.
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
