//! The value of a TensorFlow attribute, from each type that it can hold.

use bytes::Bytes;
use unmoor_graph::DType;

use super::DataType;
use super::tensorflow::{AttrValue, ListValue, NameAttrList, TensorProto, TensorShapeProto};

impl From<i64> for AttrValue {
    fn from(int: i64) -> Self {
        Self {
            i: Some(int),
            ..Self::default()
        }
    }
}

impl From<f32> for AttrValue {
    fn from(float: f32) -> Self {
        Self {
            f: Some(float),
            ..Self::default()
        }
    }
}

impl From<bool> for AttrValue {
    fn from(truth: bool) -> Self {
        Self {
            b: Some(truth),
            ..Self::default()
        }
    }
}

impl From<Bytes> for AttrValue {
    fn from(text: Bytes) -> Self {
        Self {
            s: Some(text),
            ..Self::default()
        }
    }
}

impl From<&str> for AttrValue {
    fn from(text: &str) -> Self {
        Bytes::copy_from_slice(text.as_bytes()).into()
    }
}

impl From<DataType> for AttrValue {
    fn from(data_type: DataType) -> Self {
        Self {
            r#type: Some(data_type.0),
            ..Self::default()
        }
    }
}

impl From<DType> for AttrValue {
    fn from(dtype: DType) -> Self {
        DataType::from(dtype).into()
    }
}

impl From<TensorShapeProto> for AttrValue {
    fn from(shape: TensorShapeProto) -> Self {
        Self {
            shape: Some(shape),
            ..Self::default()
        }
    }
}

impl From<TensorProto> for AttrValue {
    fn from(tensor: TensorProto) -> Self {
        Self {
            tensor: Some(tensor.into()),
            ..Self::default()
        }
    }
}

impl From<NameAttrList> for AttrValue {
    fn from(function: NameAttrList) -> Self {
        Self {
            func: Some(function.into()),
            ..Self::default()
        }
    }
}

impl From<ListValue> for AttrValue {
    fn from(list: ListValue) -> Self {
        Self {
            list: Some(list.into()),
            ..Self::default()
        }
    }
}

impl From<Vec<i64>> for AttrValue {
    fn from(ints: Vec<i64>) -> Self {
        ListValue {
            i: ints,
            ..ListValue::default()
        }
        .into()
    }
}

impl From<Vec<TensorShapeProto>> for AttrValue {
    fn from(shapes: Vec<TensorShapeProto>) -> Self {
        ListValue {
            shape: shapes,
            ..ListValue::default()
        }
        .into()
    }
}

impl From<Vec<DataType>> for AttrValue {
    fn from(types: Vec<DataType>) -> Self {
        ListValue {
            r#type: types.iter().map(|data_type| data_type.0).collect(),
            ..ListValue::default()
        }
        .into()
    }
}
