//! The `pitchin` binary: the command line, and the node that it can become.

mod node;

fn main() -> std::process::ExitCode {
    sandbox::reexec();
    os::with_full_stack(|| {
        cli::main(|home, settings, ready| Box::pin(node::run(home, settings, ready)))
    })
}
