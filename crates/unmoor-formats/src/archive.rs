//! Zip, tar, and the compressors that joblib offers. Nothing is extracted by name, so a member's path can do no harm.

use std::fmt::Display;
use std::io::{self, Cursor, Read};

use lzma_rust2::{LzmaReader, XzReader};
use tempfile::{SpooledData, SpooledTempFile};
use unmoor_graph::Blob;

use crate::tree::{Members, is_clutter};
use crate::{Error, Location, Result, pickle};

/// An archive may unpack to this many times its size, or to `FREE_BYTES` if that is more.
const MAX_RATIO: u64 = 200;
const FREE_BYTES: u64 = 512 << 20;
/// Larger members are inflated into an unnamed temporary file, and mapped.
const MAX_IN_MEMORY: usize = 1 << 20;
/// The most that an xz or LZMA dictionary may take, in KiB. The strongest preset takes 64 MiB.
const MAX_DICTIONARY: u32 = 256 << 10;

/// Opens the archive that `blob` holds as a folder, or a compressed file as a folder with that one file.
/// `None` if it is neither.
pub fn unpack(place: &Location, blob: &Blob) -> Result<Option<Location>> {
    let mut unpacker = Unpacker::of(blob);
    let unpacked = match decompressor(blob) {
        Some(reader) => reader.and_then(|reader| unpacker.compressed(&place.name(), reader)),
        None if is_zip(blob) => unpacker.zip(blob),
        None if is_tar(blob) => unpacker.tar(blob),
        None => return Ok(None),
    };
    unpacked.map_err(|error| failure(place, error))?;
    let visible = |(name, blob): (String, Blob)| {
        let parts = || name.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | ".."));
        (!parts().any(is_clutter)).then(|| (parts().collect(), blob))
    };
    let files = unpacker.files.into_iter().filter_map(visible).collect();
    Ok(Some(Location::root_of(Members { archive: place.clone(), files })))
}

/// The files of a zip, in its own order and under their own names.
pub(crate) fn zip_members(place: impl Display, blob: &Blob) -> Result<Vec<(String, Blob)>> {
    let mut unpacker = Unpacker::of(blob);
    unpacker.zip(blob).map_err(|error| failure(place, error))?;
    Ok(unpacker.files)
}

/// The names in a zip or tar, without reading the files. `None` if it is damaged.
pub(crate) fn member_names(blob: &Blob) -> Option<Vec<String>> {
    if is_zip(blob) {
        return Some(
            zip::ZipArchive::new(Cursor::new(&blob[..])).ok()?.file_names().map(Into::into).collect(),
        );
    }
    let mut unpacker = Unpacker::of(blob);
    unpacker.tar(blob).ok()?;
    Some(unpacker.files.into_iter().map(|(name, _)| name).collect())
}

fn failure(place: impl Display, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => Error::TooLarge { place: place.to_string(), cause: error.to_string() },
        io::ErrorKind::StorageFull | io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => {
            Error::Io { place: std::env::temp_dir().display().to_string(), source: error }
        }
        _ => Error::damaged(place, format!("the archive cannot be unpacked: {error}")),
    }
}

pub(crate) fn is_zip(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

pub(crate) fn is_tar(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}

/// A reader of what a compressed stream holds, if `blob` is one.
fn decompressor(blob: &Blob) -> Option<io::Result<Box<dyn Read + '_>>> {
    let packed = Releasing::new(blob);
    Some(Ok(match &blob[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        [0x78, ..] if is_zlib_pickle(blob) => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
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
    flate2::Decompress::new(true).decompress(bytes, &mut head, flate2::FlushDecompress::None).ok();
    pickle::has_header(&head)
}

struct Unpacker {
    files: Vec<(String, Blob)>,
    budget: u64,
}

impl Unpacker {
    fn of(blob: &Blob) -> Self {
        Self { files: Vec::new(), budget: FREE_BYTES.max(blob.len() as u64 * MAX_RATIO) }
    }

    fn add(&mut self, name: &str, blob: Blob) {
        self.files.push((name.to_owned(), blob));
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        let limit = || format!("the archive unpacks to over {MAX_RATIO} times its size");
        let left = self.budget.checked_sub(bytes);
        self.budget = left.ok_or_else(|| io::Error::new(io::ErrorKind::FileTooLarge, limit()))?;
        Ok(())
    }

    fn inflate(&mut self, reader: impl Read) -> io::Result<Blob> {
        let mut spool = SpooledTempFile::new(MAX_IN_MEMORY);
        let mut reader = io::BufReader::with_capacity(1 << 18, reader.take(self.budget + 1));
        self.spend(io::copy(&mut reader, &mut spool)?)?;
        match spool.into_inner() {
            SpooledData::InMemory(cursor) => Ok(cursor.into_inner().into()),
            SpooledData::OnDisk(file) => Blob::map(&file),
        }
    }

    fn compressed(&mut self, name: &str, reader: impl Read) -> io::Result<()> {
        let inner = self.inflate(reader)?;
        if is_tar(&inner) {
            return self.tar(&inner);
        }
        let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem).trim_start_matches('.');
        self.add(if stem.is_empty() { "model" } else { stem }, inner);
        Ok(())
    }

    fn tar(&mut self, blob: &Blob) -> io::Result<()> {
        for entry in tar::Archive::new(Cursor::new(&blob[..])).entries_with_seek()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let member = blob.part(entry.raw_file_position(), entry.size());
                self.add(&name, member.ok_or_else(|| io::Error::other(format!("{name} is cut short")))?);
            }
        }
        Ok(())
    }

    fn zip(&mut self, blob: &Blob) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(&blob[..]))?;
        for index in 0..archive.len() {
            let file = archive.by_index_raw(index)?;
            if file.is_dir() {
                continue;
            }
            let (name, checksum, method) = (file.name().to_owned(), file.crc32(), file.compression());
            let packed =
                blob.part(file.data_start(), file.compressed_size()).ok_or(io::ErrorKind::UnexpectedEof)?;
            let member = match method {
                _ if file.encrypted() => return Err(io::Error::other(format!("{name} is encrypted"))),
                zip::CompressionMethod::Stored => self.spend(packed.len() as u64).map(|()| packed)?,
                zip::CompressionMethod::Deflated => {
                    self.inflate(flate2::bufread::DeflateDecoder::new(Releasing::new(&packed)))?
                }
                _ => {
                    return Err(io::Error::other(format!("{name} is compressed with {method}, not Deflate")));
                }
            };
            if crc32(&member) != checksum {
                return Err(io::Error::other(format!("{name} fails its CRC-32")));
            }
            self.add(&name, member);
        }
        Ok(())
    }
}

fn crc32(blob: &Blob) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for (index, window) in blob.chunks(Releasing::WINDOW).enumerate() {
        hasher.update(window);
        blob.release(index * Releasing::WINDOW..index * Releasing::WINDOW + window.len());
    }
    hasher.finalize()
}

/// Reads a blob once, giving back the pages behind it.
struct Releasing<'a> {
    blob: &'a Blob,
    released: usize,
    position: usize,
}

impl<'a> Releasing<'a> {
    const WINDOW: usize = 1 << 21;

    fn new(blob: &'a Blob) -> Self {
        Self { blob, released: 0, position: 0 }
    }
}

impl io::BufRead for Releasing<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(&self.blob[self.position..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
        if self.position - self.released >= Self::WINDOW {
            self.blob.release(self.released..self.position);
            self.released = self.position;
        }
    }
}

impl Read for Releasing<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = (&self.blob[self.position..]).read(out)?;
        io::BufRead::consume(self, count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zip::CompressionMethod::{Deflated, Stored};

    use super::*;

    fn zipped(method: zip::CompressionMethod, names: &[&str]) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for name in names {
            writer
                .start_file(*name, zip::write::SimpleFileOptions::default().compression_method(method))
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
            let root = open(zipped(method, &["top\\a", "top/._a", "__MACOSX/top/a"])).unwrap().unwrap();
            let names =
                |folder: &Location| folder.list().unwrap().into_iter().map(|e| e.name).collect::<Vec<_>>();
            assert_eq!(names(&root), ["top"]);
            assert_eq!(names(&root.child("top").unwrap()), ["a"]);
            assert_eq!(&*root.child("top/a").unwrap().read().unwrap(), b"weights");
        }
    }

    #[test]
    fn a_changed_member_fails_its_checksum() {
        let mut bytes = zipped(Stored, &["a"]);
        let start = bytes.windows(7).position(|window| window == b"weights").unwrap();
        bytes[start] ^= 1;
        assert!(open(bytes).err().unwrap().to_string().contains("a fails its CRC-32"));
    }

    #[test]
    fn inflating_stops_at_the_budget() {
        let mut unpacker = Unpacker { files: Vec::new(), budget: 1000 };
        assert_eq!(unpacker.inflate(io::repeat(0)).err().unwrap().kind(), io::ErrorKind::FileTooLarge);
    }
}
