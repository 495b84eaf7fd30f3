use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use unmoor_graph::Meter;

/// Watches a call from another thread, and cancels it. Its clones watch the same call.
///
/// Put a new one in the options of each call. One that is used again goes on counting, and stays
/// cancelled.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Meter>);

impl Progress {
    /// How many bytes the call has written.
    pub fn written(&self) -> u64 {
        self.0.written.load(Relaxed)
    }

    /// How many bytes it has set out to write. This is zero while it reads the model, and grows as
    /// it starts each file.
    pub fn planned(&self) -> u64 {
        self.0.planned.load(Relaxed)
    }

    /// In a call on several models, how many are done, and how many were found.
    pub fn models(&self) -> (u64, u64) {
        (
            self.0.models_done.load(Relaxed),
            self.0.models.load(Relaxed),
        )
    }

    /// Stops the call soon, with the error `cancelled` and nothing written. A call that has begun
    /// to put its files in their places finishes instead.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }
}

/// What a call with this handle reports to.
pub fn meter_of(progress: &Progress) -> Arc<Meter> {
    progress.0.clone()
}
