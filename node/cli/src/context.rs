//! What every command is given: access to the node, and to stdout and stderr.

use std::cell::OnceCell;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use api::socket::{CallError, Client};
use api::{Call, ErrorKind, StreamCall, Update};
use hints::Reader;
use os::frames::Stream;
use protocol::hint::Hint;
use serde::Serialize;
use serde_json::json;
use store::home::Home;

use crate::output::console::Console;
use crate::{Exit, Outcome, launch};

const REDRAW: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Context {
    /// Whether stdout is for one JSON object and nothing else.
    pub json: bool,
    pub console: Arc<Console>,
    stated_home: Option<PathBuf>,
    home: OnceCell<Home>,
}

impl Context {
    pub fn new(json: bool, stated_home: Option<PathBuf>) -> Self {
        Self { json, console: Arc::new(Console::new()), stated_home, home: OnceCell::new() }
    }

    /// Where the home is, or would be.
    pub fn home_path(&self) -> Result<PathBuf, api::Error> {
        Ok(Home::locate(self.stated_home.as_deref())?)
    }

    /// The home, which is created if necessary.
    pub fn home(&self) -> Result<&Home, api::Error> {
        if let Some(home) = self.home.get() {
            return Ok(home);
        }
        let home = Home::open(&self.home_path()?)?;
        Ok(self.home.get_or_init(|| home))
    }

    /// Makes a call, starting the node if necessary, and shows its updates.
    pub async fn call<C: Call>(&self, request: C) -> Result<C::Reply, api::Error> {
        Ok(self.call_with(self.connect().await?, request, |update| self.show(update)).await?)
    }

    /// As [`Self::call`], for a call whose connection then carries a stream.
    pub async fn open<C: StreamCall>(&self, request: C) -> Result<(C::Reply, Stream), api::Error> {
        let client = self.connect().await?;
        Ok(self.with_progress(client.open(request, |update| self.show(update))).await?)
    }

    /// Reaches the node, starting it if necessary.
    pub async fn connect(&self) -> Result<Client, api::Error> {
        launch::connect(self.home()?).await
    }

    /// Makes a call whose updates go to `on_update`, and keeps the progress bar moving meanwhile.
    pub async fn call_with<C: Call>(
        &self,
        client: Client,
        request: C,
        on_update: impl FnMut(Update) -> io::Result<()>,
    ) -> Result<C::Reply, CallError> {
        self.with_progress(client.call(request, on_update)).await
    }

    async fn with_progress<T>(&self, call: impl Future<Output = T>) -> T {
        let animate = async {
            loop {
                tokio::time::sleep(REDRAW).await;
                self.console.draw();
            }
        };
        let reply = tokio::select! {
            reply = call => reply,
            never = animate, if self.console.is_terminal => never,
        };
        self.console.progress(None);
        reply
    }

    /// Prints `update` on the right stream, or shows it as progress.
    pub fn show(&self, update: Update) -> io::Result<()> {
        match update {
            Update::Stdout(bytes) if !self.json => self.console.out(&bytes)?,
            Update::Stdout(bytes) | Update::Stderr(bytes) => self.console.err(&bytes)?,
            Update::Progress(progress) => self.console.progress(Some(progress)),
            Update::Note(text) => self.note(text),
            Update::Warning(warning) => self.explain(&warning.text, warning.hint.as_ref()),
        }
        Ok(())
    }

    /// Prints a command's result: `reply` under `--json`, otherwise `text`, which must be printable.
    pub fn report<T: Display>(&self, reply: &impl Serialize, text: impl FnOnce() -> T) -> Outcome {
        if self.json {
            let mut line = serde_json::to_vec(&Reader::Terminal.json(reply))
                .map_err(|error| ErrorKind::Node.because(error))?;
            line.push(b'\n');
            self.print(&line)?;
        } else {
            self.say(text())?;
        }
        Ok(Exit::SUCCESS)
    }

    /// Prints printable `text` on stdout, unless that is kept for JSON.
    pub fn say(&self, text: impl Display) -> Result<(), api::Error> {
        match text.to_string().trim_end() {
            text if self.json || text.is_empty() => Ok(()),
            text => self.print(format!("{text}\n").as_bytes()),
        }
    }

    /// A line on stderr, if that is a terminal.
    pub fn note(&self, text: impl AsRef<str>) {
        self.console.note(text.as_ref());
    }

    /// A line on stderr, even if that is not a terminal.
    pub fn warn(&self, text: impl AsRef<str>) {
        self.console.warn(text.as_ref());
    }

    /// Says on stderr what went wrong, and on the next line what to do about it.
    pub fn explain(&self, message: &str, hint: Option<&Hint>) {
        self.warn(message);
        if let Some(hint) = hint.and_then(|hint| Reader::Terminal.word(hint)) {
            self.console.hint(&hint);
        }
    }

    /// Prints `error`, and returns the exit code for it.
    pub fn fail(&self, error: &api::Error) -> Exit {
        if !self.json || self.report(&json!({ "error": error }), String::new).is_err() {
            self.explain(&error.message, error.hint.as_ref());
        }
        if error.code == ErrorKind::Usage { Exit::USAGE } else { Exit::FAILURE }
    }

    fn print(&self, bytes: &[u8]) -> Result<(), api::Error> {
        match self.console.out(bytes) {
            // A reader such as `head` has closed the pipe, which is not an error.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(CallError::Abandoned(error).into())
            }
            _ => Ok(()),
        }
    }
}
