//! Zip, tar, and the compressors that joblib offers. Nothing is extracted by name, so a member's
//! path can do no harm.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Cursor, Read, Write};

use lzma_rust2::{LzmaReader, XzReader};
use unmoor_graph::{Blob, threads};

use crate::budget::Budget;
use crate::magic::{has_pickle_header, is_tar, is_zip};
use crate::spool::Spool;
use crate::tree::{Members, is_clutter};
use crate::{Error, Location, MAX_THREADS, Result};

/// Larger members are inflated into an unnamed temporary file, and mapped.
const MAX_IN_MEMORY: usize = 1 << 20;
/// No file system has longer paths.
const MAX_NAME: usize = 4096;
/// The most that an xz or LZMA dictionary may take, in KiB. The strongest preset takes 64 MiB.
const MAX_DICTIONARY: u32 = 256 << 10;

/// Opens the archive that `blob` holds as a folder, or a compressed file as a folder with that one
/// file. `None` if it is neither.
pub fn unpack(place: &Location, blob: &Blob) -> Result<Option<Location>> {
    let mut unpacker = Unpacker::new(place.budget(blob));
    let consumed = Cell::new(0);
    let unpacked = match decompressor(blob, &consumed) {
        Some(reader) => {
            reader.and_then(|reader| unpacker.compressed(&place.name(), reader, &consumed))
        }
        None if is_zip(blob) => unpacker.zip(blob),
        None if is_tar(blob) => unpacker.tar(blob),
        None => return Ok(None),
    };
    unpacked.map_err(|error| failure(place, error))?;
    let visible = |(name, blob): (String, Blob)| {
        let parts = || {
            name.split(['/', '\\'])
                .filter(|part| !matches!(*part, "" | "." | ".."))
        };
        (name.len() <= MAX_NAME && !parts().any(is_clutter)).then(|| (parts().collect(), blob))
    };
    let files = unpacker.files.into_iter().filter_map(visible).collect();
    Ok(Some(Location::root_of(Members {
        archive: place.clone(),
        files,
        budget: unpacker.budget,
    })))
}

/// The files of a zip, in its own order and under their own names.
pub(crate) fn zip_members(place: &Location, blob: &Blob) -> Result<Vec<(String, Blob)>> {
    let mut unpacker = Unpacker::new(place.budget(blob));
    unpacker.zip(blob).map_err(|error| failure(place, error))?;
    Ok(unpacker.files)
}

/// The names in a zip or tar, without reading the files. `None` if it is damaged.
pub(crate) fn member_names(blob: &Blob) -> Option<Vec<String>> {
    if is_zip(blob) {
        let archive = zip::ZipArchive::new(Cursor::new(&blob[..])).ok()?;
        return Some(archive.file_names().map(Into::into).collect());
    }
    let mut unpacker = Unpacker::new(Budget::of(blob.len()));
    unpacker.tar(blob).ok()?;
    Some(unpacker.files.into_iter().map(|(name, _)| name).collect())
}

fn failure(place: impl Display, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => Error::TooLarge {
            place: place.to_string(),
            cause: error.to_string(),
            advice: "If you trust the file, unpack it yourself and pass what it holds.",
        },
        io::ErrorKind::StorageFull | io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => {
            Error::Io {
                place: std::env::temp_dir().display().to_string(),
                source: error,
            }
        }
        _ => Error::damaged(place, format!("the archive cannot be unpacked: {error}")),
    }
}

/// A reader of what a compressed stream holds, if `blob` is one.
fn decompressor<'a>(
    blob: &'a Blob,
    consumed: &'a Cell<usize>,
) -> Option<io::Result<Box<dyn Read + 'a>>> {
    let packed = Releasing::new(blob, consumed);
    Some(Ok(match &blob[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        [0x78, ..] if is_zlib_pickle(blob) => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(packed))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            Box::new(XzReader::new_mem_limit(packed, true, MAX_DICTIONARY))
        }
        [0x5d, 0, 0, _, _, 0xff, 0xff, 0xff, 0xff, ..] => {
            match LzmaReader::new_mem_limit(packed, MAX_DICTIONARY, None) {
                Ok(reader) => Box::new(reader),
                Err(error) => return Some(Err(error)),
            }
        }
        [4, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        _ => return None,
    }))
}

/// zlib's header is short enough to occur by chance, so what follows must be what joblib writes.
fn is_zlib_pickle(bytes: &[u8]) -> bool {
    let mut head = [0; 2];
    // The decoder reads ahead, and may fill the head before it fails on later damage.
    flate2::Decompress::new(true)
        .decompress(bytes, &mut head, flate2::FlushDecompress::None)
        .ok();
    has_pickle_header(&head)
}

struct Unpacker {
    files: Vec<(String, Blob)>,
    budget: Budget,
    spool: Spool,
}

impl Unpacker {
    fn new(budget: Budget) -> Self {
        Self {
            files: Vec::new(),
            budget,
            spool: Spool::default(),
        }
    }

    fn add(&mut self, name: &str, blob: Blob) {
        self.files.push((name.to_owned(), blob));
    }

    /// `check` is told the size of each step, and the size so far.
    fn inflate(
        &mut self,
        mut reader: impl Read,
        check: impl Fn(u64, u64) -> io::Result<()>,
    ) -> io::Result<Blob> {
        let mut member = self.spool.start(MAX_IN_MEMORY);
        let mut step = Vec::new();
        let mut total = 0;
        while reader.by_ref().take(1 << 18).read_to_end(&mut step)? > 0 {
            total += step.len() as u64;
            check(step.len() as u64, total)?;
            member.write_all(&step)?;
            step.clear();
        }
        self.spool.finish(member)
    }

    fn compressed(
        &mut self,
        name: &str,
        reader: impl Read,
        consumed: &Cell<usize>,
    ) -> io::Result<()> {
        let budget = self.budget.clone();
        let inner = self.inflate(reader, |step, total| {
            budget.spend(step)?;
            Budget::check_pace(consumed.get(), total)
        })?;
        if is_tar(&inner) {
            return self.tar(&inner);
        }
        let stem = name
            .rsplit_once('.')
            .map_or(name, |(stem, _)| stem)
            .trim_start_matches('.');
        self.add(if stem.is_empty() { "model" } else { stem }, inner);
        Ok(())
    }

    fn tar(&mut self, blob: &Blob) -> io::Result<()> {
        for entry in tar::Archive::new(Cursor::new(&blob[..])).entries_with_seek()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let member = blob.part(entry.raw_file_position(), entry.size());
                self.add(
                    &name,
                    member.ok_or_else(|| io::Error::other(format!("{name} is cut short")))?,
                );
            }
        }
        Ok(())
    }

    fn zip(&mut self, blob: &Blob) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(&blob[..]))?;
        // What the members state is paid before any is unpacked, and they are held to it.
        let mut stated = 0u64;
        for index in 0..archive.len() {
            let file = archive.by_index_raw(index)?;
            stated = stated.saturating_add(file.size().max(file.compressed_size()));
        }
        self.budget.spend(stated)?;
        for index in 0..archive.len() {
            let file = archive.by_index_raw(index)?;
            if file.is_dir() {
                continue;
            }
            let name = file.name().to_owned();
            let checksum = file.crc32();
            let method = file.compression();
            let packed = blob
                .part(file.data_start(), file.compressed_size())
                .ok_or(io::ErrorKind::UnexpectedEof)?;
            let member = match method {
                _ if file.encrypted() => {
                    return Err(io::Error::other(format!("{name} is encrypted")));
                }
                zip::CompressionMethod::Stored => packed,
                zip::CompressionMethod::Deflated => {
                    let consumed = Cell::new(0);
                    let reader =
                        flate2::bufread::DeflateDecoder::new(Releasing::new(&packed, &consumed));
                    self.inflate(reader, |_, total| {
                        if total > file.size() {
                            let cause = format!("{name} is longer than the archive says");
                            return Err(io::Error::other(cause));
                        }
                        Ok(())
                    })?
                }
                _ => {
                    return Err(io::Error::other(format!(
                        "{name} is compressed with {method}, not Deflate"
                    )));
                }
            };
            if crc32(&member) != checksum {
                return Err(io::Error::other(format!(
                    "{name} fails its CRC-32 checksum"
                )));
            }
            self.add(&name, member);
        }
        Ok(())
    }
}

/// Nothing else can start before a member is checked, so a large one is checked on all cores.
fn crc32(blob: &Blob) -> u32 {
    let checksum = |part: Blob| {
        let mut hasher = crc32fast::Hasher::new();
        for (index, window) in part.chunks(Releasing::WINDOW).enumerate() {
            hasher.update(window);
            part.release(index * Releasing::WINDOW..index * Releasing::WINDOW + window.len());
        }
        hasher
    };
    if blob.len() <= 2 * Releasing::WINDOW {
        return checksum(blob.clone()).finalize();
    }
    let workers = threads::cores().min(MAX_THREADS);
    let parts = blob.chunks(blob.len().div_ceil(workers));
    let mut hashers = vec![crc32fast::Hasher::new(); parts.len()];
    threads::for_each(workers, parts.zip(&mut hashers), |(part, hasher)| {
        *hasher = checksum(blob.adopt(blob.bytes().slice_ref(part)));
    });
    let mut whole = crc32fast::Hasher::new();
    hashers.iter().for_each(|hasher| whole.combine(hasher));
    whole.finalize()
}

/// Reads a blob once, giving back the pages behind it.
struct Releasing<'a> {
    blob: &'a Blob,
    released: usize,
    position: &'a Cell<usize>,
}

impl<'a> Releasing<'a> {
    const WINDOW: usize = 1 << 21;

    fn new(blob: &'a Blob, position: &'a Cell<usize>) -> Self {
        Self {
            blob,
            released: 0,
            position,
        }
    }
}

impl io::BufRead for Releasing<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(&self.blob[self.position.get()..])
    }

    fn consume(&mut self, amount: usize) {
        let position = self.position.get() + amount;
        self.position.set(position);
        if position - self.released >= Self::WINDOW {
            self.blob.release(self.released..position);
            self.released = position;
        }
    }
}

impl Read for Releasing<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = (&self.blob[self.position.get()..]).read(out)?;
        io::BufRead::consume(self, count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use zip::CompressionMethod::{Deflated, Stored};

    use super::*;

    fn zipped(method: zip::CompressionMethod, names: &[&str]) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for name in names {
            writer
                .start_file(
                    *name,
                    zip::write::SimpleFileOptions::default().compression_method(method),
                )
                .unwrap();
            writer.write_all(b"weights").unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    fn open(bytes: Vec<u8>) -> Result<Option<Location>> {
        unpack(&Location::on_disk("m.zip"), &bytes.into())
    }

    #[test]
    fn members_are_found_under_either_slash_and_clutter_is_hidden() {
        for method in [Stored, Deflated] {
            let root = open(zipped(method, &["top\\a", "top/._a", "__MACOSX/top/a"]))
                .unwrap()
                .unwrap();
            let names = |folder: &Location| {
                folder
                    .list()
                    .unwrap()
                    .into_iter()
                    .map(|e| e.name)
                    .collect::<Vec<_>>()
            };
            assert_eq!(names(&root), ["top"]);
            assert_eq!(names(&root.child("top").unwrap()), ["a"]);
            assert_eq!(&*root.child("top/a").unwrap().read().unwrap(), b"weights");
        }
    }

    #[test]
    fn a_large_member_has_one_checksum_on_any_number_of_cores() {
        let bytes: Vec<u8> = (0..3 * Releasing::WINDOW + 7)
            .map(|at| (at % 251) as u8)
            .collect();
        assert_eq!(crc32(&bytes.clone().into()), crc32fast::hash(&bytes));
    }

    #[test]
    fn a_changed_member_fails_its_checksum() {
        let mut bytes = zipped(Stored, &["a"]);
        let start = bytes
            .windows(7)
            .position(|window| window == b"weights")
            .unwrap();
        bytes[start] ^= 1;
        assert!(
            open(bytes)
                .err()
                .unwrap()
                .to_string()
                .contains("a fails its CRC-32")
        );
    }
}
