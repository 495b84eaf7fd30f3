//! Lays arrays out as an HDF5 file. The data stays in its recipes until the file is written, which
//! no HDF5 crate allows.

use std::collections::BTreeMap;

use unmoor_graph::{DType, Tensor};

use crate::{Piece, magic};

const SUPERBLOCK_SIZE: u64 = 96;
const UNDEFINED: [u8; 8] = [0xff; 8];

// The kinds of message in an object's header.
const DATASPACE: u16 = 1;
const LINK_INFO: u16 = 2;
const DATATYPE: u16 = 3;
const LINK: u16 = 6;
const LAYOUT: u16 = 8;
const GROUP_INFO: u16 = 10;

#[derive(Default)]
struct Group<'a> {
    groups: BTreeMap<&'a str, Group<'a>>,
    arrays: BTreeMap<&'a str, &'a Tensor>,
}

/// What follows the superblock. Each object comes after all that it points to.
struct Body {
    pieces: Vec<Piece>,
    end: u64,
}

impl Body {
    /// Gives the piece's address.
    fn append(&mut self, piece: Piece) -> u64 {
        let address = self.end;
        let size = piece.size();
        let padding = size.next_multiple_of(8) - size;
        self.pieces.extend([piece, Piece::Bytes(vec![0; padding])]);
        self.end += (size + padding) as u64;
        address
    }

    fn header(&mut self, messages: &[(u16, Vec<u8>)]) -> Option<u64> {
        let mut bytes = Vec::new();
        for (kind, message) in messages {
            let size = message.len().next_multiple_of(8);
            bytes.extend(
                [
                    &kind.to_le_bytes()[..],
                    &u16::try_from(size).ok()?.to_le_bytes(),
                    &[0; 4],
                    message,
                ]
                .concat(),
            );
            bytes.resize(bytes.len().next_multiple_of(8), 0);
        }
        let count = u16::try_from(messages.len()).ok()?;
        let size = u32::try_from(bytes.len()).ok()?;
        let references = 1u32.to_le_bytes();
        let header = [
            &[1, 0][..],
            &count.to_le_bytes(),
            &references,
            &size.to_le_bytes(),
            &[0; 4],
            &bytes,
        ];
        Some(self.append(Piece::Bytes(header.concat())))
    }

    fn array(&mut self, array: &Tensor) -> Option<u64> {
        // These two have no type in HDF5. Keras casts what it loads.
        let array = match array.dtype() {
            DType::BF16 => array.cast(DType::F32),
            DType::Bool => array.cast(DType::U8),
            _ => array.clone(),
        };
        let mut space = vec![1, u8::try_from(array.shape().len()).ok()?, 0, 0, 0, 0, 0, 0];
        space.extend(
            array
                .shape()
                .iter()
                .flat_map(|&size| (size as u64).to_le_bytes()),
        );
        let datatype = datatype(array.dtype())?;
        let size = array.byte_len() as u64;
        let address = if size == 0 {
            UNDEFINED
        } else {
            self.append(Piece::Tensor(array)).to_le_bytes()
        };
        let contiguous = [&[3, 1][..], &address, &size.to_le_bytes()].concat();
        self.header(&[
            (DATASPACE, space),
            (DATATYPE, datatype),
            (LAYOUT, contiguous),
        ])
    }

    fn group(&mut self, group: &Group) -> Option<u64> {
        let link = |name: &str, address: u64| {
            let length = u16::try_from(name.len()).ok()?.to_le_bytes();
            // Version 1, with a length of two bytes and a name in UTF-8.
            Some((
                LINK,
                [
                    &[1, 0x11, 1][..],
                    &length,
                    name.as_bytes(),
                    &address.to_le_bytes(),
                ]
                .concat(),
            ))
        };
        let mut messages = vec![
            (LINK_INFO, [&[0, 0][..], &UNDEFINED, &UNDEFINED].concat()),
            (GROUP_INFO, vec![0, 0]),
        ];
        for (name, array) in &group.arrays {
            messages.push(link(name, self.array(array)?)?);
        }
        for (name, inner) in &group.groups {
            messages.push(link(name, self.group(inner)?)?);
        }
        self.header(&messages)
    }
}

fn datatype(dtype: DType) -> Option<Vec<u8>> {
    let size = (dtype.width() as u32).to_le_bytes();
    let bits = dtype.width() as u8 * 8;
    let (exponent, mantissa) = match dtype {
        DType::F16 => (5, 10),
        DType::F32 => (8, 23),
        DType::F64 => (11, 52),
        _ if dtype.is_integer() => {
            let sign = if dtype.is_unsigned() { 0 } else { 8 };
            return Some([[0x10, sign, 0, 0], size, [0, 0, bits, 0]].concat());
        }
        _ => return None,
    };
    let bias = ((1u32 << (exponent - 1)) - 1).to_le_bytes();
    Some(
        [
            [0x11, 0x20, bits - 1, 0],
            size,
            [0, 0, bits, 0],
            [mantissa, exponent, 0, mantissa],
            bias,
        ]
        .concat(),
    )
}

/// The file that holds these arrays under these paths, and these groups at its top. `None` if one
/// is not numeric, or if a group would have over 65,000 members.
pub fn write(arrays: &[(String, Tensor)], groups: &[&str]) -> Option<Vec<Piece>> {
    let groups = groups
        .iter()
        .map(|&name| (name, Group::default()))
        .collect();
    let mut root = Group {
        groups,
        arrays: BTreeMap::new(),
    };
    for (path, array) in arrays {
        let mut parts = path.split('/');
        let name = parts.next_back()?;
        let mut group = &mut root;
        for part in parts {
            group = group.groups.entry(part).or_default();
        }
        group.arrays.insert(name, array);
    }
    let mut body = Body {
        pieces: Vec::new(),
        end: SUPERBLOCK_SIZE,
    };
    let root = body.group(&root)?.to_le_bytes();
    // Version 0, with addresses and lengths of 8 bytes and the usual sizes of B-tree nodes.
    let settings = [0, 0, 0, 0, 0, 8, 8, 0, 4, 0, 16, 0, 0, 0, 0, 0];
    let addresses = [
        [0; 8],
        UNDEFINED,
        body.end.to_le_bytes(),
        UNDEFINED,
        [0; 8],
        root,
    ]
    .concat();
    body.pieces.insert(
        0,
        Piece::Bytes([magic::HDF5, &settings, &addresses, &[0; 24]].concat()),
    );
    Some(body.pieces)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;
    use crate::hdf5::Hdf5;

    #[test]
    fn what_is_written_reads_back() {
        let arrays = [
            ("a/é/0", Tensor::from_floats(DType::F16, &[1.5, -2.0, 3.0])),
            ("a/b", Tensor::from_floats(DType::F64, &[0.1]).reshape(&[])),
            (
                "c",
                Tensor::from_ints(DType::I8, -3..3)
                    .reshape(&[2, 3])
                    .permute(&[1, 0]),
            ),
        ]
        .map(|(path, array)| (path.to_owned(), array));
        let bytes = Piece::join(&write(&arrays, &[]).unwrap());
        let file = Hdf5::open(&Location::on_disk("test"), bytes.into(), &[])
            .unwrap()
            .unwrap();
        for (path, array) in arrays {
            assert_eq!(file.array(&path).unwrap(), Some(array));
        }
    }
}
