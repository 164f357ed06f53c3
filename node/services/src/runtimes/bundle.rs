//! The Python and JavaScript that run programs and notebooks. They travel in the command itself, so
//! they work in any image that has the interpreter.

use api::jobs::Language;

/// Each module's name and source, with form feeds between, as the loaders read them.
macro_rules! bundle {
    ($folder:literal, $extension:literal, $($name:literal),+) => {
        [$($name, include_str!(concat!($folder, "/", $name, ".", $extension))),+].join("\u{c}")
    };
}

/// The words that follow the interpreter and its options, to run the `main` of `module`.
pub(super) fn words(language: Language, module: &str) -> [String; 4] {
    let (option, loader, bundle) = match language {
        Language::Python => (
            "-c",
            include_str!("python/loader.py"),
            bundle!(
                "python",
                "py",
                "loader",
                "cell",
                "awaiting",
                "figures",
                "tracebacks",
                "program",
                "client",
                "kernel",
                "standby"
            ),
        ),
        Language::Node => (
            "-e",
            include_str!("node/loader.js"),
            bundle!(
                "node", "js", "loader", "cell", "rewrite", "program", "client", "kernel", "queue",
                "streams"
            ),
        ),
    };
    [option.into(), loader.into(), module.into(), bundle]
}
