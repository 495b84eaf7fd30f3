//! Writes files whole or not at all, on all cores.

mod draft;
mod folder;
mod pair;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use draft::Draft;
pub use folder::StagedFolder;
use prost::encoding::{WireType, encode_key, encode_varint};
use unmoor_graph::{Call, Tensor, Tile, threads};

use crate::{Error, MAX_THREADS, Result};

/// Smaller pieces are gathered into one write.
const MIN_WRITE: usize = 1 << 14;

/// A stretch of a file.
pub enum Piece {
    /// These bytes.
    Bytes(Vec<u8>),
    /// The elements of a numeric tensor, computed as they are written.
    Tensor(Tensor),
}

impl Piece {
    /// Protobuf's limit on a message, less room for the parsers' own margins.
    pub const MAX_MESSAGE: usize = (1 << 31) - (1 << 20);

    /// `head`, followed by a length-delimited protobuf field of these pieces.
    pub fn nest(mut head: Vec<u8>, field: u32, body: Vec<Piece>) -> Vec<Piece> {
        encode_key(field, WireType::LengthDelimited, &mut head);
        encode_varint(Self::total_size(&body) as u64, &mut head);
        std::iter::once(Piece::Bytes(head)).chain(body).collect()
    }

    /// How many bytes these pieces take.
    pub fn total_size(pieces: &[Piece]) -> usize {
        pieces
            .iter()
            .fold(0, |size, piece| size.saturating_add(piece.size()))
    }

    /// How many bytes it takes.
    pub fn size(&self) -> usize {
        match self {
            Piece::Bytes(bytes) => bytes.len(),
            Piece::Tensor(tensor) => tensor.byte_len(),
        }
    }
}

/// A complete file beside its destination. Dropping it removes it.
pub struct Staged {
    draft: Draft,
    destination: PathBuf,
}

impl Staged {
    /// Writes the pieces, in order, to a temporary sibling of `path`.
    pub fn write(path: &Path, pieces: &[Piece]) -> Result<Self> {
        Self::with(path, |file| fill(file, pieces, &|_, _| ()))
    }

    /// The same for a zip archive of these files, which are stored as they are.
    pub fn write_zip(path: &Path, members: &[(&str, &[Piece])]) -> Result<Self> {
        Self::with(path, |file| {
            let mut archive = zip::ZipWriter::new(io::BufWriter::new(file));
            let mut scratch = Vec::new();
            let stored = zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored);
            for (name, pieces) in members {
                archive.start_file(*name, stored.large_file(true))?;
                let (jobs, _) = plan(pieces, |tensor| tensor.blocks().map(Tile::from).collect());
                for (_, job) in jobs {
                    job.run(&mut scratch, |_, bytes| archive.write_all(bytes))?;
                }
            }
            archive.finish()?.flush()
        })
    }

    fn with(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<Self> {
        let staged =
            Self::create(path).and_then(|staged| fill(&staged.draft.file).map(|()| staged));
        staged.map_err(failed_at(path))
    }

    fn create(path: &Path) -> io::Result<Self> {
        // Write through a symbolic link, not over it.
        let destination = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let existing = fs::metadata(&destination).ok();
        if existing
            .as_ref()
            .is_some_and(|metadata| !metadata.is_file())
        {
            return Err(io::Error::other("this is not a regular file"));
        }
        let draft = Draft::new_in(make_parent(&destination)?)?;
        if let Some(metadata) = existing {
            draft.file.set_permissions(metadata.permissions())?;
        }
        Ok(Self { draft, destination })
    }

    /// Puts the file in its place.
    pub fn commit(self) -> Result<()> {
        self.sync_if_replacing()
            .and_then(|()| self.draft.name(&self.destination))
            .map_err(failed_at(&self.destination))
    }

    /// A crash must not leave an unwritten file where a good one stood. A new file risks nothing.
    fn sync_if_replacing(&self) -> io::Result<()> {
        if self.destination.exists() {
            self.draft.file.sync_data()?;
        }
        Ok(())
    }
}

fn failed_at(path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let place = path.display().to_string();
    |source| Error::Io { place, source }
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let folder = path
        .parent()
        .filter(|folder| folder != &Path::new(""))
        .unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map(|()| folder)
}

enum Job<'a> {
    Gathered(Vec<&'a Piece>),
    Tile(&'a Tensor, Tile),
}

impl Job<'_> {
    /// Gives `write` stretches of bytes, each with its offset from the job's first piece.
    fn run(
        self,
        scratch: &mut Vec<u8>,
        mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut write = |at: usize, bytes: &[u8]| {
            Call::stop_if_cancelled();
            write(at as u64, bytes)?;
            Call::count_written(bytes.len() as u64);
            Ok(())
        };
        match self {
            Job::Tile(tensor, tile) => tensor.lend_tile(tile, scratch, |start, bytes| {
                write(start * tensor.dtype().width(), bytes)
            }),
            Job::Gathered(pieces) => write(0, &Piece::join(pieces)),
        }
    }
}

/// The jobs, each with the offset of its first piece, and the length of the whole.
fn plan(pieces: &[Piece], cut: fn(&Tensor) -> Vec<Tile>) -> (Vec<(u64, Job<'_>)>, u64) {
    let mut jobs = Vec::new();
    let mut offset = 0;
    for piece in pieces {
        match (piece, jobs.last_mut()) {
            (Piece::Tensor(tensor), _) if piece.size() >= MIN_WRITE => {
                jobs.extend(
                    cut(tensor)
                        .into_iter()
                        .map(|tile| (offset, Job::Tile(tensor, tile))),
                );
            }
            (_, Some((start, Job::Gathered(gathered)))) if offset - *start < 1 << 20 => {
                gathered.push(piece)
            }
            _ => jobs.push((offset, Job::Gathered(vec![piece]))),
        }
        offset += piece.size() as u64;
    }
    Call::count_planned(offset);
    (jobs, offset)
}

/// Is shown each stretch of a file as it is written, with its offset.
type Watcher<'a> = &'a (dyn Fn(u64, &[u8]) + Sync);

fn fill(file: &File, pieces: &[Piece], watch: Watcher) -> io::Result<()> {
    let (jobs, length) = plan(pieces, Tensor::tiles);
    reserve(file, length)?;
    let workers = MAX_THREADS.min(jobs.len());
    threads::try_for_each(workers, jobs.into_iter(), |scratch, (offset, job)| {
        job.run(scratch, |at, bytes| {
            write_at(file, bytes, offset + at)?;
            watch(offset + at, bytes);
            Ok(())
        })
    })
}

impl Piece {
    /// The bytes of these pieces, in memory.
    pub fn join<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Vec<u8> {
        let mut joined = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Bytes(bytes) => joined.extend_from_slice(bytes),
                Piece::Tensor(tensor) => joined.append(&mut tensor.to_bytes()),
            }
        }
        joined
    }
}

/// Claims the space at once: a full disk shows early, and no write waits to extend the file.
fn reserve(file: &File, length: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if let Err(error @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) =
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length)
    {
        return Err(error.into());
    }
    file.set_len(length)
}

#[cfg(unix)]
fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
fn write_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match std::os::windows::fs::FileExt::seek_write(file, bytes, offset)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => (bytes, offset) = (&bytes[written..], offset + written as u64),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use unmoor_graph::DType;

    use super::*;

    #[test]
    fn pieces_land_in_order_and_only_on_commit() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        let large = Tensor::from_ints(DType::I32, 0..600_000)
            .reshape(&[600, 1000])
            .permute(&[1, 0]);
        let pieces = [
            Piece::Bytes(vec![1, 2, 3]),
            Piece::Tensor(large),
            Piece::Bytes(vec![4]),
        ];

        drop(Staged::write(&path, &pieces).unwrap());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);

        Staged::write(&path, &pieces).unwrap().commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), Piece::join(&pieces));
    }
}
