//! How files of each format begin.

pub const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Whether the bytes start as a pickle of protocols 2 to 5 does.
pub fn has_pickle_header(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

pub fn is_zip(bytes: &[u8]) -> bool {
    // MediaPipe's bundles begin with two zeros, which align their members.
    let bytes = bytes.strip_prefix(&[0, 0]).unwrap_or(bytes);
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

pub fn is_tar(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}
