//! The one progress bar. It appears only once a wait is long enough to notice, and leaves no trace.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use protocol::text::printable;

use super::describe;
use crate::api::{Activity, Progress};

const NOTICEABLE: Duration = Duration::from_millis(300);
const SPINNER: &str = "{spinner} {msg}";
const COUNTER: &str = "{spinner} {msg}  {bytes}  {bytes_per_sec}";
const BAR: &str = "{spinner} {msg}  {wide_bar}  {bytes} of {total_bytes}, {eta} left";

#[derive(Debug, Default)]
pub struct Meter {
    /// What to show, and since when the screen has been still.
    wait: Option<(Progress, Instant)>,
    bar: Option<ProgressBar>,
}

impl Meter {
    pub fn set(&mut self, progress: Option<Progress>) {
        let step = |progress: &Progress| discriminant(&progress.activity);
        let before = self.wait.take();
        // A new step gets a new bar, whose speed is its own.
        if before.as_ref().map(|(old, _)| step(old)) != progress.as_ref().map(step) {
            self.hide();
        }
        let since = before.map_or_else(Instant::now, |(_, since)| since);
        self.wait = progress.map(|progress| (progress, since));
    }

    /// Makes room for other output. The bar returns when that has paused.
    pub fn hide(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
        if let Some((_, since)) = &mut self.wait {
            *since = Instant::now();
        }
    }

    pub fn is_due(&self) -> bool {
        self.wait.as_ref().is_some_and(|(_, since)| since.elapsed() >= NOTICEABLE)
    }

    pub fn draw(&mut self) {
        let Some((progress, _)) = &self.wait else { return };
        let template = match (progress.done_bytes, progress.total_bytes) {
            (0, 0) => SPINNER,
            (_, 0) => COUNTER,
            _ => BAR,
        };
        let bar = self.bar.get_or_insert_with(|| {
            let bar = ProgressBar::no_length().with_position(progress.done_bytes);
            bar.reset_eta();
            bar
        });
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style.progress_chars("━━─").tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
        }
        bar.update(|state| {
            state.set_len(progress.total_bytes);
            state.set_pos(progress.done_bytes);
        });
        bar.set_message(caption(progress));
    }
}

fn caption(Progress { activity, computer, .. }: &Progress) -> String {
    let (doing, link) = match activity {
        Activity::Waiting(reasons) => {
            return format!("Waiting\n{}", describe::reasons(reasons)).trim_end().into();
        }
        Activity::Image => ("Getting the image", "on"),
        Activity::Setup => ("Setting the image up", "on"),
        Activity::Inputs => ("Sending files", "to"),
        Activity::Running => ("Running", "on"),
        Activity::Outputs => ("Fetching results", "from"),
    };
    match computer {
        Some(computer) => format!("{doing} {link} {}", printable(computer)),
        None => doing.into(),
    }
}
