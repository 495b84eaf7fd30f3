//! The inputs of the converted model.

use itertools::Itertools;
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::{Builder, Code, Expr, Finding};

use super::{Request, asked_shape};
use crate::Result;
use crate::config::{Layer, dtype_named};
use crate::layers::Flow;

fn dtype(layer: &Layer) -> Result<DType> {
    let advice = "Save the model with a dense input of numbers or strings.";
    let unsupported = |cause| Finding::new(Code::UnsupportedLayer, cause, advice);
    if layer.flag("sparse", false) {
        return Err(unsupported(
            "this input is sparse, and unmoor converts only dense inputs",
        ));
    }
    let dtype = layer.policy().map_or(Some(DType::F32), dtype_named);
    dtype.ok_or_else(|| unsupported("ONNX has no data type for this input"))
}

/// The shape that the file gives an input, negative where it is open.
fn declared_shape(layer: &Layer) -> Option<Vec<i64>> {
    let sizes = layer.option("batch_shape")?.as_array()?.iter();
    sizes
        .map(|size| {
            if size.is_null() {
                Some(-1)
            } else {
                size.as_i64()
            }
        })
        .collect()
}

fn shape(layer: &Layer, given: Option<Vec<i64>>) -> Result<Vec<i64>> {
    let name = &layer.name;
    match (given, declared_shape(layer)) {
        (Some(given), Some(declared)) if given.len() != declared.len() => {
            let cause = format!(
                "'{name}' has {} axes, and the shape given has {}",
                declared.len(),
                given.len()
            );
            let advice =
                "Give a size for every axis, starting with the batch axis. -1 leaves a size open.";
            Err(Finding::new(Code::InvalidOption, cause, advice).at("--inputs"))
        }
        (Some(given), _) => Ok(given),
        (None, Some(declared)) => Ok(declared),
        (None, None) => {
            let cause = "the file does not give the shape of this input";
            let advice = format!("Give the shape, as in --inputs '{name}[-1,28,28,1]'.");
            Err(Finding::new(Code::UnknownRank, cause, advice))
        }
    }
}

fn input<'b>(b: &'b Builder, layer: &Layer, request: &Request, batch: Dim) -> Result<Expr<'b>> {
    let dtype = dtype(layer)?;
    let dim = |(axis, size): (usize, i64)| match size {
        0.. => Dim::Known(size),
        _ if axis == 0 => batch,
        _ => b.symbols().fresh(),
    };
    let sizes = shape(layer, asked_shape(request, &layer.name))?;
    let dims = sizes.into_iter().enumerate().map(dim).collect_vec();
    Ok(b.input_like(Fact::new(dtype, dims)))
}

/// Makes an input of the model for each input layer. They share the size of their batch.
pub fn declare<'b>(b: &'b Builder, layers: &[&Layer], request: &Request) -> Result<Vec<Flow<'b>>> {
    let batch = b.symbols().fresh();
    let mut inputs = Vec::new();
    for layer in layers {
        b.enter(&layer.name, "InputLayer");
        let input = input(b, layer, request, batch).map_err(|fault| fault.at(&layer.name))?;
        inputs.push(input.into());
    }
    Ok(inputs)
}
