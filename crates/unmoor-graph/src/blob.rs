use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

use crate::Call;
use crate::pages::{MAX_RESIDENT, SMALL_READ, Stretch};

/// Shared bytes. If they are a mapped file, their pages can be given back.
#[derive(Clone, Default)]
pub struct Blob {
    bytes: Bytes,
    map: Option<Arc<Mmap>>,
    /// A mapped file that is too large to stay resident is kept open, for small reads.
    file: Option<Arc<File>>,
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
        // SAFETY: the map is read-only. Like every reader of mapped models, we rely on no
        // other process truncating the file meanwhile.
        let map = Arc::new(unsafe { Mmap::map(file)? });
        let is_large = cfg!(unix) && map.len() > 4 * MAX_RESIDENT;
        let kept = is_large.then(|| file.try_clone().ok()).flatten();
        Ok(Self {
            bytes: Bytes::from_owner(SharedMap(map.clone())),
            map: Some(map),
            file: kept.map(Arc::new),
        })
    }

    /// The bytes, for decoders that slice without copying.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// `length` bytes from `offset`, if they all lie inside.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let end = usize::try_from(offset.checked_add(length)?).ok()?;
        if end > self.len() {
            return None;
        }
        Some(self.adopt(self.bytes.slice(offset as usize..end)))
    }

    /// Wraps bytes that a decoder may have sliced from this blob.
    pub fn adopt(&self, bytes: Bytes) -> Self {
        let map = self
            .map
            .clone()
            .filter(|map| map.as_ptr_range().contains(&bytes.as_ptr()));
        let file = self.file.clone();
        Self { bytes, map, file }
    }

    /// Lends a range, and leaves none of it resident for long.
    pub(crate) fn lend<R>(&self, range: Range<usize>, borrower: impl FnOnce(&[u8]) -> R) -> R {
        if let Some(copy) = self.copy_if_small(range.clone()) {
            Call::stop_if_cancelled();
            return borrower(&copy);
        }
        let result = borrower(&self[range.clone()]);
        self.release(range);
        result
    }

    /// Copying a few bytes from the file costs far less than mapping their pages and giving them
    /// back.
    fn copy_if_small(&self, range: Range<usize>) -> Option<Vec<u8>> {
        if range.len() >= SMALL_READ {
            return None;
        }
        let file = self.file.as_ref()?;
        let offset = self.offset_in(self.map.as_ref()?) + range.start;
        let mut copy = vec![0; self[range].len()];
        read_at(file, &mut copy, offset as u64).ok()?;
        Some(copy)
    }

    fn offset_in(&self, map: &Mmap) -> usize {
        self.bytes.as_ptr() as usize - map.as_ptr() as usize
    }

    /// Lets a range leave the resident set, with what reading it may have brought in. It stays
    /// readable. Every long read passes here, so this is also where a cancelled call stops.
    pub fn release(&self, range: Range<usize>) {
        Call::stop_if_cancelled();
        let Some(map) = &self.map else { return };
        let offset = self.offset_in(map);
        let stretch = Stretch::around(map, offset + range.start..offset + range.end);
        match Call::current() {
            Some(call) => call.pages.keep(stretch),
            None => drop(stretch),
        }
    }
}

#[cfg(unix)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(not(unix))]
fn read_at(_: &File, _: &mut [u8], _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<Bytes> for Blob {
    fn from(bytes: Bytes) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, SeekFrom, Write};

    use super::*;

    #[test]
    fn a_part_of_a_large_file_lends_the_same_bytes_by_copy_and_by_map() {
        let start = 5 * MAX_RESIDENT as u64;
        let content: Vec<u8> = (0..3 * SMALL_READ).map(|at| (at % 251) as u8).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.seek(SeekFrom::Start(start)).unwrap();
        file.write_all(&content).unwrap();

        let whole = Blob::map(&file).unwrap();
        let part = whole.part(start, content.len() as u64).unwrap();
        assert_eq!(part.copy_if_small(7..100).is_some(), cfg!(unix));
        for range in [7..100, 7..2 * SMALL_READ, 9..9] {
            assert_eq!(part.lend(range.clone(), <[u8]>::to_vec), content[range]);
        }
    }
}
