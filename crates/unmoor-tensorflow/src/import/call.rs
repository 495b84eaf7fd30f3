//! One node as its rule sees it: inputs, attributes, and a record of which attributes were read.

use std::cell::Cell;

use bytes::Bytes;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrValue, ListValue, NodeDef};
use unmoor_graph::DType;
use unmoor_model::{Builder, Expr, Finding};

use super::{Handle, Importer, Item};

pub type Result<T> = std::result::Result<T, Finding>;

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
/// Type attributes that choose the type of an output, unlike the rest.
const CHOOSING: &[&str] = &[
    "DstT",
    "Targmax",
    "out_idx",
    "out_type",
    "output_dtype",
    "output_type",
    "index_type",
];

pub struct Call<'a, 'g, 'b> {
    pub importer: &'a Importer<'g, 'b>,
    pub b: &'b Builder,
    pub node: &'g NodeDef,
    pub items: Vec<Item<'b>>,
    /// One bit for each attribute.
    read: &'a Cell<u64>,
}

impl<'a, 'g, 'b> Call<'a, 'g, 'b> {
    pub fn new(
        importer: &'a Importer<'g, 'b>,
        node: &'g NodeDef,
        items: Vec<Item<'b>>,
        read: &'a Cell<u64>,
    ) -> Self {
        Self {
            importer,
            b: importer.b,
            node,
            items,
            read,
        }
    }

    /// The same node with other inputs.
    pub fn with(&self, items: Vec<Item<'b>>) -> Self {
        Self { items, ..*self }
    }

    /// The op's name.
    pub fn kind(&self) -> &'g str {
        &self.node.op
    }

    /// An attribute that no rule read may change the result, so it is a refusal rather than a guess.
    pub fn check_all_read(&self) -> Result<()> {
        let unread = self.node.attr.iter().enumerate().find(|&(at, entry)| {
            let is_type = entry.value.r#type.is_some()
                || entry
                    .value
                    .list
                    .as_deref()
                    .is_some_and(|list| !list.r#type.is_empty() || entry.key.starts_with('T'));
            let is_inert = entry.key.starts_with('_')
                || INERT.contains(&&*entry.key)
                || is_type && !CHOOSING.contains(&&*entry.key);
            !is_inert && self.read.get() >> at.min(63) & 1 == 0
        });
        unread.map_or(Ok(()), |(_, entry)| {
            Err(Finding::unsupported(format!(
                "the attribute '{}' of {} is not understood",
                entry.key,
                self.kind()
            )))
        })
    }

    pub fn item(&self, position: usize) -> Result<Item<'b>> {
        self.items
            .get(position)
            .cloned()
            .ok_or_else(|| Finding::invalid(format!("input {position} is missing")))
    }

    /// An input with old-style variables read.
    pub fn data(&self, position: usize) -> Result<Item<'b>> {
        Ok(self.importer.dereferenced(self.item(position)?))
    }

    /// An input that is a real tensor, or a list.
    pub fn input(&self, position: usize) -> Result<Expr<'b>> {
        match self.data(position)? {
            Item::Value(value) if !value.is_refused() => Ok(value),
            Item::Complex(..) => Err(Finding::unsupported(format!(
                "{} is not supported on complex numbers",
                self.kind()
            ))),
            _ => Err(Finding::unsupported(format!(
                "input {position} is not a tensor"
            ))),
        }
    }

    /// The first `N` inputs.
    pub fn first<const N: usize>(&self) -> Result<[Expr<'b>; N]> {
        let inputs = self.inputs(0..N)?;
        Ok(std::array::from_fn(|position| inputs[position]))
    }

    pub fn inputs(&self, positions: std::ops::Range<usize>) -> Result<Vec<Expr<'b>>> {
        positions.map(|position| self.input(position)).collect()
    }

    pub fn all_inputs(&self) -> Result<Vec<Expr<'b>>> {
        self.inputs(0..self.items.len().max(1))
    }

    pub fn handle(&self, position: usize) -> Result<Handle> {
        match self.item(position)? {
            Item::Handle(handle) => Ok(handle),
            _ => Err(Finding::unsupported(
                "it is not fixed which variable or table this node uses",
            )),
        }
    }

    fn varies<T>(what: &str) -> Result<T> {
        Err(Finding::unsupported(format!(
            "the {what} must be known before the model runs, and is computed"
        )))
    }

    /// An input that must be constant integers.
    pub fn fixed_ints(&self, position: usize, what: &str) -> Result<Vec<i64>> {
        let input = self.input(position)?;
        match input.fact().ints() {
            Some(ints) => Ok(ints),
            None if input.rank() == Some(1) && self.input(0)?.rank().is_none() => {
                Err(Finding::unknown_rank())
            }
            None => Self::varies(what),
        }
    }

    /// An input that must be one constant integer.
    pub fn fixed_int(&self, position: usize, what: &str) -> Result<i64> {
        match self.fixed_ints(position, what)?[..] {
            [int] if int.unsigned_abs() <= i32::MAX as u64 => Ok(int),
            _ => Err(Finding::invalid(format!(
                "the {what} is not one small number"
            ))),
        }
    }

    /// An input that must be constant strings.
    pub fn fixed_strings(&self, position: usize, what: &str) -> Result<Vec<Bytes>> {
        let strings = self
            .input(position)?
            .constant()
            .map(|tensor| tensor.strings().to_vec());
        strings
            .filter(|strings| !strings.is_empty())
            .map_or_else(|| Self::varies(what), Ok)
    }

    pub fn attr(&self, name: &str) -> Option<&'g AttrValue> {
        let at = self.node.attr.iter().rposition(|entry| entry.key == name)?;
        self.read.set(self.read.get() | 1 << at.min(63));
        Some(&self.node.attr[at].value)
    }

    /// Marks attributes that do not matter to this op.
    pub fn ignore(&self, names: &[&str]) -> &Self {
        names.iter().for_each(|name| _ = self.attr(name));
        self
    }

    /// Marks all attributes, for an op whose meaning here is not in them.
    pub fn ignore_all(&self) -> &Self {
        self.read.set(u64::MAX);
        self
    }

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
        usize::try_from(self.int(name, -1))
            .ok()
            .filter(|&count| count <= 1 << 16)
            .ok_or_else(|| Self::missing(name))
    }

    pub fn float(&self, name: &str, default: f32) -> f32 {
        self.attr(name).and_then(|value| value.f).unwrap_or(default)
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.attr(name).and_then(|value| value.b).unwrap_or(default)
    }

    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.attr(name)?.s.clone()
    }

    pub fn text(&self, name: &str, default: &'g str) -> &'g str {
        self.attr(name)
            .and_then(|value| value.s.as_deref())
            .map_or(default, |bytes| str::from_utf8(bytes).unwrap_or("?"))
    }

    pub fn list(&self, name: &str) -> &'g ListValue {
        static EMPTY: std::sync::LazyLock<ListValue> = std::sync::LazyLock::new(ListValue::default);
        self.attr(name)
            .and_then(|value| value.list.as_deref())
            .unwrap_or(&EMPTY)
    }

    pub fn data_type(&self, name: &str) -> Option<DataType> {
        self.attr(name)?.r#type.map(DataType)
    }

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

    pub fn function(&self, name: &str) -> Result<&'g str> {
        self.attr(name)
            .and_then(|value| Some(&*value.func.as_ref()?.name))
            .ok_or_else(|| Self::missing(name))
    }

    /// The refusal of an attribute's value.
    pub fn unsupported<T>(&self, name: &str, value: impl std::fmt::Display) -> Result<T> {
        Err(Finding::unsupported(format!(
            "{} is not supported with {name} = {value}",
            self.kind()
        )))
    }
}
