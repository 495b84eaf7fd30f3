//! Room for what is decompressed: in memory while it is little, and then in temporary files.

use std::cell::Cell;
use std::io;

use tempfile::{SpooledData, SpooledTempFile};
use unmoor_graph::Blob;

/// The most that stays in memory of all that one file unpacks to.
const MAX_ALL_IN_MEMORY: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Spool {
    in_memory: Cell<usize>,
}

impl Spool {
    /// Room for one item. Past `max_in_memory` bytes it moves to a temporary file with no name.
    pub fn start(&self, max_in_memory: usize) -> SpooledTempFile {
        SpooledTempFile::new(max_in_memory.min(MAX_ALL_IN_MEMORY - self.in_memory.get()))
    }

    /// The same for an item of a known size, which goes straight to a file if it does not fit.
    pub fn start_sized(&self, size: usize) -> SpooledTempFile {
        let fits = size <= MAX_ALL_IN_MEMORY - self.in_memory.get();
        self.start(if fits { size } else { 0 })
    }

    /// The item's bytes, mapped if they are in a file.
    pub fn finish(&self, item: SpooledTempFile) -> io::Result<Blob> {
        match item.into_inner() {
            SpooledData::InMemory(cursor) => {
                let bytes = cursor.into_inner();
                self.in_memory.set(self.in_memory.get() + bytes.len());
                Ok(bytes.into())
            }
            SpooledData::OnDisk(file) => Blob::map(&file),
        }
    }
}
