//! How much an archive may unpack to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An archive may unpack to `FREE_BYTES`, and so many times its size.
const MAX_RATIO: u64 = 200;
const FREE_BYTES: u64 = 128 << 20;

/// The bytes that are left. Archives inside an archive draw on its budget, so nesting multiplies
/// nothing.
#[derive(Clone)]
pub(crate) struct Budget(Arc<AtomicU64>);

fn allowance(packed: usize) -> u64 {
    FREE_BYTES.saturating_add(MAX_RATIO.saturating_mul(packed as u64))
}

fn exceeded() -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("the archive unpacks to over {MAX_RATIO} times its size"),
    )
}

impl Budget {
    /// The budget of a file of this size.
    pub fn of(packed: usize) -> Self {
        Self(Arc::new(allowance(packed).into()))
    }

    pub fn spend(&self, bytes: u64) -> io::Result<()> {
        self.0
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes))
            .map(drop)
            .map_err(|_| exceeded())
    }

    /// A stream does not state its size, so the part that was read must keep the ratio too.
    pub fn check_pace(packed: usize, unpacked: u64) -> io::Result<()> {
        if unpacked > allowance(packed) {
            Err(exceeded())
        } else {
            Ok(())
        }
    }
}
