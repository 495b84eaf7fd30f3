//! The options of the layer that is called.

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Tensor};
use unmoor_model::Expr;

use super::Call;
use crate::Result;
use crate::config::json;

/// The most that a count or a size among the options may be.
const MAX_SIZE: i64 = i32::MAX as i64;

/// Scalars as a flat tensor, if all are of a kind that fits the type.
fn tensor_of(leaves: &[&Value], dtype: DType) -> Option<Tensor> {
    if dtype == DType::Str {
        let text = |leaf: &&Value| Some(leaf.as_str()?.to_owned().into());
        let texts = leaves.iter().map(text).collect::<Option<_>>()?;
        return Some(Tensor::from_strings(texts));
    }
    let ints: Option<Vec<_>> = leaves.iter().map(|leaf| leaf.as_i64()).collect();
    if let Some(ints) = ints
        && dtype.is_integer()
    {
        return Some(Tensor::from_ints(dtype, ints));
    }
    let number = |leaf: &&Value| json::number(leaf).or(leaf.as_bool().map(f64::from));
    let numbers: Vec<_> = leaves.iter().map(number).collect::<Option<_>>()?;
    Some(Tensor::from_floats(dtype, &numbers))
}

impl<'a, 'b> Call<'a, 'b> {
    pub(crate) fn option(&self, key: &str) -> Option<&'a Value> {
        self.ignore(&[key]);
        self.layer.option(key)
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> bool {
        self.ignore(&[key]);
        self.layer.flag(key, default)
    }

    pub(crate) fn text(&self, key: &str, default: &'a str) -> Result<&'a str> {
        let text = self.option(key).map_or(Some(default), Value::as_str);
        text.ok_or_else(|| self.invalid(key))
    }

    pub(crate) fn number(&self, key: &str, default: f64) -> Result<f64> {
        let number = self.option(key).map_or(Some(default), json::number);
        number.ok_or_else(|| self.invalid(key))
    }

    /// The integers of an option, however they nest.
    pub(crate) fn ints(&self, key: &str) -> Result<Option<Vec<i64>>> {
        let Some(value) = self.option(key) else {
            return Ok(None);
        };
        let int = |leaf| match json::integer(leaf) {
            Some(int) if (-MAX_SIZE..=MAX_SIZE).contains(&int) => Ok(int),
            _ => Err(self.invalid(key)),
        };
        Ok(Some(
            json::leaves(value).into_iter().map(int).try_collect()?,
        ))
    }

    /// A positive integer for each of so many axes. One stands for all.
    pub(crate) fn sizes(&self, key: &str, count: usize, default: Option<i64>) -> Result<Vec<i64>> {
        match self.ints(key)?.or(default.map(|size| vec![size])) {
            Some(sizes) if sizes.iter().any(|&size| size <= 0) => Err(self.invalid(key)),
            Some(sizes) if sizes.len() == count => Ok(sizes),
            Some(sizes) if sizes.len() == 1 => Ok(sizes.repeat(count)),
            _ => Err(self.invalid(key)),
        }
    }

    /// A positive integer.
    pub(crate) fn size(&self, key: &str) -> Result<i64> {
        Ok(self.sizes(key, 1, None)?[0])
    }

    /// A positive integer that has a default.
    pub(crate) fn size_or(&self, key: &str, default: i64) -> Result<i64> {
        Ok(self.sizes(key, 1, Some(default))?[0])
    }

    /// A positive integer, if the option is set.
    pub(crate) fn optional_size(&self, key: &str) -> Result<Option<i64>> {
        match self.option(key) {
            Some(_) => self.size(key).map(Some),
            None => Ok(None),
        }
    }

    /// The axes of `x` that an option names, counted from the start and sorted. The last axis, if
    /// the option is not there.
    pub(crate) fn axes(&self, key: &str, x: Expr) -> Result<Vec<i64>> {
        let mut axes = self.ints(key)?.unwrap_or(vec![-1]);
        for axis in &mut axes {
            *axis = x.fact().axis(*axis).ok_or_else(|| self.invalid(key))? as i64;
        }
        Ok(axes.into_iter().sorted().dedup().collect())
    }

    /// The one axis of `x` that an option names.
    pub(crate) fn axis(&self, key: &str, x: Expr) -> Result<i64> {
        let sole = self.axes(key, x)?.into_iter().exactly_one();
        sole.map_err(|_| self.invalid(key))
    }

    /// Nested lists of numbers, truths or texts as a constant.
    pub(crate) fn array(&self, json: &Value, dtype: DType) -> Option<Expr<'b>> {
        let leaves = json::leaves(json);
        self.b.count_work(leaves.len() / 16);
        let tensor = tensor_of(&leaves, dtype)?;
        let shape = json::shape(json);
        let count = shape.iter().copied().try_fold(1, usize::checked_mul)?;
        (count == tensor.len()).then(|| self.b.constant(tensor.reshape(&shape)))
    }

    /// An option as a constant.
    pub(crate) fn constant(&self, key: &str, dtype: DType) -> Result<Expr<'b>> {
        let constant = self.option(key).and_then(|json| self.array(json, dtype));
        constant.ok_or_else(|| self.invalid(key))
    }
}
