use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use memmap2::Mmap;

/// One read can make the whole aligned stretch of this size around it resident.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// How much of one tensor a thread keeps resident, and how much all threads together leave behind.
pub(crate) const MAX_RESIDENT: usize = 12 << 20;

/// The stretch of a map that was released last. The next read often lies in it, so it is kept for now.
static LEFT_BEHIND: Mutex<(Weak<Mmap>, Range<usize>)> = Mutex::new((Weak::new(), 0..0));

/// Reads below this size hop about a file, and would each displace that stretch.
const SMALL_READ: usize = 1 << 16;

/// The stretches around the last small reads, oldest first.
static AROUND_SMALL_READS: Mutex<VecDeque<(Weak<Mmap>, Range<usize>)>> =
    Mutex::new(VecDeque::new());

/// Shared bytes that remember whether they are a mapped file, so that their pages can be given back.
#[derive(Clone, Default)]
pub struct Blob {
    bytes: Bytes,
    map: Option<Arc<Mmap>>,
}

struct SharedMap(Arc<Mmap>);

impl AsRef<[u8]> for SharedMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Blob {
    /// Maps a whole file.
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only. Like every reader of mapped models, we rely on no other process
        // truncating the file meanwhile.
        let map = Arc::new(unsafe { Mmap::map(file)? });
        Ok(Self {
            bytes: Bytes::from_owner(SharedMap(map.clone())),
            map: Some(map),
        })
    }

    /// The bytes, for decoders that slice without copying.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// `length` bytes from `offset`, if they all lie inside.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let end = usize::try_from(offset.checked_add(length)?)
            .ok()
            .filter(|&end| end <= self.len())?;
        Some(self.adopt(self.bytes.slice(offset as usize..end)))
    }

    /// Wraps bytes that a decoder may have sliced from this blob.
    pub fn adopt(&self, bytes: Bytes) -> Self {
        let map = self
            .map
            .clone()
            .filter(|map| map.as_ptr_range().contains(&bytes.as_ptr()));
        Self { bytes, map }
    }

    /// Lets a range leave the resident set, with what reading it may have brought in. It stays readable.
    pub fn release(&self, range: Range<usize>) {
        let Some(map) = &self.map else { return };
        let offset = self.bytes.as_ptr() as usize - map.as_ptr() as usize;
        let start = (offset + range.start) / HUGE_PAGE * HUGE_PAGE;
        let end = (offset + range.end)
            .next_multiple_of(HUGE_PAGE)
            .min(map.len());
        if range.len() < SMALL_READ {
            return evict_later(map, start..end);
        }
        if end - start > MAX_RESIDENT {
            return evict(map, start..end);
        }
        // Waiting could be for ever, in a process that was forked while another thread held the lock.
        let Ok(mut left) = LEFT_BEHIND.try_lock() else {
            return evict(map, start..end);
        };
        let joined = left.1.start.min(start)..left.1.end.max(end);
        if left.0.as_ptr() == Arc::as_ptr(map) && joined.len() <= MAX_RESIDENT {
            return left.1 = joined;
        }
        let (older, stretch) = std::mem::replace(&mut *left, (Arc::downgrade(map), start..end));
        drop(left);
        if let Some(older) = older.upgrade() {
            evict(&older, stretch);
        }
    }
}

fn evict_later(map: &Arc<Mmap>, stretch: Range<usize>) {
    let Ok(mut kept) = AROUND_SMALL_READS.try_lock() else {
        return evict(map, stretch);
    };
    if !kept
        .iter()
        .any(|(other, range)| other.as_ptr() == Arc::as_ptr(map) && *range == stretch)
    {
        kept.push_back((Arc::downgrade(map), stretch));
    }
    if kept.len() > MAX_RESIDENT / HUGE_PAGE
        && let Some((oldest, stretch)) = kept.pop_front()
        && let Some(oldest) = oldest.upgrade()
    {
        drop(kept);
        evict(&oldest, stretch);
    }
}

#[cfg(unix)]
fn evict(map: &Mmap, range: Range<usize>) {
    // SAFETY: the pages of a read-only file map come back unchanged on the next read.
    unsafe {
        map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
    }
    .ok();
}

#[cfg(not(unix))]
fn evict(_: &Mmap, _: Range<usize>) {}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, map: None }
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}
