//! The `pitchin` binary: the command line, and the node that it can become.

mod node;

fn main() -> std::process::ExitCode {
    sandbox::reexec(services::serve_files);
    // SAFETY: no thread has been started yet.
    #[expect(unsafe_code, reason = "only `main` knows that there is one thread")]
    unsafe {
        os::proxy::load();
    }
    os::with_full_stack(|| {
        cli::main(|home, settings, ready| Box::pin(node::run(home, settings, ready)))
    })
}
