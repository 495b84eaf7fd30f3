//! Op layers: functions of TensorFlow (TFOpLambda), its nodes (TensorFlowOpLayer) and `keras.ops`. The three
//! share one table, under the names in snake case.

mod arithmetic;
mod layout;

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::DType;
use unmoor_model::Expr;

use super::Formula;
use crate::Result;
use crate::config::{Argument, Layer, Provider, dtype_named, json, snake_case};
use crate::layers::{Call, Flow};

type Given<'b> = Argument<Flow<'b>>;

/// The function that an op layer applies: `reduce_sum` for `math.reduce_sum`, `concat` for `ConcatV2`.
pub fn function(layer: &Layer) -> String {
    let name = layer
        .option("function")
        .and_then(Value::as_str)
        .unwrap_or(&layer.class);
    // Elsewhere a name means another thing: `sparse.add`, `strings.split`, `image.transpose`.
    let name = name.trim_start_matches("compat.v1.");
    let modules: &[&str] =
        if ["linalg.matmul", "linalg.einsum"].contains(&name) || name.starts_with("image.resize") {
            &["linalg.", "image."]
        } else {
            &["math.", "nn.", "__operators__."]
        };
    let name = modules
        .iter()
        .find_map(|module| name.strip_prefix(module))
        .unwrap_or(name);
    snake_case(name.trim_end_matches("V2"))
}

pub fn rule(layer: &Layer) -> Option<Formula> {
    // NumPy's `select` chooses among lists, unlike TensorFlow's.
    if layer.provider == Provider::KerasOps && layer.class == "Select" {
        None
    } else {
        named(&function(layer))
    }
}

fn named(function: &str) -> Option<Formula> {
    arithmetic::rule(function).or_else(|| layout::rule(function))
}

/// Whether this is the class of an op that is converted.
pub fn is_keras_op(class: &str) -> bool {
    named(&snake_case(class)).is_some()
}

/// Whether a `data_format` puts the channels last. A node spells it in base64.
pub fn is_channels_last(format: &Value) -> bool {
    matches!(format.as_str(), Some("NHWC" | "TkhXQw==" | "channels_last"))
}

/// Half precision is computed in float32.
fn computed(dtype: DType) -> DType {
    if matches!(dtype, DType::F16 | DType::BF16) {
        DType::F32
    } else {
        dtype
    }
}

/// The type in which `keras.ops` combines two tensors.
fn promoted(one: DType, other: DType) -> DType {
    if one.is_integer() && other.is_integer() && one.is_unsigned() != other.is_unsigned() {
        let holds_both = |&wider: &DType| one.fits_in(wider) && other.fits_in(wider);
        return [DType::I16, DType::I32]
            .into_iter()
            .find(holds_both)
            .unwrap_or(DType::I64);
    }
    std::cmp::max_by_key(one, other, |&dtype| {
        (dtype.is_float(), dtype != DType::Bool, dtype.width())
    })
}

/// Arguments of ops. Each has a position, and the names that the three libraries give it.
impl<'b> Call<'_, 'b> {
    fn is_keras_op(&self) -> bool {
        self.layer.provider == Provider::KerasOps
    }

    fn given(&self, position: usize, names: &str) -> Option<Given<'b>> {
        self.ignore(&names.split(' ').collect_vec());
        let by_name = |name| {
            self.argument(usize::MAX, name)
                .cloned()
                .or_else(|| self.option(name).cloned().map(Argument::Plain))
        };
        names
            .split(' ')
            .find_map(by_name)
            .or_else(|| self.argument(position, "").cloned())
    }

    /// An argument as a tensor. Constants take `dtype`, or else the type that Python's numbers get.
    fn as_tensor(&self, given: &Given<'b>, dtype: Option<DType>) -> Option<Expr<'b>> {
        match given {
            Argument::Tensor(flow) => Some(flow.value.cast(computed(flow.value.dtype()))),
            Argument::Plain(json) => self.array(json, dtype.unwrap_or_else(|| natural_type(json))),
            Argument::List(items) => Some(self.b.stack(&self.alike(items)?, 0)),
            Argument::Slice(_) => None,
        }
    }

    /// Arguments as tensors of one type, promoted as `keras.ops` does. TensorFlow's are of one type already.
    fn alike(&self, items: &[Given<'b>]) -> Option<Vec<Expr<'b>>> {
        let tensors = items
            .iter()
            .flat_map(Argument::tensors)
            .map(|flow| flow.value.dtype());
        let widest = tensors.reduce(promoted).map(computed);
        let constants = items.iter().filter_map(|item| {
            if let Argument::Plain(json) = item {
                Some(natural_type(json))
            } else {
                None
            }
        });
        let dtype = match (widest, constants.max()) {
            (Some(own), Some(DType::F32)) if !own.is_float() && self.is_keras_op() => DType::F32,
            (Some(DType::Bool), Some(DType::I32)) => DType::I32,
            (own, constant) => own.or(constant)?,
        };
        items
            .iter()
            .map(|item| Some(self.as_tensor(item, Some(dtype))?.cast(dtype)))
            .collect()
    }

    fn operand(&self, position: usize, names: &str) -> Result<Expr<'b>> {
        self.given(position, names)
            .and_then(|given| self.as_tensor(&given, None))
            .ok_or_else(|| self.invalid(names))
    }

    /// The first argument.
    fn subject(&self) -> Result<Expr<'b>> {
        self.operand(0, "x input tensor input_tensor")
    }

    fn operands<const N: usize>(&self, first: usize, names: [&str; N]) -> Result<[Expr<'b>; N]> {
        let given: Option<Vec<_>> = names
            .iter()
            .zip(first..)
            .map(|(names, at)| self.given(at, names))
            .collect();
        given
            .and_then(|given| self.alike(&given)?.try_into().ok())
            .ok_or_else(|| self.invalid(names[N - 1]))
    }

    /// An argument that must be known now, if it is given.
    fn fixed(&self, position: usize, names: &str) -> Result<Option<Value>> {
        let plain = |given| {
            if let Argument::Plain(json) = given {
                Ok(json)
            } else {
                Err(self.invalid(names))
            }
        };
        self.given(position, names).map(plain).transpose()
    }

    fn fixed_ints(&self, position: usize, names: &str) -> Result<Option<Vec<i64>>> {
        let int = |json: &Value| json::integer(json).filter(|&int| i32::try_from(int).is_ok());
        let ints = |json: Value| {
            json::leaves(&json)
                .into_iter()
                .map(int)
                .collect::<Option<_>>()
                .ok_or_else(|| self.invalid(names))
        };
        self.fixed(position, names)?.map(ints).transpose()
    }

    fn fixed_int(&self, position: usize, names: &str) -> Result<Option<i64>> {
        let sole = |ints: Vec<i64>| {
            ints.into_iter()
                .exactly_one()
                .map_err(|_| self.invalid(names))
        };
        self.fixed_ints(position, names)?.map(sole).transpose()
    }

    fn fixed_number(&self, position: usize, names: &str, default: f64) -> Result<f64> {
        self.fixed(position, names)?
            .map_or(Some(default), |json| json::number(&json))
            .ok_or_else(|| self.invalid(names))
    }

    fn fixed_flag(&self, position: usize, names: &str) -> Result<bool> {
        self.fixed(position, names)?
            .map_or(Some(false), |json| json.as_bool())
            .ok_or_else(|| self.invalid(names))
    }

    fn check_channels_last(&self, position: usize) -> Result<()> {
        match self.fixed(position, "data_format")? {
            Some(format) if !is_channels_last(&format) => Err(self.invalid("data_format")),
            _ => Ok(()),
        }
    }

    /// The type to compute in, for an argument that names one.
    fn fixed_type(&self, position: usize, names: &str) -> Result<Option<DType>> {
        Ok(self.named_type(position, names)?.map(computed))
    }

    fn named_type(&self, position: usize, names: &str) -> Result<Option<DType>> {
        // In Keras 2, the option `dtype` is the layer's and not the function's.
        let is_keyword = self.node.named.contains_key("dtype") || self.is_keras_op();
        let names = names
            .split(' ')
            .filter(|&name| is_keyword || name != "dtype")
            .join(" ");
        let named = |json: Value| {
            json.as_str()
                .and_then(dtype_named)
                .ok_or_else(|| self.invalid(&names))
        };
        self.fixed(position, &names)?.map(named).transpose()
    }
}

fn natural_type(json: &Value) -> DType {
    let of = |leaf: &Value| match leaf {
        Value::Bool(_) => DType::Bool,
        _ if leaf.is_i64() => DType::I32,
        _ if json::number(leaf).is_some() => DType::F32,
        _ => DType::Str,
    };
    json::leaves(json)
        .into_iter()
        .map(of)
        .max()
        .unwrap_or(DType::I32)
}
