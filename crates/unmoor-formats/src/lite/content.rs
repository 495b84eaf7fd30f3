//! The elements of constant tensors.

use std::collections::HashMap;

use bytes::Bytes;
use unmoor_graph::{Blob, DType, Tensor, element_count};

use super::flatbuffer::{Checked, Scalar, Table};
use super::reader::Reader;
use super::{Element, sparse};

/// Sparse and packed weights may unfold to `FREE_BYTES`, and so many times the size of the file.
const MAX_RATIO: usize = 50;
const FREE_BYTES: usize = 64 << 20;

pub(super) struct Contents<'a> {
    blob: &'a Blob,
    buffers: &'a [Bytes],
    /// Each buffer as a vector, so that tensors which share one are stored once.
    vectors: HashMap<(usize, Element), Checked<Tensor>>,
    bytes_left: usize,
}

fn misfit() -> String {
    "its data does not fit its shape".into()
}

/// A count, that many offsets and one more, and then the bytes.
fn strings(data: &Bytes) -> Checked<Tensor> {
    let count = u32::read(data, 0)? as usize;
    let string = |index: usize| {
        let start = u32::read(data, 4 + 4 * index)? as usize;
        let end = u32::read(data, 8 + 4 * index)? as usize;
        let text = data.get(start..end).ok_or_else(misfit)?;
        Ok(data.slice_ref(text))
    };
    let all = (0..count).map(string).collect::<Checked<_>>()?;
    Ok(Tensor::from_strings(all))
}

/// A byte for each integer. The first of those in a byte has its lowest bits.
fn unpacked(data: &[u8], dtype: DType, bits: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(data.len() * 8 / bits);
    for byte in data {
        for end in (bits..=8).step_by(bits) {
            let raised = byte << (8 - end);
            bytes.push(match dtype {
                DType::I8 => (raised.cast_signed() >> (8 - bits)).cast_unsigned(),
                _ => raised >> (8 - bits),
            });
        }
    }
    bytes
}

impl<'a> Contents<'a> {
    pub fn new(blob: &'a Blob, buffers: &'a [Bytes]) -> Self {
        Self {
            blob,
            buffers,
            vectors: HashMap::new(),
            bytes_left: FREE_BYTES.saturating_add(blob.len().saturating_mul(MAX_RATIO)),
        }
    }

    fn spend(&mut self, bytes: usize) -> Checked<()> {
        let too_large =
            || format!("the weights would unpack to over {MAX_RATIO} times the file's size");
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    /// The content of a tensor, if it has any. The inner fault matters only if the tensor is used.
    pub fn of(
        &mut self,
        reader: &Reader,
        tensor: &Table,
        element: Element,
        sizes: &[i32],
    ) -> Checked<Option<Checked<Tensor>>> {
        if tensor.number(10, 0_u32)? != 0 {
            let cause = "its data lies in another file, which unmoor does not read";
            return Ok(Some(Err(cause.into())));
        }
        let buffer = tensor.number(2, 0_u32)? as usize;
        let levels = sparse::Levels::read(reader, &tensor.table(6)?)?;
        match self.buffers.get(buffer) {
            None if buffer != 0 => Err("it refers to a buffer that it does not have".into()),
            Some(data) if !data.is_empty() || levels.is_some() => {
                Ok(Some(self.dense(buffer, element, sizes, levels)))
            }
            _ => Ok(None),
        }
    }

    fn vector(&mut self, buffer: usize, element: Element) -> Checked<Tensor> {
        let data = &self.buffers[buffer];
        let (dtype, bytes) = match element {
            Element::Plain(DType::Str) => {
                self.spend(data.len().saturating_mul(8))?;
                return strings(data);
            }
            Element::Plain(dtype) | Element::Complex(dtype) => {
                (dtype, self.blob.adopt(data.clone()))
            }
            Element::Packed(dtype, bits) => {
                self.spend(data.len().saturating_mul(8 / bits))?;
                (dtype, unpacked(data, dtype, bits).into())
            }
            Element::Other(number) => return Err(format!("unmoor does not know type {number}")),
        };
        Tensor::from_bytes(dtype, vec![bytes.len() / dtype.width()], bytes).ok_or_else(misfit)
    }

    fn dense(
        &mut self,
        buffer: usize,
        element: Element,
        sizes: &[i32],
        levels: Option<sparse::Levels>,
    ) -> Checked<Tensor> {
        let key = (buffer, element);
        if !self.vectors.contains_key(&key) {
            let vector = self.vector(buffer, element);
            self.vectors.insert(key, vector);
        }
        let vector = self.vectors[&key].clone()?;
        let shape = sizes.iter().map(|&size| usize::try_from(size).ok());
        let mut shape: Vec<usize> = shape.collect::<Option<_>>().ok_or_else(misfit)?;
        if let Element::Complex(_) = element {
            shape.push(2);
        }
        let count = element_count(&shape).ok_or_else(misfit)?;
        if let Some(levels) = levels {
            self.spend(count * vector.dtype().width())?;
            return levels.fill(&vector, shape).ok_or_else(misfit);
        }
        match element {
            _ if count == vector.len() => Ok(vector.reshape(&shape)),
            // The last byte is not full.
            Element::Packed(_, bits) if count.next_multiple_of(8 / bits) == vector.len() => {
                Ok(vector.slice(0, 0, count, 1).reshape(&shape))
            }
            _ => Err(misfit()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_integers_keep_their_sign() {
        let signed = |bytes: Vec<u8>| Vec::from_iter(bytes.into_iter().map(u8::cast_signed));
        assert_eq!(signed(unpacked(&[0x78], DType::I8, 4)), [-8, 7]);
        assert_eq!(
            signed(unpacked(&[0b1110_0100], DType::I8, 2)),
            [0, 1, -2, -1]
        );
        assert_eq!(unpacked(&[0x7f], DType::U8, 4), [15, 7]);
    }
}
