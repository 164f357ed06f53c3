//! Tunes the memory allocator. Only glibc's needs it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc {
    use std::ffi::c_int;

    pub const TRIM_THRESHOLD: c_int = -1;
    pub const MMAP_THRESHOLD: c_int = -3;
    pub const ARENA_MAX: c_int = -8;

    #[expect(unsafe_code, reason = "no crate of ours binds these calls")]
    // SAFETY: these are their signatures, and they may be called at any time with any numbers.
    unsafe extern "C" {
        pub safe fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(pad: usize) -> c_int;
    }
}

/// Makes glibc reuse a transfer's buffers. By default it returns each to the system, which must then
/// clear its pages for the next. Call it before any thread starts.
pub fn reuse_large_blocks() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        glibc::mallopt(glibc::MMAP_THRESHOLD, 4 << 20);
        glibc::mallopt(glibc::TRIM_THRESHOLD, 32 << 20);
        // `release_free_pages` cannot shorten any heap but the first.
        glibc::mallopt(glibc::ARENA_MAX, 1);
    }
}

/// Gives the system the pages that are free inside the heap. glibc keeps those that lie between
/// live blocks, and over thousands of jobs they come to several times what is in use. It blocks.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::malloc_trim(0);
}
