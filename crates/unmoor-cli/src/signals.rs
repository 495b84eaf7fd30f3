//! What the command does about signals. The library leaves them alone.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SIG_DFL, SIG_IGN, SIGINT, c_int, sighandler_t};

/// A signal handler can reach nothing but a static.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// While this lives, the first Ctrl-C is only noted, so that the work can remove its temporary
/// files. It takes effect when this is dropped. A second one ends the process at once.
pub struct HeldInterrupt {
    previous: sighandler_t,
}

impl HeldInterrupt {
    pub fn new() -> Self {
        let previous = set_handler(SIGINT, note_interrupt as *const () as sighandler_t);
        // A job in the background is not meant to hear it.
        if previous == SIG_IGN {
            set_handler(SIGINT, SIG_IGN);
        }
        Self { previous }
    }

    pub fn is_pending(&self) -> bool {
        WAS_INTERRUPTED.load(Relaxed)
    }
}

impl Drop for HeldInterrupt {
    fn drop(&mut self) {
        set_handler(SIGINT, self.previous);
        if WAS_INTERRUPTED.swap(false, Relaxed) {
            // SAFETY: raising a signal touches no memory.
            unsafe { libc::raise(SIGINT) };
        }
    }
}

fn set_handler(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: the handlers in this file do only what is allowed in one.
    unsafe { libc::signal(signal, handler) }
}

extern "C" fn note_interrupt(_: c_int) {
    WAS_INTERRUPTED.store(true, Relaxed);
    set_handler(SIGINT, SIG_DFL);
}

/// Reading a mapped file past its new end raises SIGBUS. From now on, that is told as a finding.
#[cfg(unix)]
pub fn report_truncated_files() {
    const MESSAGE: &str = "\
error[changed-file]: a file was cut short, or its disk failed, while unmoor read it
  at: the model
  next: Wait until the file is completely written, or make a copy of it, and try again.
";
    extern "C" fn report(_: c_int) {
        // SAFETY: the message is valid for its length, and both calls are allowed in a handler.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(1);
        }
    }
    set_handler(libc::SIGBUS, report as *const () as sighandler_t);
}

/// Windows lets no one cut a mapped file short.
#[cfg(not(unix))]
pub fn report_truncated_files() {}
