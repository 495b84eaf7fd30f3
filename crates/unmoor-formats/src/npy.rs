//! NumPy's `.npy` and `.npz` files.

use std::fmt::Display;
use std::io::{self, Cursor, Write};

use unmoor_graph::{Blob, DType, Tensor};

use crate::numpy_layout::{Element, KINDS, Layout, MAX_RANK};
use crate::pickle::Pickle;
use crate::{Error, Location, Result, archive};

const MAGIC: &[u8] = b"\x93NUMPY";

/// Whether the bytes are an `.npy` file.
pub fn is_npy(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Reads an `.npy` file of numbers, bools or strings, in either order and byte order. Text becomes
/// UTF-8.
pub fn read(place: impl Display, blob: &Blob) -> Result<Tensor> {
    let damaged = |cause: &str| Error::damaged(&place, cause);
    let (header, body) =
        split(blob).ok_or_else(|| damaged("this is not a .npy file, or it is cut short"))?;
    let layout =
        layout(header).ok_or_else(|| damaged("the .npy header does not describe a plain array"))?;
    match (layout.element.kind, layout.element.dtype()) {
        ('O', _) => Pickle::parse(&place, &body)?
            .and_then(|pickle| pickle.root().tensor())
            .ok_or_else(|| damaged("the array holds Python objects other than strings")),
        (_, None) => Err(damaged(
            "the array's elements are not real numbers, bools or strings",
        )),
        _ => layout
            .tensor(body)
            .ok_or_else(|| damaged("the array's elements do not fit its shape")),
    }
}

/// Reads the named arrays of an `.npz` file, in the order in which they were written.
pub fn read_archive(place: impl Display, blob: &Blob) -> Result<Vec<(String, Tensor)>> {
    read_member_archive(&Location::on_disk(place.to_string()), blob)
}

/// The same for a file that may itself lie in an archive, whose limit then holds for both.
pub fn read_member_archive(place: &Location, blob: &Blob) -> Result<Vec<(String, Tensor)>> {
    let array = |(name, blob): (String, Blob)| {
        let tensor = read(format_args!("{place}/{name}"), &blob)?;
        Ok((
            name.strip_suffix(".npy").unwrap_or(&name).to_owned(),
            tensor,
        ))
    };
    archive::zip_members(place, blob)?
        .into_iter()
        .map(array)
        .collect()
}

/// The bytes of an `.npy` file. NumPy has no bfloat16, so that becomes float32. Strings are written
/// as text if all are UTF-8, and otherwise as bytes.
pub fn write(tensor: &Tensor) -> Vec<u8> {
    let dtype = tensor.dtype();
    let (element, body) = match KINDS.iter().find(|(_, types)| types.contains(&dtype)) {
        Some((kind, _)) => (format!("<{kind}{}", dtype.width()), tensor.to_bytes()),
        None if dtype == DType::Str => padded_strings(tensor),
        None => return write(&tensor.cast(DType::F32)),
    };
    let shape: String = tensor
        .shape()
        .iter()
        .map(|size| format!("{size},"))
        .collect();
    let header = format!("{{'descr': '{element}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    let header = format!("{header:width$}\n", width = length - 1);
    [
        MAGIC,
        &[1, 0],
        &(length as u16).to_le_bytes(),
        header.as_bytes(),
        &body,
    ]
    .concat()
}

/// The bytes of an `.npz` file. The names must be distinct.
pub fn write_archive(arrays: &[(String, Tensor)]) -> io::Result<Vec<u8>> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, tensor) in arrays {
        writer.start_file(format!("{name}.npy"), stored.large_file(true))?;
        writer.write_all(&write(tensor))?;
    }
    Ok(writer.finish()?.into_inner())
}

fn utf32(string: &[u8]) -> Option<Vec<u8>> {
    let characters = str::from_utf8(string).ok()?.chars();
    Some(
        characters
            .map(u32::from)
            .flat_map(u32::to_le_bytes)
            .collect(),
    )
}

fn padded_strings(tensor: &Tensor) -> (String, Vec<u8>) {
    let stored = || tensor.strings().iter().map(|string| &string[..]);
    let as_text: Option<Vec<_>> = stored().map(utf32).collect();
    let (kind, unit, strings) = match as_text {
        Some(strings) => ("<U", 4, strings),
        None => ("|S", 1, stored().map(<[u8]>::to_vec).collect()),
    };
    let width = strings.iter().map(Vec::len).fold(unit, usize::max);
    let padded = strings
        .into_iter()
        .flat_map(|string| string.into_iter().chain(std::iter::repeat(0)).take(width));
    (format!("{kind}{}", width / unit), padded.collect())
}

/// The header and the bytes after it.
fn split(blob: &Blob) -> Option<(&str, Blob)> {
    let (length, rest) = match *blob.strip_prefix(MAGIC)? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return None,
    };
    let (header, body) = rest.split_at_checked(length as usize)?;
    Some((
        str::from_utf8(header).ok()?,
        blob.part((blob.len() - body.len()) as u64, body.len() as u64)?,
    ))
}

/// Reads the dict that the header spells in Python.
fn layout(header: &str) -> Option<Layout> {
    let value = |key: &str| Some(header.split_once(key)?.1.split_once(':')?.1.trim_start());
    let quotes = ['\'', '"'];
    let element = Element::parse(value("descr")?.strip_prefix(quotes)?.split_once(quotes)?.0)?;
    let sizes = value("shape")?
        .strip_prefix('(')?
        .split_once(')')?
        .0
        .trim()
        .split_terminator(',');
    let shape: Vec<_> = sizes
        .map(|size| size.trim().trim_end_matches('L').parse().ok())
        .collect::<Option<_>>()?;
    let column_major = value("fortran_order")?.starts_with("True");
    (shape.len() <= MAX_RANK).then_some(Layout {
        element,
        shape,
        column_major,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, body: &[u8]) -> Result<Tensor> {
        read(
            "a.npy",
            &[
                MAGIC,
                &[1, 0, header.len() as u8, 0],
                header.as_bytes(),
                body,
            ]
            .concat()
            .into(),
        )
    }

    #[test]
    fn every_type_comes_back_in_order() {
        let types = KINDS.iter().flat_map(|(_, types)| *types);
        let mut tensors: Vec<_> = types
            .map(|&dtype| Tensor::from_ints(dtype, 0..6).reshape(&[2, 3]))
            .collect();
        tensors.push(Tensor::from_strings(vec!["".into(), "né".into()]));
        tensors.push(Tensor::from_strings(vec![b"\xff"[..].into()]).reshape(&[]));
        tensors.push(Tensor::zeros(DType::F32, &[0, 2]));
        let arrays: Vec<_> = tensors
            .into_iter()
            .zip(0..)
            .map(|(t, i)| (format!("scope/{i}:0"), t))
            .collect();
        assert_eq!(
            read_archive("a.npz", &write_archive(&arrays).unwrap().into()).unwrap(),
            arrays
        );
    }

    #[test]
    fn big_endian_columns_become_little_endian_rows() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }";
        let tensor = file(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]).unwrap();
        assert_eq!(
            (tensor.shape(), tensor.ints()),
            (&[2, 3][..], vec![1, 2, 3, 4, 5, 256])
        );
    }

    #[test]
    fn what_is_no_plain_array_is_refused() {
        for (element, shape, cause) in [
            ("'<f4'", "(3,)", "do not fit"),
            ("'<U0'", "(99999999999,)", "do not fit"),
            ("'<c8'", "(1,)", "not real numbers"),
            ("[('a', '<f8')]", "(1,)", "not describe a plain array"),
        ] {
            let header =
                format!("{{'descr': {element}, 'fortran_order': False, 'shape': {shape}}}");
            assert!(
                file(&header, &[0; 8])
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{header}"
            );
        }
    }
}
