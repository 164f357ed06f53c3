//! The one TLS set-up of the process.

/// Has every HTTPS client use `ring`. Call it before building one.
pub fn choose_provider() {
    // This fails only when it has been done before.
    #[expect(deprecated, reason = "the post-quantum provider would add a large C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
