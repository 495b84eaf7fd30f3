//! Writes a folder whole or not at all.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use unmoor_graph::join_crc32c;

use super::draft::{Draft, PREFIX};
use super::{MIN_WRITE, Piece, Watcher, failed_at, fill, make_parent};
use crate::Result;

/// A folder in the making. Dropping it removes it.
pub struct StagedFolder {
    /// The folder in which it is made.
    home: PathBuf,
    files: Vec<(PathBuf, Draft)>,
    destination: PathBuf,
}

impl StagedFolder {
    /// Starts a temporary sibling of `path`. An empty folder there is filled from inside instead,
    /// since it may be a mount point or someone's working directory.
    pub fn new(path: &Path) -> Result<Self> {
        let destination = fs::canonicalize(path).unwrap_or_else(|_| path.components().collect());
        let is_empty = fs::read_dir(&destination).is_ok_and(|mut entries| entries.next().is_none());
        let home = if is_empty {
            Ok(&*destination)
        } else {
            make_parent(&destination)
        };
        Ok(Self {
            home: home.map_err(failed_at(path))?.to_owned(),
            files: Vec::new(),
            destination,
        })
    }

    /// Writes a file, by its path in the folder.
    pub fn write(&mut self, name: &str, pieces: &[Piece]) -> Result<()> {
        self.write_watched(name, pieces, &|_, _| ())
    }

    /// The same, giving the CRC-32C of each piece. Large tensors are not computed a second time for
    /// it.
    pub(crate) fn write_with_checksums(
        &mut self,
        name: &str,
        pieces: &[Piece],
    ) -> Result<Vec<u32>> {
        let blocks = Mutex::new(BTreeMap::new());
        self.write_watched(name, pieces, &|offset, bytes| {
            let summary = (crc32c::crc32c(bytes), bytes.len());
            blocks
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(offset, summary);
        })?;
        let blocks = blocks.into_inner().unwrap_or_else(PoisonError::into_inner);
        let mut end = 0;
        let checksum = |piece: &Piece| {
            let start = end;
            end += piece.size() as u64;
            match piece {
                Piece::Tensor(_) if piece.size() >= MIN_WRITE => {
                    join_crc32c(blocks.range(start..end).map(|(_, &block)| block))
                }
                _ => crc32c::crc32c(&Piece::join([piece])),
            }
        };
        Ok(pieces.iter().map(checksum).collect())
    }

    fn write_watched(&mut self, name: &str, pieces: &[Piece], watch: Watcher) -> Result<()> {
        let draft = Draft::new_in(&self.home)
            .and_then(|draft| fill(&draft.file, pieces, watch).map(|()| draft));
        self.files
            .push((name.into(), draft.map_err(failed_at(&self.destination))?));
        Ok(())
    }

    /// Puts the folder in its place. A folder that is there already is removed, with all that it
    /// holds.
    pub fn commit(self) -> Result<()> {
        let failed = failed_at(&self.destination);
        self.swap().map_err(failed)
    }

    fn swap(self) -> io::Result<()> {
        let fills = self.home == self.destination;
        let replaces = !fills && self.destination.is_dir();
        // This is the slow step. Until it is over, a kill must find nothing to leave behind.
        if replaces {
            for (_, draft) in &self.files {
                draft.file.sync_data()?;
            }
        }
        // It holds the new folder, and for a moment the one that it replaces.
        let stage = tempfile::Builder::new()
            .prefix(PREFIX)
            .tempdir_in(&self.home)?;
        let [new, old] = ["new", "old"].map(|name| stage.path().join(name));
        let mut entries = Vec::new();
        for (name, draft) in self.files {
            make_parent(&new.join(&name))?;
            draft.name(&new.join(&name))?;
            entries.extend(name.iter().next().map(PathBuf::from));
        }
        if fills {
            entries.dedup();
            return move_all(&entries, &new, &self.destination);
        } else if !replaces {
            return fs::rename(new, &self.destination);
        }
        fs::set_permissions(&new, fs::metadata(&self.destination)?.permissions())?;
        fs::rename(&self.destination, &old)?;
        fs::rename(new, &self.destination).inspect_err(|_| {
            if fs::rename(&old, &self.destination).is_err() {
                // The stage now holds the only copy of the old folder.
                _ = stage.keep();
            }
        })
    }
}

/// Moves all entries or none. They go in the order of writing, so the last one shows that all are
/// there.
fn move_all(names: &[PathBuf], from: &Path, to: &Path) -> io::Result<()> {
    names.iter().enumerate().try_for_each(|(moved, name)| {
        fs::rename(from.join(name), to.join(name)).inspect_err(|_| {
            names[..moved]
                .iter()
                .for_each(|name| _ = fs::rename(to.join(name), from.join(name)));
        })
    })
}
