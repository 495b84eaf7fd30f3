//! One node as its rule sees it: inputs, attributes, and a record of which attributes were read.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrEntry, AttrValue, ListValue};
use unmoor_graph::DType;
use unmoor_model::{Builder, Expr, Finding};

use crate::Result;
use crate::data::Data;
use crate::node::{Node, SpacedInputs};

/// Attributes that never change what an op computes, or that its inputs already tell.
const INERT: &[&str] = &[
    "N",
    "bad_indices_policy",
    "config",
    "config_proto",
    "container",
    "executor_type",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
    "output_shapes",
    "parallel_iterations",
    "seed",
    "seed2",
    "use_cudnn_on_gpu",
    "use_locking",
    "validate_indices",
    "validate_shape",
];
/// Type attributes that choose the type of an output. The others repeat the type of an input.
const OUTPUT_TYPES: &[&str] = &[
    "DstT",
    "Targmax",
    "out_idx",
    "out_type",
    "output_dtype",
    "output_type",
    "index_type",
];
/// The most outputs or elements that an attribute may ask for.
const MAX_COUNT: usize = 1 << 16;

/// A node in the hands of its rule.
pub struct Call<'a, 'b> {
    builder: &'b Builder,
    node: &'a dyn Node<'b>,
    /// One bit for each attribute that was read.
    read: Cell<u64>,
    /// If set, each complex input shows only this part of itself.
    shown_part: Cell<Option<Part>>,
}

/// One half of a complex number.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Real,
    Imaginary,
}

fn is_inert(entry: &AttrEntry) -> bool {
    let name = &*entry.key;
    let is_type = match &entry.value.list {
        Some(list) => !list.r#type.is_empty() || name.starts_with('T'),
        None => entry.value.r#type.is_some(),
    };
    name.starts_with('_') || INERT.contains(&name) || (is_type && !OUTPUT_TYPES.contains(&name))
}

fn bit(position: usize) -> u64 {
    1 << position.min(63)
}

fn computed(what: &str) -> Finding {
    Finding::unsupported(format!(
        "the {what} must be known before the model runs, but this model computes it"
    ))
}

impl<'a, 'b> Call<'a, 'b> {
    /// A call of which nothing has been read yet.
    pub fn new(builder: &'b Builder, node: &'a dyn Node<'b>) -> Self {
        Self {
            builder,
            node,
            read: Cell::new(0),
            shown_part: Cell::new(None),
        }
    }

    /// The builder that the rule adds to.
    pub fn builder(&self) -> &'b Builder {
        self.builder
    }

    /// The op's name.
    pub fn op(&self) -> &'a str {
        self.node.op()
    }

    pub(crate) fn spaced_inputs(&self) -> Option<&'a SpacedInputs<'b>> {
        self.node.spaced_inputs()
    }

    /// Makes each complex input look like one of its parts, or with `None` like itself again.
    pub(crate) fn show_part(&self, part: Option<Part>) {
        self.shown_part.set(part);
    }

    /// Refuses an attribute that the rule did not read, since it may change the result.
    pub fn check_all_read(&self) -> Result<()> {
        for (position, entry) in self.node.attributes().iter().enumerate() {
            if self.read.get() & bit(position) == 0 && !is_inert(entry) {
                let cause = format!(
                    "the attribute '{}' of {} is not understood",
                    entry.key,
                    self.op()
                );
                return Err(Finding::unsupported(cause));
            }
        }
        Ok(())
    }

    /// How many inputs there are.
    pub fn input_count(&self) -> usize {
        self.node.operand_count()
    }

    /// An input that may be complex.
    pub fn data(&self, position: usize) -> Result<Data<'b>> {
        if position >= self.input_count() {
            return Err(Finding::invalid(format!("input {position} is missing")));
        }
        Ok(
            match (self.node.operand(position)?, self.shown_part.get()) {
                (Data::Complex(real, _), Some(Part::Real)) => real.into(),
                (Data::Complex(_, imaginary), Some(Part::Imaginary)) => imaginary.into(),
                (data, _) => data,
            },
        )
    }

    /// An input that is a real tensor, or a list.
    pub fn input(&self, position: usize) -> Result<Expr<'b>> {
        let cause = match self.data(position)? {
            Data::Real(value) if !value.is_refused() => return Ok(value),
            Data::Real(_) => format!("input {position} is not a tensor"),
            Data::Complex(..) => format!("{} is not supported on complex numbers", self.op()),
        };
        Err(Finding::unsupported(cause))
    }

    /// An input that some versions of the op do not have.
    pub fn optional_input(&self, position: usize) -> Result<Option<Expr<'b>>> {
        if position < self.input_count() {
            self.input(position).map(Some)
        } else {
            Ok(None)
        }
    }

    /// The first `N` inputs.
    pub fn first<const N: usize>(&self) -> Result<[Expr<'b>; N]> {
        let inputs = self.inputs(0..N)?;
        Ok(std::array::from_fn(|position| inputs[position]))
    }

    /// The inputs at these positions.
    pub fn inputs(&self, positions: Range<usize>) -> Result<Vec<Expr<'b>>> {
        positions.map(|position| self.input(position)).collect()
    }

    /// All inputs, of which there must be at least one.
    pub fn all_inputs(&self) -> Result<Vec<Expr<'b>>> {
        self.inputs(0..self.input_count().max(1))
    }

    /// An input that must be constant integers. `what` names it in the refusal.
    pub fn fixed_ints(&self, position: usize, what: &str) -> Result<Vec<i64>> {
        let input = self.input(position)?;
        match input.fact().ints() {
            Some(ints) => Ok(ints),
            None if input.rank() == Some(1) && self.input(0)?.rank().is_none() => {
                Err(Finding::unknown_rank())
            }
            None => Err(computed(what)),
        }
    }

    /// An input that must be one constant integer.
    pub fn fixed_int(&self, position: usize, what: &str) -> Result<i64> {
        match self.fixed_ints(position, what)?[..] {
            [int] if int.unsigned_abs() <= i32::MAX as u64 => Ok(int),
            _ => Err(Finding::invalid(format!(
                "the {what} is not a single 32-bit integer"
            ))),
        }
    }

    /// An input that must be constant strings, and at least one.
    pub fn fixed_strings(&self, position: usize, what: &str) -> Result<Vec<Bytes>> {
        match self.input(position)?.constant() {
            Some(tensor) if !tensor.strings().is_empty() => Ok(tensor.strings().to_vec()),
            _ => Err(computed(what)),
        }
    }

    /// An input that must be one constant string.
    pub fn fixed_string(&self, position: usize, what: &str) -> Result<Bytes> {
        Ok(self.fixed_strings(position, what)?.swap_remove(0))
    }

    /// An attribute, which now counts as read.
    pub fn attr(&self, name: &str) -> Option<&'a AttrValue> {
        let attributes = self.node.attributes();
        let position = attributes.iter().rposition(|entry| entry.key == name)?;
        self.read.set(self.read.get() | bit(position));
        Some(&attributes[position].value)
    }

    /// Marks attributes that do not matter to this op.
    pub fn ignore(&self, names: &[&str]) -> &Self {
        for name in names {
            self.attr(name);
        }
        self
    }

    /// Marks all attributes, for an op whose meaning here is not in them.
    pub fn ignore_all(&self) -> &Self {
        self.read.set(u64::MAX);
        self
    }

    /// The refusal of an attribute that must be there.
    pub fn missing(name: &str) -> Finding {
        Finding::invalid(format!("the attribute '{name}' is missing or invalid"))
    }

    /// An integer attribute. Files may leave out any attribute that has its default.
    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attr(name).and_then(|value| value.i).unwrap_or(default)
    }

    /// An axis, or another attribute that is a small number.
    pub fn small(&self, name: &str, default: i64) -> i64 {
        self.int(name, default)
            .clamp(i32::MIN.into(), i32::MAX.into())
    }

    /// An attribute that counts outputs or elements, and has no default.
    pub fn count(&self, name: &str) -> Result<usize> {
        match usize::try_from(self.int(name, -1)) {
            Ok(count) if count <= MAX_COUNT => Ok(count),
            _ => Err(Self::missing(name)),
        }
    }

    /// A float attribute.
    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attr(name).and_then(|value| value.f).unwrap_or(default)
    }

    /// A boolean attribute.
    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.attr(name).and_then(|value| value.b).unwrap_or(default)
    }

    /// A string attribute that need not be UTF-8. Its default is empty.
    pub fn bytes(&self, name: &str) -> Bytes {
        self.attr(name)
            .and_then(|value| value.s.clone())
            .unwrap_or_default()
    }

    /// A string attribute that chooses among known words.
    pub fn text(&self, name: &str, default: &'a str) -> &'a str {
        match self.attr(name).and_then(|value| value.s.as_deref()) {
            Some(bytes) => str::from_utf8(bytes).unwrap_or("?"),
            None => default,
        }
    }

    /// A list attribute. Its default is empty.
    pub fn list(&self, name: &str) -> &'a ListValue {
        static EMPTY: LazyLock<ListValue> = LazyLock::new(ListValue::default);
        self.attr(name)
            .and_then(|value| value.list.as_deref())
            .unwrap_or(&EMPTY)
    }

    /// A type attribute that may be complex, or a type that the model does not have.
    pub fn data_type(&self, name: &str) -> Option<DataType> {
        self.attr(name)?.r#type.map(DataType)
    }

    /// A type attribute.
    pub fn dtype(&self, name: &str, default: DType) -> Result<DType> {
        let data_type = self.data_type(name).unwrap_or(default.into());
        data_type
            .plain()
            .ok_or_else(|| Finding::unsupported(format!("ONNX has no {data_type} tensors")))
    }

    /// A shape attribute, negative where it is unknown.
    pub fn shape(&self, name: &str) -> Option<Vec<i64>> {
        self.attr(name)?.shape.as_ref()?.sizes()
    }

    /// The refusal of an attribute's value.
    pub fn unsupported<T>(&self, name: &str, value: impl Display) -> Result<T> {
        let cause = format!("{} is not supported with {name} = {value}", self.op());
        Err(Finding::unsupported(cause))
    }
}
