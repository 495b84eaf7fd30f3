//! ONNX cannot parse tf.Example records. Where they are the model's input, their features become
//! its inputs instead.

use std::ops::Range;

use bytes::Bytes;
use unmoor_formats::proto::DataType;
use unmoor_graph::{DType, Dim};
use unmoor_model::Finding;

use super::Table;
use crate::import::call::{Call, missing};
use crate::import::{Outputs, Result};

pub const RULES: Table = &[("ParseExample ParseExampleV2 ParseSingleExample", features)];

/// The names of the features, by their kind.
struct Keys {
    sparse: Vec<Bytes>,
    dense: Vec<Bytes>,
    ragged: Vec<Bytes>,
}

impl Keys {
    fn of(call: &Call) -> Result<Self> {
        let one_in_each = |positions: Range<usize>| -> Result<Vec<Bytes>> {
            positions
                .map(|position| call.fixed_string(position, "key"))
                .collect()
        };
        let all_in = |position| call.fixed_strings(position, "keys").unwrap_or_default();
        Ok(match call.op() {
            "ParseExample" => {
                let first_dense = 2 + call.count("Nsparse")?;
                let end = first_dense + call.count("Ndense")?;
                Self {
                    sparse: one_in_each(2..first_dense)?,
                    dense: one_in_each(first_dense..end)?,
                    ragged: Vec::new(),
                }
            }
            "ParseExampleV2" => Self {
                sparse: all_in(2),
                dense: all_in(3),
                ragged: all_in(4),
            },
            _ => Self {
                sparse: call.list("sparse_keys").s.clone(),
                dense: call.list("dense_keys").s.clone(),
                ragged: Vec::new(),
            },
        })
    }
}

/// The shape of one tensor of a feature.
#[derive(Clone, Copy)]
enum Form {
    /// A row of indices for each value.
    Indices,
    /// A vector of any length.
    Values,
    /// One size for each axis.
    Shape,
    /// The shape that the node declares, after the batch.
    Dense,
}

fn features<'b>(call: &Call<'_, '_, 'b>) -> Result<Outputs<'b>> {
    let b = call.builder();
    call.ignore_all();
    let Keys {
        sparse,
        dense,
        ragged,
    } = Keys::of(call)?;
    let records = call.input(0)?;
    if !call.importer.is_fed(records) {
        let cause = "ONNX cannot parse tf.Example records, and unmoor can replace them with their \
            features only where they are an input of the model";
        return Err(Finding::unsupported(cause));
    }
    let fresh = || b.symbols().fresh();
    // The batch has a size of its own, since the records are no longer there to be measured.
    let is_batch = call.op() != "ParseSingleExample" && records.rank() != Some(0);
    let batch = if is_batch { vec![fresh()] } else { Vec::new() };
    let sparse_rank = Dim::Known(batch.len() as i64 + 1);
    let dims = |form: Form, index: usize| match form {
        Form::Indices => vec![fresh(), sparse_rank],
        Form::Values => vec![fresh()],
        Form::Shape => vec![sparse_rank],
        Form::Dense => {
            let declared = call.list("dense_shapes").shape.get(index);
            let sizes = declared.and_then(|shape| shape.sizes()).unwrap_or_default();
            let dim = |size| if size < 0 { fresh() } else { Dim::Known(size) };
            batch
                .iter()
                .copied()
                .chain(sizes.into_iter().map(dim))
                .collect()
        }
    };

    let mut outputs = Vec::new();
    let mut add = |argument, keys: &[Bytes], suffix: &str, form| -> Result<()> {
        for (index, key) in keys.iter().enumerate() {
            let name = format!("{}{suffix}", String::from_utf8_lossy(key));
            let dtype = feature_type(call, argument, index)?;
            let input = call.importer.feature(&name, dtype, dims(form, index));
            outputs.push((argument, input.into()));
        }
        Ok(())
    };
    add("sparse_indices", &sparse, "/indices", Form::Indices)?;
    add("sparse_values", &sparse, "/values", Form::Values)?;
    add("sparse_shapes", &sparse, "/dense_shape", Form::Shape)?;
    add("dense_values", &dense, "", Form::Dense)?;
    add("ragged_values", &ragged, "/values", Form::Values)?;
    add("ragged_row_splits", &ragged, "/row_splits", Form::Values)?;
    Ok(Outputs::named(outputs))
}

/// The type of one tensor of an output argument.
fn feature_type(call: &Call, argument: &str, index: usize) -> Result<DType> {
    let attribute = match argument {
        "sparse_values" => "sparse_types",
        "dense_values" => "Tdense",
        "ragged_values" => "ragged_value_types",
        "ragged_row_splits" => "ragged_split_types",
        _ => return Ok(DType::I64),
    };
    let listed = call.list(attribute).r#type.get(index);
    listed
        .and_then(|&number| DataType(number).plain())
        .ok_or_else(|| missing(attribute))
}
