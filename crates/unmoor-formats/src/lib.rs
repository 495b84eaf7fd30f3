//! Bytes to plain structs and back. This crate knows no op, and runs nothing that a file holds.

mod archive;
mod budget;
pub mod carried;
pub mod checkpoint;
pub mod hdf5;
pub mod json;
pub mod lite;
mod magic;
pub mod marshal;
pub mod npy;
mod numpy_layout;
mod output;
pub mod pickle;
pub mod proto;
mod spool;
mod stamp;
pub mod tfjs;
mod tree;

pub use archive::unpack;
pub use output::{Piece, Staged, StagedFolder};
pub use tree::{Entry, Location};

/// Each thread holds a block or two, and a disk keeps no more than this many busy.
const MAX_THREADS: usize = 8;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("{source}")]
    Io {
        /// The file.
        place: String,
        /// What the system said.
        source: std::io::Error,
    },
    /// The bytes are not what the format demands.
    #[error("{cause}")]
    Damaged {
        /// The file.
        place: String,
        /// What is wrong with it.
        cause: String,
    },
    /// Git LFS left a note in place of the file.
    #[error("this is a Git LFS pointer, not the file that it stands for")]
    LfsPointer {
        /// The file.
        place: String,
    },
    /// A file that holds part of the weights is not there.
    #[error("this shard of the weights is missing")]
    MissingShard {
        /// The file.
        place: String,
    },
    /// The input is past a stated limit.
    #[error("{cause}")]
    TooLarge {
        /// The file.
        place: String,
        /// The limit.
        cause: String,
        /// The way out, which depends on the format.
        advice: &'static str,
    },
}

impl Error {
    /// The bytes at `place` are not what the format demands.
    pub fn damaged(place: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }

    /// The file that the error is about.
    pub fn place(&self) -> &str {
        match self {
            Self::Io { place, .. }
            | Self::Damaged { place, .. }
            | Self::LfsPointer { place }
            | Self::MissingShard { place }
            | Self::TooLarge { place, .. } => place,
        }
    }
}

/// The result of reading or writing a file.
pub type Result<T> = std::result::Result<T, Error>;
