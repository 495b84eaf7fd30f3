//! ONNX's messages, under ONNX's names, for writing.
#![allow(missing_docs)]

use bytes::Bytes;
use unmoor_graph::DType;

/// The field numbers that a writer needs to stream tensors in place.
pub mod field {
    pub const MODEL_GRAPH: u32 = 7;
    pub const GRAPH_INITIALIZER: u32 = 5;
    pub const TENSOR_RAW_DATA: u32 = 9;
}

messages! {
    ModelProto {
        1 ir_version: i64 [int64],
        2 producer_name: String [string],
        3 producer_version: String [string],
        8 opset_import: Vec<OperatorSetIdProto> [message, repeated],
    }
    OperatorSetIdProto {
        1 domain: String [string, required],
        2 version: i64 [int64],
    }
    GraphProto {
        1 node: Vec<NodeProto> [message, repeated],
        2 name: String [string],
        11 input: Vec<ValueInfoProto> [message, repeated],
        12 output: Vec<ValueInfoProto> [message, repeated],
        13 value_info: Vec<ValueInfoProto> [message, repeated],
    }
    NodeProto {
        1 input: Vec<String> [string, repeated],
        2 output: Vec<String> [string, repeated],
        3 name: String [string],
        4 op_type: String [string],
        5 attribute: Vec<AttributeProto> [message, repeated],
        7 domain: String [string],
    }
    AttributeProto {
        1 name: String [string],
        2 f: Option<f32> [float, optional],
        3 i: Option<i64> [int64, optional],
        4 s: Option<Bytes> [bytes = "bytes", optional],
        6 g: Option<Box<GraphProto>> [message, optional, boxed],
        7 floats: Vec<f32> [float, repeated],
        8 ints: Vec<i64> [int64, repeated],
        9 strings: Vec<Bytes> [bytes = "bytes", repeated],
        20 r#type: i32 [int32],
    }
    TensorProto {
        1 dims: Vec<i64> [int64, repeated],
        2 data_type: i32 [int32],
        6 string_data: Vec<Bytes> [bytes = "bytes", repeated],
        8 name: String [string],
        13 external_data: Vec<StringStringEntryProto> [message, repeated],
        14 data_location: i32 [int32],
    }
    StringStringEntryProto {
        1 key: String [string],
        2 value: String [string],
    }
    ValueInfoProto {
        1 name: String [string],
        2 r#type: TypeProto [message, required],
    }
    TypeProto {
        1 tensor_type: Option<TensorType> [message, optional],
        4 sequence_type: Option<Box<SequenceType>> [message, optional, boxed],
    }
    SequenceType {
        1 elem_type: TypeProto [message, required],
    }
    TensorType {
        1 elem_type: i32 [int32],
        2 shape: Option<TensorShapeProto> [message, optional],
    }
    TensorShapeProto {
        1 dim: Vec<Dimension> [message, repeated],
    }
    Dimension {
        1 dim_value: Option<i64> [int64, optional],
        2 dim_param: Option<String> [string, optional],
    }
}

/// ONNX's number for a data type.
pub fn data_type(dtype: DType) -> i32 {
    use DType::*;
    match dtype {
        F32 => 1,
        U8 => 2,
        I8 => 3,
        U16 => 4,
        I16 => 5,
        I32 => 6,
        I64 => 7,
        Str => 8,
        Bool => 9,
        F16 => 10,
        F64 => 11,
        U32 => 12,
        U64 => 13,
        BF16 => 16,
    }
}

macro_rules! attribute_values {
    ($($type:ty => $number:literal $field:ident |$value:ident| $stored:expr;)*) => {$(
        impl From<$type> for AttributeProto {
            fn from($value: $type) -> Self {
                Self { r#type: $number, $field: $stored, ..Self::default() }
            }
        }
    )*};
}

attribute_values! {
    f32 => 1 f |value| Some(value);
    i64 => 2 i |value| Some(value);
    bool => 2 i |value| Some(value.into());
    DType => 2 i |value| Some(data_type(value).into());
    &str => 3 s |value| Some(Bytes::copy_from_slice(value.as_bytes()));
    Bytes => 3 s |value| Some(value);
    GraphProto => 5 g |value| Some(Box::new(value));
    Vec<f32> => 6 floats |values| values;
    Vec<i64> => 7 ints |values| values;
    Vec<Bytes> => 8 strings |values| values;
}
