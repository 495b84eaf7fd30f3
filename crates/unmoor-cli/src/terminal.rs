//! Findings on the terminal. Text from a model file never reaches it as control codes.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value as Json, json};
use unmoor::{Finding, Options, Progress, Severity};

use crate::signals::HeldInterrupt;

/// How often the progress bar moves, and Ctrl-C is looked for.
const INTERVAL: Duration = Duration::from_millis(50);
/// Work that takes less than this shows no progress.
const PATIENCE: Duration = Duration::from_secs(1);

pub const BOLD: Style = Style::new().bold();

/// Text with its control characters, and those that reorder text, spelled out.
pub fn plain(text: impl ToString) -> String {
    let mut plain = String::new();
    for character in text.to_string().chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            plain.extend(character.escape_default());
        } else {
            plain.push(character);
        }
    }
    plain
}

/// A finding of the library's, or of the command line's own.
pub struct Message {
    is_error: bool,
    code: String,
    place: String,
    cause: String,
    advice: String,
}

impl Message {
    pub fn error(code: &str, place: &str, cause: &str, advice: &str) -> Self {
        Self {
            is_error: true,
            code: plain(code),
            place: plain(place),
            cause: plain(cause),
            advice: plain(advice),
        }
    }

    pub fn into_warning(self) -> Self {
        Self {
            is_error: false,
            ..self
        }
    }

    /// The same with other advice, if it has this code.
    pub fn with_advice_for(mut self, code: &str, advice: &str) -> Self {
        if self.code == code {
            self.advice = plain(advice);
        }
        self
    }

    /// The same, for one of several models.
    pub fn within(mut self, model: &str) -> Self {
        let model = plain(model);
        if !self.place.starts_with(&model) {
            self.place = format!("{model}: {}", self.place);
        }
        self
    }

    /// As a finding stands in the JSON of `inspect`.
    pub fn to_json(&self) -> Json {
        json!({
            "severity": if self.is_error { "error" } else { "warning" },
            "code": self.code,
            "place": self.place,
            "cause": self.cause,
            "advice": self.advice,
        })
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            is_error,
            code,
            place,
            cause,
            advice,
        } = self;
        let (label, colour) = if *is_error {
            ("error", AnsiColor::Red)
        } else {
            ("warning", AnsiColor::Yellow)
        };
        let style = colour.on_default().bold();
        writeln!(out, "{style}{label}[{code}]{style:#}: {cause}")?;
        writeln!(out, "  at: {place}")?;
        writeln!(out, "  next: {advice}")
    }
}

impl From<&Finding> for Message {
    fn from(finding: &Finding) -> Self {
        let message = Self::error(
            finding.code,
            &finding.place,
            &finding.cause,
            &finding.advice,
        );
        if finding.severity == Severity::Error {
            message
        } else {
            message.into_warning()
        }
    }
}

/// Where messages and progress go: stderr. If that is closed, there is nowhere left to complain.
pub struct Terminal {
    pub quiet: bool,
}

impl Terminal {
    pub fn tell(&self, messages: impl IntoIterator<Item = Message>) {
        let mut shown = messages
            .into_iter()
            .filter(|message| message.is_error || !self.quiet);
        shown
            .try_for_each(|message| message.write(&mut anstream::stderr()))
            .ok();
    }

    /// Makes calls of the library with these options. Ctrl-C cancels them, so that they remove
    /// their temporary files, and then ends the process.
    pub fn watch<R>(
        &self,
        doing: &'static str,
        options: &Options,
        work: impl FnOnce(&Options) -> R,
    ) -> R {
        let progress = Progress::default();
        let mut options = options.clone();
        options.progress = Some(progress.clone());
        let _watcher = Watcher::start(
            doing,
            progress,
            self.shows_progress(),
            Some(HeldInterrupt::new()),
        );
        work(&options)
    }

    /// Does work that cannot be cancelled, and that leaves no files.
    pub fn during<R>(&self, doing: &'static str, work: impl FnOnce() -> R) -> R {
        let _watcher = Watcher::start(doing, Progress::default(), self.shows_progress(), None);
        work()
    }

    fn shows_progress(&self) -> bool {
        !self.quiet && io::stderr().is_terminal()
    }
}

/// A thread that draws progress and passes Ctrl-C on, until this is dropped.
struct Watcher {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    fn start(
        doing: &'static str,
        progress: Progress,
        is_shown: bool,
        interrupt: Option<HeldInterrupt>,
    ) -> Self {
        let started = Instant::now();
        let (stop, stopped) = mpsc::channel();
        let follow = move || {
            let mut bar = None;
            while stopped.recv_timeout(INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if interrupt.as_ref().is_some_and(HeldInterrupt::is_pending) {
                    progress.cancel();
                }
                if is_shown && started.elapsed() > PATIENCE {
                    let new_bar = || ProgressBar::new_spinner().with_message(doing);
                    draw(bar.get_or_insert_with(new_bar), &progress);
                }
            }
            if let Some(bar) = bar {
                bar.finish_and_clear();
            }
        };
        // Without a thread to spare, the work goes on unwatched.
        let thread = std::thread::Builder::new().spawn(follow).ok();
        Self { stop, thread }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

fn draw(bar: &ProgressBar, progress: &Progress) {
    let (template, (done, all)) = match (progress.models(), progress.planned()) {
        (models @ (_, 1..), _) => ("{msg} {wide_bar} {pos} of {len} models", models),
        (_, 0) => ("{spinner} {msg}", (0, 0)),
        (_, planned) => (
            "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}",
            (progress.written(), planned),
        ),
    };
    bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
    bar.set_length(all);
    bar.set_position(done);
    bar.tick();
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_codes_stay_text() {
        assert_eq!(
            super::plain("é\x1b[2J\n\u{202e}"),
            "é\\u{1b}[2J\\n\\u{202e}"
        );
    }
}
