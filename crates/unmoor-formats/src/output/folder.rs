//! Writes a folder whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::TempDir;

use super::{MIN_WRITE, Piece, Watcher, failed_at, fill, make_parent};
use crate::Result;

/// A folder in the making. Dropping it removes it.
pub struct StagedFolder {
    /// Holds the new folder, and for a moment the one that it replaces.
    stage: TempDir,
    files: Vec<PathBuf>,
    destination: PathBuf,
}

impl StagedFolder {
    /// Starts a temporary sibling of `path`. An empty folder there is filled from inside instead, since it may
    /// be a mount point or someone's working directory.
    pub fn new(path: &Path) -> Result<Self> {
        let destination = fs::canonicalize(path).unwrap_or_else(|_| path.components().collect());
        let in_folder = |folder| tempfile::Builder::new().prefix(".unmoor-").tempdir_in(folder);
        let is_empty = fs::read_dir(&destination).is_ok_and(|mut entries| entries.next().is_none());
        let home = if is_empty { Ok(&*destination) } else { make_parent(&destination) };
        let stage = home.and_then(in_folder).map_err(failed_at(path))?;
        Ok(Self { stage, files: Vec::new(), destination })
    }

    /// Writes a file, by its path in the folder.
    pub fn write(&mut self, name: &str, pieces: &[Piece]) -> Result<()> {
        self.write_watched(name, pieces, &|_, _| ())
    }

    /// The same, giving the CRC-32C of each piece. Large tensors are not computed a second time for it.
    pub(crate) fn write_with_checksums(&mut self, name: &str, pieces: &[Piece]) -> Result<Vec<u32>> {
        let blocks = Mutex::new(BTreeMap::new());
        self.write_watched(name, pieces, &|offset, bytes| {
            let summary = (crc32c::crc32c(bytes), bytes.len());
            blocks.lock().unwrap_or_else(PoisonError::into_inner).insert(offset, summary);
        })?;
        let (blocks, mut end) = (blocks.into_inner().unwrap_or_else(PoisonError::into_inner), 0);
        let checksum = |piece: &Piece| {
            let start = end;
            end += piece.size() as u64;
            match piece {
                Piece::Tensor(_) if piece.size() >= MIN_WRITE => (blocks.range(start..end))
                    .fold(0, |so_far, (_, &(next, length))| crc32c::crc32c_combine(so_far, next, length)),
                _ => crc32c::crc32c(&Piece::join([piece])),
            }
        };
        Ok(pieces.iter().map(checksum).collect())
    }

    fn write_watched(&mut self, name: &str, pieces: &[Piece], watch: Watcher) -> Result<()> {
        let path = self.stage.path().join("new").join(name);
        let written = make_parent(&path).and_then(|_| fill(&File::create_new(&path)?, pieces, watch));
        self.files.push(path);
        written.map_err(failed_at(&self.destination))
    }

    /// Puts the folder in its place. A folder that is there already is removed, with all that it holds.
    pub fn commit(self) -> Result<()> {
        let failed = failed_at(&self.destination);
        self.swap().map_err(failed)
    }

    /// Moves the entries in the order in which they were written, so the last one shows that all are there.
    fn move_out(&self, new: &Path) -> io::Result<()> {
        let mut names: Vec<_> =
            self.files.iter().filter_map(|file| file.strip_prefix(new).ok()?.iter().next()).collect();
        names.dedup();
        names.iter().enumerate().try_for_each(|(moved, name)| {
            fs::rename(new.join(name), self.destination.join(name)).inspect_err(|_| {
                names[..moved]
                    .iter()
                    .for_each(|name| _ = fs::rename(self.destination.join(name), new.join(name)));
            })
        })
    }

    fn swap(self) -> io::Result<()> {
        let [new, old] = ["new", "old"].map(|name| self.stage.path().join(name));
        if self.stage.path().starts_with(&self.destination) {
            return self.move_out(&new);
        }
        if !self.destination.is_dir() {
            return fs::rename(new, &self.destination);
        }
        self.files.iter().try_for_each(|file| File::options().write(true).open(file)?.sync_data())?;
        fs::set_permissions(&new, fs::metadata(&self.destination)?.permissions())?;
        fs::rename(&self.destination, &old)?;
        fs::rename(new, &self.destination).inspect_err(|_| {
            if fs::rename(&old, &self.destination).is_err() {
                // The stage now holds the only copy of the old folder.
                _ = self.stage.keep();
            }
        })
    }
}
