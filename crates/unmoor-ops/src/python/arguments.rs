//! What the body of a function sees of a call: its arguments as tensors and as fixed values.

use itertools::Itertools;
use unmoor_graph::DType;
use unmoor_model::{Builder, Expr, Finding};

use super::constants::{Argument, common_type, map_parts, real_part, to_data};
use super::function::Body;
use super::{Invocation, Value, raw};
use crate::{Data, NamedCall, Result};

/// A call that is being evaluated.
pub struct Arguments<'b> {
    pub b: &'b Builder,
    /// The major and minor release of Keras whose behaviour `keras.ops` has.
    pub keras: (u32, u32),
    pub call: Invocation<Data<'b>>,
}

impl<'b> Invocation<Data<'b>> {
    /// Builds what the call gives. `keras` is the major and minor release of Keras that made it,
    /// since a few of `keras.ops` have changed.
    pub fn evaluate(self, b: &'b Builder, keras: (u32, u32)) -> Result<Vec<Data<'b>>> {
        let body = self.function.body;
        let f = Arguments {
            b,
            keras,
            call: self,
        };
        let outputs = match body {
            Body::Op(_) => raw::evaluate(&f)?,
            Body::With(body, op) => body(&f, op)?,
            Body::Single(body) => vec![body(&f)?.into()],
            Body::Multiple(body) => body(&f)?,
        };
        f.call.check_all_read()?;
        Ok(outputs)
    }
}

/// Real tensors as the outputs of a function.
pub fn outputs<'b>(tensors: impl IntoIterator<Item = Expr<'b>>) -> Result<Vec<Data<'b>>> {
    Ok(tensors.into_iter().map(Data::Real).collect())
}

impl<'b> Arguments<'b> {
    pub fn get(&self, name: &str) -> &Argument<'b> {
        debug_assert!(self.call.function.takes(name), "no parameter {name}");
        self.call.get(name)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.get(name).is_none()
    }

    /// The refusal of an argument's value.
    pub fn unsupported(&self, name: &str) -> Finding {
        self.call.unsupported(name)
    }

    /// The name of the parameter at a position.
    pub fn name_at(&self, position: usize) -> &'static str {
        self.call.function.parameters[position].name()
    }

    /// Starts a call of the op table.
    pub fn op(&self, op: &str) -> NamedCall<'b> {
        NamedCall::new(self.b, op)
    }

    /// Applies an op of the table that needs no attributes.
    pub fn apply(&self, op: &str, inputs: &[Expr<'b>]) -> Result<Expr<'b>> {
        self.op(op).inputs(inputs).single()
    }

    /// A part of the argument `name` as a tensor, whose constants get `dtype`.
    pub fn convert(&self, name: &str, value: &Argument<'b>, dtype: DType) -> Result<Data<'b>> {
        to_data(self.b, value, dtype).ok_or_else(|| self.unsupported(name))
    }

    fn real(&self, data: Data<'b>) -> Result<Expr<'b>> {
        match data {
            Data::Real(real) => Ok(real),
            Data::Complex(..) => Err(Finding::unsupported(format!(
                "{} is not supported on complex numbers",
                self.call.name()
            ))),
        }
    }

    /// The type in which the library combines these values.
    pub fn common_type(&self, values: &[&Argument<'b>]) -> DType {
        common_type(values, self.call.function.library)
    }

    /// An argument as a tensor that may be complex.
    pub fn data(&self, name: &str) -> Result<Data<'b>> {
        let value = self.get(name);
        self.convert(name, value, self.common_type(&[value]))
    }

    /// An argument as a tensor.
    pub fn tensor(&self, name: &str) -> Result<Expr<'b>> {
        self.real(self.data(name)?)
    }

    /// The first argument as a tensor that may be complex.
    pub fn first_data(&self) -> Result<Data<'b>> {
        self.data(self.name_at(0))
    }

    /// The first argument as a tensor.
    pub fn first(&self) -> Result<Expr<'b>> {
        self.tensor(self.name_at(0))
    }

    /// An argument as a tensor of this type.
    pub fn tensor_as(&self, name: &str, dtype: DType) -> Result<Expr<'b>> {
        let data = self.convert(name, self.get(name), dtype)?;
        Ok(self.real(data)?.cast(dtype))
    }

    /// The same, unless the argument is `None`.
    pub fn optional(&self, name: &str, dtype: DType) -> Result<Option<Expr<'b>>> {
        if self.has(name) {
            self.tensor_as(name, dtype).map(Some)
        } else {
            Ok(None)
        }
    }

    /// An argument as int64, the type of sizes and indices.
    pub fn long(&self, name: &str) -> Result<Expr<'b>> {
        self.tensor_as(name, DType::I64)
    }

    /// Arguments as tensors of one type, which may be complex.
    pub fn data_alike<const N: usize>(&self, names: [&str; N]) -> Result<[Data<'b>; N]> {
        let dtype = self.common_type(&names.map(|name| self.get(name)));
        let mut all = Vec::new();
        for name in names {
            let data = self.convert(name, self.get(name), dtype)?;
            all.push(map_parts(data, |part| part.cast(dtype)));
        }
        Ok(std::array::from_fn(|position| all[position]))
    }

    /// Arguments as tensors of one type.
    pub fn alike<const N: usize>(&self, names: [&str; N]) -> Result<[Expr<'b>; N]> {
        let all = self.data_alike(names)?;
        for data in all {
            self.real(data)?;
        }
        Ok(all.map(real_part))
    }

    /// The first two arguments as tensors of one type.
    pub fn pair(&self) -> Result<[Expr<'b>; 2]> {
        self.alike([self.name_at(0), self.name_at(1)])
    }

    /// The items of an argument as tensors of one type. There is at least one.
    pub fn list(&self, name: &str) -> Result<Vec<Expr<'b>>> {
        let value = self.get(name);
        if value.items().is_empty() {
            return Err(self.unsupported(name));
        }
        let dtype = self.common_type(&[value]);
        let item = |item| Ok(self.real(self.convert(name, item, dtype)?)?.cast(dtype));
        value.items().iter().map(item).collect()
    }

    /// The small integers in a part of the argument `name`, which must be known now.
    pub fn ints_of(&self, name: &str, value: &Argument<'b>) -> Result<Vec<i64>> {
        let ints = if value.tensors().is_empty() {
            value.as_ints()
        } else {
            let tensor = self.real(self.convert(name, value, DType::I64)?)?;
            tensor.fact().ints()
        };
        match ints {
            Some(ints) if ints.iter().all(|&int| i32::try_from(int).is_ok()) => Ok(ints),
            _ => Err(self.unsupported(name)),
        }
    }

    /// The small integers in an argument, which must be known now.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.ints_of(name, self.get(name))
    }

    /// One small integer, which must be known now.
    pub fn int(&self, name: &str) -> Result<i64> {
        let ints = self.ints(name)?.into_iter();
        ints.exactly_one().map_err(|_| self.unsupported(name))
    }

    /// The axes of `x` that an argument names. `None` means all.
    pub fn axes(&self, name: &str, x: Expr) -> Result<Vec<i64>> {
        if self.has(name) {
            self.ints(name)
        } else {
            Ok((0..x.known_rank()? as i64).collect())
        }
    }

    /// The one axis of `x` that an argument names, counted from the start.
    pub fn axis(&self, name: &str, x: Expr) -> Result<i64> {
        x.known_rank()?;
        let axis = x.fact().axis(self.int(name)?);
        Ok(axis.ok_or_else(|| self.unsupported(name))? as i64)
    }

    /// A number, which must be known now.
    pub fn number(&self, name: &str) -> Result<f64> {
        let number = match self.get(name) {
            Value::Tensor(Data::Real(tensor)) => tensor.number(),
            other => other.as_number(),
        };
        number.ok_or_else(|| self.unsupported(name))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let flag = self.get(name).as_flag();
        flag.ok_or_else(|| self.unsupported(name))
    }

    pub fn text(&self, name: &str) -> Result<&str> {
        let text = self.get(name).as_text();
        text.ok_or_else(|| self.unsupported(name))
    }

    /// The real type that an argument names, unless it is `None`.
    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        if !self.has(name) {
            return Ok(None);
        }
        let dtype = self.get(name).as_type().and_then(|named| named.plain());
        dtype.map(Some).ok_or_else(|| self.unsupported(name))
    }

    /// The type that the argument `dtype` names, or else this one.
    pub fn dtype_or(&self, default: DType) -> Result<DType> {
        Ok(self.dtype("dtype")?.unwrap_or(default))
    }
}
