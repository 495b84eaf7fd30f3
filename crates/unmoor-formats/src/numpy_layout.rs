//! How NumPy lays elements out in memory.

use bytes::Bytes;
use unmoor_graph::{Blob, DType, Tensor, element_count};

/// NumPy's own limit.
pub(crate) const MAX_RANK: usize = 64;

/// The types that NumPy has, by their kind.
pub(crate) const KINDS: [(char, &[DType]); 4] = {
    use DType::*;
    [
        ('b', &[Bool]),
        ('i', &[I8, I16, I32, I64]),
        ('u', &[U8, U16, U32, U64]),
        ('f', &[F16, F32, F64]),
    ]
};

/// One element, as a string like `<f4` describes it.
pub(crate) struct Element {
    pub kind: char,
    /// In bytes.
    pub width: usize,
    big_endian: bool,
}

impl Element {
    pub fn parse(description: &str) -> Option<Self> {
        let mut chars = description.trim_start_matches(['<', '>', '|', '=']).chars();
        let kind = chars.next()?;
        let count = if kind == 'O' {
            8
        } else {
            chars.as_str().parse::<usize>().ok()?
        };
        let width = count.checked_mul(if kind == 'U' { 4 } else { 1 })?;
        Some(Self {
            kind,
            width,
            big_endian: description.starts_with('>'),
        })
    }

    pub fn dtype(&self) -> Option<DType> {
        if matches!(self.kind, 'S' | 'U') {
            return Some(DType::Str);
        }
        let (_, types) = KINDS.iter().find(|(kind, _)| *kind == self.kind)?;
        types
            .iter()
            .copied()
            .find(|dtype| dtype.width() == self.width)
    }

    /// One string as UTF-8, without the zeros that pad it.
    fn string(&self, bytes: &[u8]) -> Option<Bytes> {
        let code = if self.big_endian {
            u32::from_be_bytes
        } else {
            u32::from_le_bytes
        };
        let mut string = match self.kind {
            'U' => {
                let chars = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&unit| char::from_u32(code(unit)));
                chars.collect::<Option<String>>()?.into_bytes()
            }
            _ => bytes.to_vec(),
        };
        string.truncate(
            string
                .iter()
                .rposition(|&byte| byte != 0)
                .map_or(0, |last| last + 1),
        );
        Some(string.into())
    }
}

pub(crate) struct Layout {
    pub element: Element,
    pub shape: Vec<usize>,
    pub column_major: bool,
}

impl Layout {
    /// The tensor over these bytes, if there are just enough of them. Little-endian numbers are not
    /// copied.
    pub fn tensor(self, bytes: Blob) -> Option<Tensor> {
        let Self {
            element,
            mut shape,
            column_major,
        } = self;
        if element.width == 0 || element_count(&shape)?.checked_mul(element.width)? != bytes.len() {
            return None;
        }
        if column_major {
            shape.reverse();
        }
        let rank = shape.len();
        let elements = bytes.chunks(element.width);
        let tensor = match element.dtype()? {
            DType::Str => {
                let strings = elements
                    .map(|bytes| element.string(bytes))
                    .collect::<Option<_>>()?;
                Tensor::from_strings(strings).reshape(&shape)
            }
            dtype if element.big_endian => {
                let swapped: Vec<u8> = elements
                    .flat_map(|bytes| bytes.iter().rev().copied())
                    .collect();
                Tensor::from_bytes(dtype, shape, swapped)?
            }
            dtype => Tensor::from_bytes(dtype, shape, bytes)?,
        };
        Some(if column_major {
            tensor.permute(&(0..rank).rev().collect::<Vec<_>>())
        } else {
            tensor
        })
    }
}
