//! Tells whether a file was written to after it was mapped.

use std::fs::Metadata;
use std::time::SystemTime;

/// What the file system says of a file at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: inode(metadata),
            length: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }

    /// Whether this is the same file with other content. Another file that has taken its name
    /// does no harm, because a map keeps the old one.
    pub fn is_rewrite_of(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self != earlier
    }
}

#[cfg(unix)]
fn inode(metadata: &Metadata) -> u64 {
    std::os::unix::fs::MetadataExt::ino(metadata)
}

/// Windows lets no other file take the name of one that is mapped.
#[cfg(not(unix))]
fn inode(_: &Metadata) -> u64 {
    0
}
