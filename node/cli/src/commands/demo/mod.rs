//! `demo`. Each step runs a command that a user could type, and shows its real output.

mod stage;

use api::ErrorKind;
use serde_json::{Value, json};

use self::stage::{Computer, Stage};
use crate::{Context, Exit, Outcome};

/// Small enough for any machine.
const LIMITS: &str = "--memory 64m --disk 8m --timeout 5m";
const POEM: &str = "Many hands\nmake light work.\n";

/// Watch two people share their computers, all on this machine
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It starts three real nodes on loopback, in a temporary folder, and removes them again. Your own
node and its home are left alone. It needs Linux.

Examples:
  pitchin demo
  pitchin demo --json    The two jobs, the receipt and the balances")]
pub struct Demo;

impl Demo {
    pub async fn run(self, cx: &Context) -> Outcome {
        if !cfg!(target_os = "linux") {
            let why = "the demo needs Linux, whose sandbox runs a job with nothing else installed";
            return Err(ErrorKind::Usage.because(why));
        }
        let deaf =
            |error| ErrorKind::Node.because(format_args!("cannot listen for Ctrl-C: {error}"));
        let (shutdown_signal, hangup_signal) =
            (os::shutdown_signal().map_err(deaf)?, os::hangup_signal().map_err(deaf)?);
        let mut stage = Stage::new()?;
        let played = tokio::select! {
            played = play(cx, &mut stage) => Some(played),
            () = shutdown_signal => None,
            () = hangup_signal => None,
        };
        let cleared = stage.clear().await;
        match (played.transpose()?, cleared?) {
            (Some(reply), ()) => cx.report(&reply, || {
                "\nThe nodes have stopped, and their folder is gone. To try it for real, run\n\
                 `pitchin pair` for your own computers, or `pitchin community create NAME`."
            }),
            (None, ()) => {
                cx.fail(
                    &ErrorKind::Node.because("the demo was stopped, and has left nothing behind"),
                );
                Ok(Exit::CANCELLED)
            }
        }
    }
}

async fn play(cx: &Context, stage: &mut Stage) -> Result<Value, api::Error> {
    cx.say("Alice has a laptop that runs no jobs, and a desk with one core.\nHer neighbour Bob has a tower.")?;
    let laptop = stage.start("laptop", "0").await?;
    let desk = stage.start("desk", "1").await?;
    let tower = stage.start("tower", "1").await?;
    stage.write("poem.txt", POEM)?;

    tell(
        cx,
        "1. Alice pairs her computers. A job from the laptop then runs on the desk, for free.",
    )?;
    let ticket = ticket_of(cx, &laptop, "pair").await?;
    desk.type_in(cx, "join TICKET")?;
    desk.ask(&format!("join {ticket}")).await?;
    let count = format!("{LIMITS} --file poem.txt -- wc -w poem.txt");
    would_run_on(&laptop, &count, "desk").await?;
    laptop.show(cx, &format!("run {count}")).await?;
    let own_job = laptop.ask("job last").await?;

    tell(cx, "2. She founds a community and invites Bob, who lends his tower to it.")?;
    let found = "community create neighbours --as alice";
    laptop.type_in(cx, found)?;
    laptop.ask(found).await?;
    let ticket = ticket_of(cx, &laptop, "community invite").await?;
    tower.type_in(cx, "join TICKET --as bob")?;
    tower.ask(&format!("join {ticket} --as bob")).await?;
    tower.type_in(cx, "lend on")?;
    tower.ask("lend on").await?;

    tell(cx, "3. A long job fills the desk, so her next one overflows to Bob's tower.")?;
    let long = laptop.show(cx, "run --detach --placement mine -- sleep 600").await?;
    let long = format!("job {}", long.trim());
    laptop.ask_until(&long, |job| job["status"] == "running").await?;
    would_run_on(&laptop, &count, "bob/tower").await?;
    laptop.show(cx, &format!("run {count}")).await?;
    let overflow_job = laptop.ask("job last").await?;

    tell(cx, "4. She has paid by the second. Both computers signed the receipt, and keep it.")?;
    let mut held = tower.ask_until("receipts", |all| all["receipts"][0].is_object()).await?;
    laptop.show(cx, "receipts").await?;
    tower.show(cx, "receipts").await?;

    tell(cx, "5. The balances sum to zero. Bob can spend his with any member.")?;
    tower.show(cx, "community members").await?;
    let mut all = tower.ask("community members").await?;
    let (receipt, members) = (held["receipts"][0].take(), all["members"].take());
    Ok(
        json!({ "own_job": own_job, "overflow_job": overflow_job, "receipt": receipt, "members": members }),
    )
}

/// Prints the heading of a step.
fn tell(cx: &Context, text: &str) -> Result<(), api::Error> {
    cx.say(format_args!("\n{text}"))
}

async fn ticket_of(cx: &Context, computer: &Computer, words: &str) -> Result<String, api::Error> {
    computer.type_in(cx, words)?;
    Ok(computer.ask(words).await?["ticket"].as_str().unwrap_or_default().into())
}

async fn would_run_on(from: &Computer, job: &str, name: &str) -> Result<(), api::Error> {
    let is_decided = |plan: &Value| plan["would_run_on"] == name || plan["possible"] == false;
    from.ask_until(&format!("run --dry-run {job}"), is_decided).await.map(drop)
}
