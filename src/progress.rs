//! The line on the terminal that shows how a job is doing.

use std::io::{self, IsTerminal, Seek, StdoutLock};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use penstock_model::time::{self, Micros, SECOND};
use penstock_plan::Flow;
use penstock_runtime::Status;

/// When the line may be on the terminal, so that no row lands in the middle of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Showing {
    Always,
    /// A batch job prints its rows when it ends.
    WhileReading,
    Never,
}

impl Showing {
    pub fn of(program: &crate::program::Program, flow: Flow) -> Self {
        if !io::stderr().is_terminal() || program.logs_rows() {
            Self::Never
        } else if !program.prints_rows() || output_is_a_file() {
            Self::Always
        } else if flow == Flow::Batch {
            Self::WhileReading
        } else {
            Self::Never
        }
    }
}

/// Rows that go down a pipe may end up on the terminal too. Only files and `/dev/null` have a position.
fn output_is_a_file() -> bool {
    let output = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
    output.is_ok_and(|mut output| !output.is_terminal() && output.stream_position().is_ok())
}

/// A bar for input of known size, and figures beside it. Dropping it clears the line.
pub struct ProgressLine {
    bar: Option<ProgressBar>,
    /// Keeps rows off the terminal until the bar, which is dropped first, has been cleared.
    held_output: Option<StdoutLock<'static>>,
    showing: Showing,
    flow: Flow,
    /// When the rate was last measured, and how many rows had been read by then.
    measured: (Instant, u64),
    rows_a_second: Option<u64>,
}

impl ProgressLine {
    /// The time over which the rate is measured. A job that is shorter shows no line.
    const MEASURE: Duration = Duration::from_millis(400);

    pub fn new(showing: Showing, flow: Flow) -> Self {
        Self { bar: None, held_output: None, showing, flow, measured: (Instant::now(), 0), rows_a_second: None }
    }

    /// How often to call [`Self::show`], if at all.
    pub fn interval(&self) -> Option<Duration> {
        match self.showing {
            Showing::Always if self.flow == Flow::Unbounded => Some(Duration::from_millis(500)),
            Showing::Always => Some(Duration::from_millis(100)),
            Showing::WhileReading => Some(Duration::from_millis(20)),
            Showing::Never => None,
        }
    }

    pub fn show(&mut self, status: &Status) {
        let (then, read_then) = self.measured;
        if then.elapsed() >= Self::MEASURE {
            self.rows_a_second =
                Some((status.read.saturating_sub(read_then) as f64 / then.elapsed().as_secs_f64()) as u64);
            self.measured = (Instant::now(), status.read);
        }
        let Some(rate) = self.rows_a_second else { return };
        if self.showing == Showing::WhileReading {
            if rate == 0 || status.extent.is_none_or(|(done, total)| done >= total) {
                self.bar = None;
                self.held_output = None;
                return;
            }
            self.held_output.get_or_insert_with(|| io::stdout().lock());
        }
        let extent = status.extent.filter(|_| self.flow != Flow::Unbounded);
        let bar = self.bar.get_or_insert_with(|| new_bar(extent.is_some()));
        if let Some((done, total)) = extent {
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
        bar.set_message(figures(status, self.flow, rate, time::now()));
    }
}

fn new_bar(has_length: bool) -> ProgressBar {
    let template = if has_length { "{bar:20.cyan} {percent:>3}% {wide_msg}" } else { "{wide_msg}" };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn figures(status: &Status, flow: Flow, rows_a_second: u64, now: Micros) -> String {
    let mut figures = vec![format!("{} rows", HumanCount(status.read)), format!("{}/s", HumanCount(rows_a_second))];
    if let Some(watermark) = status.watermark.filter(|watermark| time::in_range(*watermark).is_ok()) {
        figures.push(match flow {
            Flow::Unbounded => format!("watermark lag {}", lag(now - watermark)),
            _ => format!("watermark {}", time::to_text(watermark - watermark.rem_euclid(SECOND))),
        });
    }
    if flow != Flow::Batch {
        figures.push(format!("state {}", HumanBytes(status.state_bytes as u64)));
        figures.push(format!("{} late", HumanCount(status.late)));
    }
    if status.rejected > 0 {
        figures.push(format!("{} rejected", HumanCount(status.rejected)));
    }
    figures.join(", ")
}

fn lag(micros: Micros) -> String {
    let lag = Duration::from_micros(micros.max(0) as u64);
    if lag.as_secs() < 100 { format!("{:.1}s", lag.as_secs_f64()) } else { format!("{:#}", HumanDuration(lag)) }
}
