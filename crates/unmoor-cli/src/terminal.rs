//! Findings on the terminal. Text from a model file never reaches it as control codes.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};
use unmoor::{Finding, Severity};

pub const BOLD: Style = Style::new().bold();

/// Text with its control characters, and those that reorder text, spelled out.
pub fn plain(text: impl ToString) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string()
        .chars()
        .map(|c| {
            if is_unsafe(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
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

    /// Does some work. If it takes over a second, a terminal shows its progress.
    pub fn during<R>(&self, doing: &'static str, work: impl FnOnce() -> R) -> R {
        if self.quiet || !io::stderr().is_terminal() {
            return work();
        }
        let (running, watcher) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || show_progress(doing, &watcher));
            let result = work();
            drop(running);
            result
        })
    }
}

fn show_progress(doing: &'static str, watcher: &mpsc::Receiver<()>) {
    let goes_on = |milliseconds| {
        watcher.recv_timeout(Duration::from_millis(milliseconds))
            == Err(mpsc::RecvTimeoutError::Timeout)
    };
    if !goes_on(1000) {
        return;
    }
    let bar = ProgressBar::new_spinner().with_message(doing);
    loop {
        let (written, planned) = unmoor_formats::Staged::progress();
        let template = if planned == 0 {
            "{spinner} {msg}"
        } else {
            "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}"
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_length(planned);
        bar.set_position(written);
        bar.tick();
        if !goes_on(100) {
            return bar.finish_and_clear();
        }
    }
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
