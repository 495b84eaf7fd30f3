//! Our tensors as onnxruntime's, and back.

use std::fmt::Debug;

use half::{bf16, f16};
use ort::value::{
    DynValue, PrimitiveTensorElementType, Tensor as OrtTensor, TensorElementType, ValueType,
};
use unmoor_graph::{DType, Tensor};

pub fn dtype_of(value_type: &ValueType) -> Option<DType> {
    Some(match value_type.tensor_type()? {
        TensorElementType::Int8 => DType::I8,
        TensorElementType::Int16 => DType::I16,
        TensorElementType::Int32 => DType::I32,
        TensorElementType::Int64 => DType::I64,
        TensorElementType::Uint8 => DType::U8,
        TensorElementType::Uint16 => DType::U16,
        TensorElementType::Uint32 => DType::U32,
        TensorElementType::Uint64 => DType::U64,
        TensorElementType::Float16 => DType::F16,
        TensorElementType::Bfloat16 => DType::BF16,
        TensorElementType::Float32 => DType::F32,
        TensorElementType::Float64 => DType::F64,
        TensorElementType::Bool => DType::Bool,
        TensorElementType::String => DType::Str,
        _ => return None,
    })
}

pub fn to_runtime(tensor: &Tensor) -> ort::Result<DynValue> {
    match tensor.dtype() {
        DType::I8 => numbers_to_runtime(tensor, i8::from_le_bytes),
        DType::I16 => numbers_to_runtime(tensor, i16::from_le_bytes),
        DType::I32 => numbers_to_runtime(tensor, i32::from_le_bytes),
        DType::I64 => numbers_to_runtime(tensor, i64::from_le_bytes),
        DType::U8 => numbers_to_runtime(tensor, u8::from_le_bytes),
        DType::U16 => numbers_to_runtime(tensor, u16::from_le_bytes),
        DType::U32 => numbers_to_runtime(tensor, u32::from_le_bytes),
        DType::U64 => numbers_to_runtime(tensor, u64::from_le_bytes),
        DType::F16 => numbers_to_runtime(tensor, f16::from_le_bytes),
        DType::BF16 => numbers_to_runtime(tensor, bf16::from_le_bytes),
        DType::F32 => numbers_to_runtime(tensor, f32::from_le_bytes),
        DType::F64 => numbers_to_runtime(tensor, f64::from_le_bytes),
        DType::Bool => numbers_to_runtime(tensor, |[byte]| byte != 0),
        DType::Str => {
            let strings: Vec<_> = tensor
                .strings()
                .iter()
                .map(|text| String::from_utf8_lossy(text).into_owned())
                .collect();
            let shape = tensor.shape().to_vec();
            Ok(OrtTensor::from_string_array((shape, &strings[..]))?.into_dyn())
        }
    }
}

fn numbers_to_runtime<const WIDTH: usize, T>(
    tensor: &Tensor,
    decode: fn([u8; WIDTH]) -> T,
) -> ort::Result<DynValue>
where
    T: PrimitiveTensorElementType + Clone + Debug + 'static,
{
    let bytes = tensor.to_bytes();
    let (elements, _) = bytes.as_chunks();
    let numbers: Vec<_> = elements.iter().copied().map(decode).collect();
    Ok(OrtTensor::from_array((tensor.shape().to_vec(), numbers))?.into_dyn())
}

pub fn from_runtime(value: &DynValue) -> ort::Result<Tensor> {
    let dtype = dtype_of(value.dtype())
        .ok_or_else(|| ort::Error::new("an output is not a plain tensor"))?;
    let (shape, bytes) = match dtype {
        DType::I8 => numbers_from_runtime(value, i8::to_le_bytes)?,
        DType::I16 => numbers_from_runtime(value, i16::to_le_bytes)?,
        DType::I32 => numbers_from_runtime(value, i32::to_le_bytes)?,
        DType::I64 => numbers_from_runtime(value, i64::to_le_bytes)?,
        DType::U8 => numbers_from_runtime(value, u8::to_le_bytes)?,
        DType::U16 => numbers_from_runtime(value, u16::to_le_bytes)?,
        DType::U32 => numbers_from_runtime(value, u32::to_le_bytes)?,
        DType::U64 => numbers_from_runtime(value, u64::to_le_bytes)?,
        DType::F16 => numbers_from_runtime(value, f16::to_le_bytes)?,
        DType::BF16 => numbers_from_runtime(value, bf16::to_le_bytes)?,
        DType::F32 => numbers_from_runtime(value, f32::to_le_bytes)?,
        DType::F64 => numbers_from_runtime(value, f64::to_le_bytes)?,
        DType::Bool => numbers_from_runtime(value, |truth: bool| [truth.into()])?,
        DType::Str => {
            let (shape, strings) = value.try_extract_strings()?;
            let strings = strings.into_iter().map(Into::into).collect();
            return Ok(Tensor::from_strings(strings).reshape(&sizes(shape)));
        }
    };
    Tensor::from_bytes(dtype, shape, bytes).ok_or_else(|| {
        ort::Error::new("an output has another number of values than its shape needs")
    })
}

/// The shape and the bytes of a numeric output.
fn numbers_from_runtime<const WIDTH: usize, T: PrimitiveTensorElementType + Copy>(
    value: &DynValue,
    encode: fn(T) -> [u8; WIDTH],
) -> ort::Result<(Vec<usize>, Vec<u8>)> {
    let (shape, numbers) = value.try_extract_tensor::<T>()?;
    let bytes = numbers.iter().copied().flat_map(encode).collect();
    Ok((sizes(shape), bytes))
}

fn sizes(shape: &[i64]) -> Vec<usize> {
    shape.iter().map(|&size| size as usize).collect()
}
