//! What one call of the library owns: its progress, its cancellation and the pages that it keeps.
//!
//! A call runs on threads that are its own, and each of them knows the call. So the code that
//! builds a graph or reads a weight reaches it without passing it down through every importer.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::pages::KeptPages;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
}

/// What a call shares with the one who made it.
#[derive(Debug, Default)]
pub struct Meter {
    /// How many bytes the call has written.
    pub written: AtomicU64,
    /// How many it has set out to write.
    pub planned: AtomicU64,
    /// How many models a call on several has found.
    pub models: AtomicU64,
    /// How many of those it has finished.
    pub models_done: AtomicU64,
    /// Whether the caller wants it to stop.
    pub is_cancelled: AtomicBool,
}

/// One call of the library.
pub struct Call {
    meter: Arc<Meter>,
    pub(crate) pages: KeptPages,
}

impl Call {
    /// A call that reports to this meter.
    pub fn new(meter: Arc<Meter>) -> Arc<Self> {
        let pages = KeptPages::default();
        Arc::new(Self { meter, pages })
    }

    /// Gives the rest of this thread's life to the call.
    pub fn adopt_thread(self: Arc<Self>) {
        CURRENT.set(Some(self));
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Unwinds if this thread's call is cancelled. That is no panic, and prints nothing.
    /// A program that aborts on panics cannot unwind, so its calls stop only before they commit.
    pub fn stop_if_cancelled() {
        if cfg!(panic = "unwind") && Self::is_cancelled() && !std::thread::panicking() {
            std::panic::resume_unwind(Box::new("cancelled"));
        }
    }

    /// Whether this thread's call is cancelled.
    pub fn is_cancelled() -> bool {
        let is_cancelled = |call: &Arc<Self>| call.meter.is_cancelled.load(Relaxed);
        CURRENT.with_borrow(|call| call.as_ref().is_some_and(is_cancelled))
    }

    /// Records that this thread's call is about to write so many more bytes.
    pub fn count_planned(bytes: u64) {
        if let Some(call) = Self::current() {
            call.meter.planned.fetch_add(bytes, Relaxed);
        }
    }

    /// Records that it has written so many more.
    pub fn count_written(bytes: u64) {
        if let Some(call) = Self::current() {
            call.meter.written.fetch_add(bytes, Relaxed);
        }
    }
}
