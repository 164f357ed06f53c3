//! The progress display. It appears only once a wait is long enough to notice, and leaves no trace.
//!
//! `indicatif` does not fit here. It pads its last line and leaves the cursor at the right edge, so
//! the terminal's echo of Ctrl-C wraps to a new row, and the next erase misses the top one. Ctrl-C
//! cancels a job while the display goes on, so this keeps the cursor on the empty row below it.

use std::mem::discriminant;
use std::time::{Duration, Instant};

use api::{Activity, Progress};
use console::{Term, measure_text_width};
use protocol::units::{Bytes, show_duration};

use super::describe;

const NOTICEABLE: Duration = Duration::from_millis(300);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
const BAR_CELLS: u64 = 16;

#[derive(Debug, Default)]
pub struct ProgressBar {
    step: Option<Step>,
    /// Since when there has been something to show and nothing else on the screen.
    still_since: Option<Instant>,
    rows_drawn: usize,
    frames: usize,
}

#[derive(Debug)]
struct Step {
    now: Progress,
    /// When it was first seen, and how far it was then, which a resumed transfer did not earn.
    start: (Instant, u64),
}

impl ProgressBar {
    pub fn set(&mut self, progress: Option<Progress>) {
        let Some(now) = progress else {
            self.step = None;
            return self.hide();
        };
        let same = |step: &Step| {
            discriminant(&step.now.activity) == discriminant(&now.activity)
                && step.now.done_bytes <= now.done_bytes
        };
        let start = self.step.take().filter(same).map(|step| step.start);
        self.step = Some(Step { start: start.unwrap_or((Instant::now(), now.done_bytes)), now });
        self.still_since.get_or_insert_with(Instant::now);
    }

    /// Makes room for other output. The display returns when that has paused.
    pub fn hide(&mut self) {
        self.still_since = self.step.as_ref().map(|_| Instant::now());
        if self.rows_drawn > 0 {
            self.replace_with("", 0);
        }
    }

    /// A batch's bar stays under its output, which may never pause.
    pub fn is_due(&self, mid_line: bool) -> bool {
        let is_batch = |step: &Step| matches!(step.now.activity, Activity::Items(_));
        let paused = self.still_since.is_some_and(|since| since.elapsed() >= NOTICEABLE);
        (paused || (!mid_line && self.step.as_ref().is_some_and(is_batch))) && !console::is_dumb()
    }

    pub fn draw(&mut self) {
        let Some(Step { now, start: (started, done_then) }) = &self.step else { return };
        self.frames += 1;
        let amounts = amounts(now, now.done_bytes - done_then, started.elapsed());
        let items = match &now.activity {
            Activity::Items(tally) => bar(tally.ended, tally.total) + "  ",
            _ => String::new(),
        };
        let spinner = SPINNER[self.frames % SPINNER.len()];
        let text = format!("{spinner} {items}{}{amounts}", describe::caption(now));
        let (height, width) = Term::stderr().size();
        let (mut shown, mut rows) = (String::new(), 0);
        for line in text.lines() {
            let needed = measure_text_width(line).div_ceil(width.max(1).into()).max(1);
            // What has scrolled off the top can no longer be erased.
            if rows + needed >= height.into() {
                break;
            }
            rows += needed;
            shown += &format!("{line}\n");
        }
        self.replace_with(&shown, rows);
    }

    fn replace_with(&mut self, text: &str, rows: usize) {
        let term = Term::buffered_stderr();
        let _ = term
            .move_cursor_up(self.rows_drawn)
            .and_then(|()| term.clear_to_end_of_screen())
            .and_then(|()| term.write_str(text))
            .and_then(|()| term.flush());
        self.rows_drawn = rows;
    }
}

/// The bar and its numbers, given that `moved` bytes took `spent`.
fn amounts(progress: &Progress, moved: u64, spent: Duration) -> String {
    let (done, total) = (progress.done_bytes, progress.total_bytes);
    let speed = (moved as f64 / spent.as_secs_f64()) as u64;
    let speed = Some(speed).filter(|&speed| speed > 0 && spent >= Duration::from_secs(1));
    if total == 0 {
        let speed = speed.map(|speed| format!(", {}/s", Bytes(speed))).unwrap_or_default();
        return if done == 0 { String::new() } else { format!("  {}{speed}", Bytes(done)) };
    }
    let left = speed.filter(|_| done < total).map(|speed| {
        format!(", {} left", show_duration(Duration::from_secs((total - done).div_ceil(speed))))
    });
    format!(
        "  {}  {} of {}{}",
        bar(done, total),
        Bytes(done),
        Bytes(total),
        left.unwrap_or_default()
    )
}

fn bar(done: u64, total: u64) -> String {
    let full = done.min(total).saturating_mul(BAR_CELLS) / total.max(1);
    (0..BAR_CELLS).map(|cell| if cell < full { '█' } else { '░' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_promised_only_once_there_is_a_speed() {
        let shown = |done_bytes, total_bytes, seconds| {
            let progress =
                Progress { activity: Activity::Inputs, computer: None, done_bytes, total_bytes };
            amounts(&progress, done_bytes, Duration::from_secs(seconds))
        };
        assert_eq!(shown(0, 400, 0), "  ░░░░░░░░░░░░░░░░  0 B of 400 B");
        assert_eq!(shown(100, 400, 10), "  ████░░░░░░░░░░░░  100 B of 400 B, 30s left");
        assert_eq!(shown(500, 400, 10), "  ████████████████  500 B of 400 B");
        assert_eq!([shown(100, 0, 10), shown(0, 0, 10)], ["  100 B, 10 B/s", ""]);
    }
}
