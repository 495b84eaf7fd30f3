//! Elements as numbers. Every float fits an `f64` and every integer an `i128`.

use half::{bf16, f16};

use super::Tensor;
use crate::DType::{self, *};

fn decode<const WIDTH: usize, T>(bytes: &[u8], read: impl Fn([u8; WIDTH]) -> T) -> Vec<T> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&element| read(element))
        .collect()
}

fn encode<const WIDTH: usize, T: Copy>(
    numbers: &[T],
    out: &mut [u8],
    write: impl Fn(T) -> [u8; WIDTH],
) {
    out.as_chunks_mut()
        .0
        .iter_mut()
        .zip(numbers)
        .for_each(|(element, &number)| *element = write(number));
}

fn read_floats(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    match dtype {
        F16 => decode(bytes, |b| f16::from_le_bytes(b).to_f64()),
        BF16 => decode(bytes, |b| bf16::from_le_bytes(b).to_f64()),
        F32 => decode(bytes, |b| f32::from_le_bytes(b).into()),
        F64 => decode(bytes, f64::from_le_bytes),
        _ => read_ints(dtype, bytes)
            .into_iter()
            .map(|int| int as f64)
            .collect(),
    }
}

fn read_ints(dtype: DType, bytes: &[u8]) -> Vec<i128> {
    match dtype {
        Bool => decode(bytes, |[b]| (b != 0).into()),
        I8 => decode(bytes, |b| i8::from_le_bytes(b).into()),
        I16 => decode(bytes, |b| i16::from_le_bytes(b).into()),
        I32 => decode(bytes, |b| i32::from_le_bytes(b).into()),
        I64 => decode(bytes, |b| i64::from_le_bytes(b).into()),
        U8 | Str => decode(bytes, |[b]| b.into()),
        U16 => decode(bytes, |b| u16::from_le_bytes(b).into()),
        U32 => decode(bytes, |b| u32::from_le_bytes(b).into()),
        U64 => decode(bytes, |b| u64::from_le_bytes(b).into()),
        F16 | BF16 | F32 | F64 => read_floats(dtype, bytes)
            .into_iter()
            .map(|float| float as i128)
            .collect(),
    }
}

fn write_floats(dtype: DType, floats: &[f64], out: &mut [u8]) {
    match dtype {
        Bool => encode(floats, out, |x| [u8::from(x != 0.0)]),
        F16 => encode(floats, out, |x| f16::from_f32(x as f32).to_le_bytes()),
        BF16 => encode(floats, out, |x| bf16::from_f32(x as f32).to_le_bytes()),
        F32 => encode(floats, out, |x| (x as f32).to_le_bytes()),
        F64 => encode(floats, out, f64::to_le_bytes),
        _ => write_ints(
            dtype,
            &floats.iter().map(|&x| x as i128).collect::<Vec<_>>(),
            out,
        ),
    }
}

fn write_ints(dtype: DType, ints: &[i128], out: &mut [u8]) {
    match dtype {
        Bool => encode(ints, out, |x| [u8::from(x != 0)]),
        I8 | U8 | Str => encode(ints, out, |x| [x as u8]),
        I16 | U16 => encode(ints, out, |x| (x as u16).to_le_bytes()),
        I32 | U32 => encode(ints, out, |x| (x as u32).to_le_bytes()),
        I64 | U64 => encode(ints, out, |x| (x as u64).to_le_bytes()),
        F16 | BF16 | F32 | F64 => write_floats(
            dtype,
            &ints.iter().map(|&x| x as f64).collect::<Vec<_>>(),
            out,
        ),
    }
}

pub(super) fn convert(from: DType, bytes: &[u8], to: DType, out: &mut [u8]) {
    const BATCH: usize = 4096;
    for (bytes, out) in bytes
        .chunks(BATCH * from.width())
        .zip(out.chunks_mut(BATCH * to.width()))
    {
        if from.is_float() {
            write_floats(to, &read_floats(from, bytes), out);
        } else {
            write_ints(to, &read_ints(from, bytes), out);
        }
    }
}

impl Tensor {
    /// A numeric vector, rounded to `dtype`.
    pub fn from_floats(dtype: DType, floats: &[f64]) -> Self {
        let mut bytes = vec![0; floats.len() * dtype.width()];
        write_floats(dtype, floats, &mut bytes);
        Self::owned(dtype, vec![floats.len()], bytes)
    }

    /// A numeric vector, wrapped to `dtype`.
    pub fn from_ints<T: Into<i128>>(dtype: DType, ints: impl IntoIterator<Item = T>) -> Self {
        let ints: Vec<i128> = ints.into_iter().map(Into::into).collect();
        let mut bytes = vec![0; ints.len() * dtype.width()];
        write_ints(dtype, &ints, &mut bytes);
        Self::owned(dtype, vec![ints.len()], bytes)
    }

    /// Zeros, or empty strings. They take no memory, whatever the shape.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        let zero = match dtype {
            Str => Self::from_strings(vec![Default::default()]),
            _ => Self::from_ints(dtype, [0]),
        };
        zero.reshape(&[]).broadcast(shape)
    }

    /// The elements as floats.
    pub fn floats(&self) -> Vec<f64> {
        read_floats(self.dtype, &self.to_bytes())
    }

    /// The elements as integers of any width.
    pub fn wide_ints(&self) -> Vec<i128> {
        read_ints(self.dtype, &self.to_bytes())
    }

    /// The elements as integers, saturated to 64 bits.
    pub fn ints(&self) -> Vec<i64> {
        self.wide_ints()
            .into_iter()
            .map(|int| int.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            .collect()
    }

    /// Whether every element of a numeric tensor passes a test. Stops at the first block that
    /// fails.
    pub fn all(&self, test: impl Fn(f64) -> bool) -> bool {
        let passes = |range| {
            self.lend(range, &mut Vec::new(), |bytes| {
                read_floats(self.dtype, bytes).into_iter().all(&test)
            })
        };
        self.dtype != Str
            && passes(0..self.len().min(4))
            && (self.len() <= 4 || self.blocks().all(passes))
    }
}
