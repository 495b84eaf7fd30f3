//! Between the integers that a file stores and the real numbers that they stand for.

use itertools::Itertools;
use unmoor_formats::lite::{self, Declaration, Element};
use unmoor_graph::{DType, Tensor};
use unmoor_model::ops::Grid;
use unmoor_model::{Builder, Expr, Finding, Quantisation};
use unmoor_ops::Data;

use crate::Result;

/// A tensor of the file.
#[derive(Clone, Copy)]
pub struct Declared<'f, 'b> {
    pub b: &'b Builder,
    pub own: &'f Declaration,
    /// All tensors of its graph.
    pub others: &'f [Declaration],
}

impl<'b> Declared<'_, 'b> {
    /// The type in which it is stored.
    pub fn dtype(self) -> Result<DType> {
        match self.own.element {
            Element::Plain(dtype) | Element::Packed(dtype, _) => Ok(dtype),
            _ => Err(Finding::unsupported("ONNX has no tensors of this type")),
        }
    }

    /// Its quantisation, even if its integers are wide.
    pub fn quantisation(self) -> Result<Option<Quantisation<'b>>> {
        let (scales, zeros, axis) = match &self.own.quantisation {
            None => return Ok(None),
            Some(lite::Quantisation::Affine {
                scales,
                zeros,
                axis,
            }) => (scales, zeros, *axis),
            Some(_) => return Err(self.unknown_scheme()),
        };
        let dtype = self.dtype()?;
        let (least, greatest) = dtype.bounds();
        let zeros = match zeros[..] {
            [] => vec![0; scales.len()],
            [zero] => vec![zero; scales.len()],
            _ => zeros.clone(),
        };
        let is_valid = zeros.len() == scales.len()
            && zeros
                .iter()
                .all(|&zero| (least..=greatest).contains(&(zero as f64)))
            && scales.iter().all(|scale| scale.is_finite());
        if !is_valid {
            let cause = format!("the quantisation of '{:.80}' is invalid", self.own.name);
            return Err(Finding::invalid(cause));
        }
        self.b.count_work(scales.len() / 64);
        let is_vector = self
            .own
            .shape
            .as_ref()
            .is_some_and(|shape| shape.len() == 1);
        // A bias can claim the axis of its kernel.
        let axis = (scales.len() > 1).then_some(if is_vector { 0 } else { axis });
        let shape = Vec::from_iter(axis.map(|_| scales.len() as i64));
        let scales = scales.iter().copied().map(f64::from).collect_vec();
        Ok(Some(Quantisation {
            grid: Grid {
                axis,
                is_four_bit: matches!(self.own.element, Element::Packed(..)),
                ..Grid::default()
            },
            scale: self.b.floats(DType::F32, &scales).reshape_to(&shape),
            zero: self.b.ints(&zeros).cast(dtype).reshape_to(&shape),
        }))
    }

    /// The quantisation by which ops read and write it. Kernels take int32 and int64 as they are,
    /// except for a bias.
    pub fn narrow_quantisation(self) -> Result<Option<Quantisation<'b>>> {
        if self.dtype().is_ok_and(|dtype| dtype.width() > 2) {
            return Ok(None);
        }
        self.quantisation()
    }

    fn unknown_scheme(self) -> Finding {
        let name = &self.own.name;
        Finding::unsupported(format!(
            "'{name:.80}' is quantised in a way that unmoor does not know"
        ))
    }

    /// Its value, if it is a constant.
    pub fn constant(self) -> Result<Option<Data<'b>>> {
        let tensor = match (&self.own.content, &self.own.shape) {
            (Some(Ok(tensor)), _) => tensor.clone(),
            (Some(Err(cause)), _) => {
                return Err(Finding::invalid(format!(
                    "the tensor '{:.80}' cannot be read: {cause}",
                    self.own.name
                )));
            }
            (None, Some(shape)) if shape.contains(&0) => {
                let zero = self.b.scalar(self.dtype()?, 0.0);
                return Ok(Some(zero.broadcast(self.b.ints(shape)).into()));
            }
            (None, _) => return Ok(None),
        };
        let origin = self.b.origin();
        if !self.own.name.is_empty() {
            self.b.enter(format!("{:.200}", self.own.name), "constant");
        }
        let stored = match self.own.quantisation {
            Some(_) => self.b.quantised_weight(tensor),
            None => self.b.constant(tensor),
        };
        self.b.set_origin(origin);
        Ok(Some(match (self.own.element, &self.own.quantisation) {
            (Element::Complex(_), _) => Data::Complex(stored.at(0, -1), stored.at(1, -1)),
            (_, &Some(lite::Quantisation::Blocks { scales, size })) => {
                self.in_blocks(stored, &self.others[scales], size)?.into()
            }
            _ => self.real(stored)?.into(),
        }))
    }

    /// What weights stand for that have a scale for each run of so many elements.
    fn in_blocks(self, integers: Expr<'b>, scales: &Declaration, size: usize) -> Result<Expr<'b>> {
        let scales = match &scales.content {
            Some(Ok(scales)) if scales.dtype().is_float() && size > 0 => scales,
            _ => return Err(self.unknown_scheme()),
        };
        let count = scales.len();
        let own = Quantisation {
            grid: Grid {
                axis: Some(0),
                is_four_bit: matches!(self.own.element, Element::Packed(..)),
                ..Grid::default()
            },
            scale: self.b.constant(scales.reshape(&[count])).cast(DType::F32),
            zero: self.b.constant(Tensor::zeros(integers.dtype(), &[count])),
        };
        let blocks = own.dequantise(integers.reshape_to(&[count as i64, size as i64]));
        Ok(blocks.reshape(integers.shape()))
    }

    /// What its stored form stands for.
    pub fn real(self, stored: Expr<'b>) -> Result<Expr<'b>> {
        let own = self.narrow_quantisation()?;
        Ok(own.map_or(stored, |own| own.dequantise(stored)))
    }

    /// Its stored form.
    pub fn stored(self, real: Expr<'b>) -> Result<Expr<'b>> {
        let own = self.narrow_quantisation()?;
        Ok(own.map_or(real, |own| own.quantise(real)))
    }

    /// What the model computes with, when it is fed in its stored form.
    pub fn fed(self, stored: Expr<'b>) -> Result<Expr<'b>> {
        Ok(match self.narrow_quantisation()? {
            Some(own) => own.unsigned().round(own.dequantise(stored)),
            None => stored,
        })
    }

    /// What an op's result is once it has been written to this tensor.
    pub fn holding(self, value: Expr<'b>) -> Result<Expr<'b>> {
        if value.is_list() || value.is_refused() {
            return Ok(value);
        }
        if let Some(lite::Quantisation::Blocks { .. }) = self.own.quantisation {
            return Ok(value);
        }
        let Some(own) = self.narrow_quantisation()? else {
            return Ok(value.cast(self.dtype()?));
        };
        if value
            .dequantised_from()
            .is_some_and(|(_, from)| from == own)
        {
            return Ok(value);
        }
        if own.grid.is_four_bit {
            return Err(Finding::unsupported(
                "this op's result is quantised to fewer than eight bits, which unmoor cannot \
                 convert",
            ));
        }
        // On x86, onnxruntime has its integer kernels only for activations in uint8.
        Ok(own.unsigned().round(value.cast(DType::F32)))
    }
}
