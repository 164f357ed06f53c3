//! Every command, in the order of the help. A command's own type holds its help.

use api::ErrorKind;

use super::{Context, Outcome};

macro_rules! commands {
    ($($name:ident($module:ident),)+) => {
        #[derive(Debug, clap::Subcommand)]
        pub enum Command {
            $($name(super::$module::$name),)+
            #[command(hide = true)]
            Node(super::node::Node),
        }

        impl Command {
            pub async fn run(self, cx: &Context) -> Outcome {
                match self {
                    $(Self::$name(command) => command.run(cx).await,)+
                    Self::Node(_) => Err(ErrorKind::Usage.because("a node cannot start a node")),
                }
            }
        }
    };
}

commands! {
    Run(run),
    Code(code),
    Batch(batch),
    Jobs(jobs),
    Job(jobs),
    Logs(jobs),
    Wait(jobs),
    Cancel(jobs),
    Retry(run),
    Save(jobs),
    Rm(jobs),
    Tasks(tasks),
    Image(image),
    Cache(cache),
    Status(status),
    Dashboard(dashboard),
    Pair(pair),
    Join(pair),
    Keyring(keyring),
    Community(community),
    Lend(lend),
    Credits(credits),
    Receipts(receipts),
    Up(node),
    Down(node),
    Service(service),
    Doctor(doctor),
    Mcp(mcp),
    Allow(allow),
    Config(config),
    Demo(demo),
    Completions(manual),
    Man(manual),
}
