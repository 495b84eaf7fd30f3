//! Gives the pages of mapped files back to the system, but for a few that may be read again soon.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::Mmap;

/// One read can make the whole aligned stretch of this size around it resident.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// How much of one tensor a thread keeps resident, and how much a call leaves behind.
pub(crate) const MAX_RESIDENT: usize = 12 << 20;

/// Reads below this size hop about a file, so they are remembered apart from the large ones.
pub(crate) const SMALL_READ: usize = 1 << 16;

/// Whole huge pages of a map. They leave the resident set when this is dropped.
pub(crate) struct Stretch {
    map: Weak<Mmap>,
    range: Range<usize>,
    is_small_read: bool,
}

impl Stretch {
    /// What reading a range of a map may have made resident.
    pub fn around(map: &Arc<Mmap>, read: Range<usize>) -> Self {
        let start = read.start / HUGE_PAGE * HUGE_PAGE;
        let end = read.end.next_multiple_of(HUGE_PAGE).min(map.len());
        Self {
            map: Arc::downgrade(map),
            range: start..end,
            is_small_read: read.len() < SMALL_READ,
        }
    }

    /// Lets go of it without giving its pages back, because another stretch covers them.
    fn dissolve(mut self) {
        self.map = Weak::new();
    }
}

impl Drop for Stretch {
    fn drop(&mut self) {
        if let Some(map) = self.map.upgrade() {
            evict(&map, self.range.clone());
        }
    }
}

/// The stretches that a call has read last. The next read often lies in one of them.
#[derive(Default)]
pub(crate) struct KeptPages {
    after_large_reads: Mutex<Option<Stretch>>,
    /// Oldest first.
    after_small_reads: Mutex<VecDeque<Stretch>>,
}

impl KeptPages {
    /// Keeps a stretch for now, in place of an older one.
    pub fn keep(&self, stretch: Stretch) {
        let displaced = if stretch.is_small_read {
            self.keep_small(stretch)
        } else {
            self.keep_large(stretch)
        };
        // No lock is held by now, so other threads do not wait for the system.
        drop(displaced);
    }

    fn keep_small(&self, stretch: Stretch) -> Option<Stretch> {
        let locked = self.after_small_reads.lock();
        let mut kept = locked.unwrap_or_else(PoisonError::into_inner);
        let is_same = |old: &Stretch| old.map.ptr_eq(&stretch.map) && old.range == stretch.range;
        if kept.iter().any(is_same) {
            stretch.dissolve();
            return None;
        }
        kept.push_back(stretch);
        if kept.len() > MAX_RESIDENT / HUGE_PAGE {
            return kept.pop_front();
        }
        None
    }

    fn keep_large(&self, stretch: Stretch) -> Option<Stretch> {
        if stretch.range.len() > MAX_RESIDENT {
            return Some(stretch);
        }
        let locked = self.after_large_reads.lock();
        let mut kept = locked.unwrap_or_else(PoisonError::into_inner);
        if let Some(old) = kept.as_mut()
            && old.map.ptr_eq(&stretch.map)
        {
            let start = old.range.start.min(stretch.range.start);
            let end = old.range.end.max(stretch.range.end);
            if end - start <= MAX_RESIDENT {
                old.range = start..end;
                stretch.dissolve();
                return None;
            }
        }
        kept.replace(stretch)
    }
}

#[cfg(unix)]
fn evict(map: &Mmap, range: Range<usize>) {
    let advice = memmap2::UncheckedAdvice::DontNeed;
    // SAFETY: the pages of a read-only file map come back on the next read.
    unsafe { map.unchecked_advise_range(advice, range.start, range.len()) }.ok();
}

#[cfg(not(unix))]
fn evict(_: &Mmap, _: Range<usize>) {}
