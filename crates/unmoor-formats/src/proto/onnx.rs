//! ONNX's messages, under ONNX's names, for writing. Those named `…Outline` read what a file says
//! of itself, and pass over its weights.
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
        14 metadata_props: Vec<StringStringEntryProto> [message, repeated],
    }
    ModelOutline {
        2 producer_name: String [string],
        3 producer_version: String [string],
        7 graph: Option<GraphOutline> [message, optional],
        8 opset_import: Vec<OperatorSetIdProto> [message, repeated],
        14 metadata_props: Vec<StringStringEntryProto> [message, repeated],
    }
    GraphOutline {
        1 node: Vec<NodeOutline> [message, repeated],
        5 initializer: Vec<TensorProto> [message, repeated],
        11 input: Vec<ValueInfoProto> [message, repeated],
        12 output: Vec<ValueInfoProto> [message, repeated],
    }
    NodeOutline {
        4 op_type: String [string],
        5 attribute: Vec<AttributeOutline> [message, repeated],
    }
    AttributeOutline {
        6 g: Option<Box<GraphOutline>> [message, optional, boxed],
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

/// The data type that has a number in ONNX.
pub fn dtype_of(number: i32) -> Option<DType> {
    use DType::*;
    let all = [
        F32, U8, I8, U16, I16, I32, I64, Str, Bool, F16, F64, U32, U64, BF16,
    ];
    all.into_iter().find(|&dtype| data_type(dtype) == number)
}

// ONNX's numbers for the types of attributes.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const STRING: i32 = 3;
const GRAPH: i32 = 5;
const FLOATS: i32 = 6;
const INTS: i32 = 7;
const STRINGS: i32 = 8;

impl From<f32> for AttributeProto {
    fn from(float: f32) -> Self {
        Self {
            r#type: FLOAT,
            f: Some(float),
            ..Self::default()
        }
    }
}

impl From<i64> for AttributeProto {
    fn from(int: i64) -> Self {
        Self {
            r#type: INT,
            i: Some(int),
            ..Self::default()
        }
    }
}

impl From<bool> for AttributeProto {
    fn from(truth: bool) -> Self {
        i64::from(truth).into()
    }
}

impl From<DType> for AttributeProto {
    fn from(dtype: DType) -> Self {
        i64::from(data_type(dtype)).into()
    }
}

impl From<Bytes> for AttributeProto {
    fn from(text: Bytes) -> Self {
        Self {
            r#type: STRING,
            s: Some(text),
            ..Self::default()
        }
    }
}

impl From<&str> for AttributeProto {
    fn from(text: &str) -> Self {
        Bytes::copy_from_slice(text.as_bytes()).into()
    }
}

impl From<GraphProto> for AttributeProto {
    fn from(graph: GraphProto) -> Self {
        Self {
            r#type: GRAPH,
            g: Some(Box::new(graph)),
            ..Self::default()
        }
    }
}

impl From<Vec<f32>> for AttributeProto {
    fn from(floats: Vec<f32>) -> Self {
        Self {
            r#type: FLOATS,
            floats,
            ..Self::default()
        }
    }
}

impl From<Vec<i64>> for AttributeProto {
    fn from(ints: Vec<i64>) -> Self {
        Self {
            r#type: INTS,
            ints,
            ..Self::default()
        }
    }
}

impl From<Vec<Bytes>> for AttributeProto {
    fn from(strings: Vec<Bytes>) -> Self {
        Self {
            r#type: STRINGS,
            strings,
            ..Self::default()
        }
    }
}
