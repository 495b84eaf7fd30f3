//! Several files in one input. Each starts with `SEPARATOR`, its name and a newline, so that a
//! mutation may change a file's length.

use unmoor_formats::{Location, unpack};

const SEPARATOR: &[u8] = b"\n--FILE ";

/// A name and its bytes.
pub type File = (String, Vec<u8>);

/// The files of a bundle. Names that could lead out of a folder are left out.
pub fn split(input: &[u8]) -> Vec<File> {
    let starts: Vec<_> = memchr::memmem::find_iter(input, SEPARATOR)
        .chain([input.len()])
        .collect();
    let is_plain = |part: &str| {
        !part.trim_matches('.').is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let file = |bounds: &[usize]| {
        let part = &input[bounds[0] + SEPARATOR.len()..bounds[1]];
        let end = memchr::memchr(b'\n', part)?;
        let name = str::from_utf8(&part[..end])
            .ok()
            .filter(|name| name.len() < 100)?;
        name.split('/')
            .all(is_plain)
            .then(|| (name.to_owned(), part[end + 1..].to_vec()))
    };
    starts.windows(2).filter_map(file).collect()
}

/// The bundle of these files.
pub fn join(files: &[File]) -> Vec<u8> {
    files
        .iter()
        .flat_map(|(name, bytes)| [SEPARATOR, name.as_bytes(), b"\n", bytes].concat())
        .collect()
}

/// A tar archive of these files.
pub fn tar(files: &[File]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive
            .append_data(&mut header, name, &bytes[..])
            .expect("the name is plain");
    }
    archive.into_inner().expect("a vector takes any bytes")
}

/// A folder in memory with these files.
pub fn folder(files: &[File]) -> Option<Location> {
    unpack(&Location::on_disk("bundle"), &tar(files).into()).ok()?
}
