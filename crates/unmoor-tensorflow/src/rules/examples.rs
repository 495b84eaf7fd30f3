//! ONNX cannot parse tf.Example records. Where they are the model's input, their features are instead.

use bytes::Bytes;
use unmoor_formats::proto::DataType;
use unmoor_graph::{DType, Dim};
use unmoor_model::{Expr, Finding};

use crate::import::{Call, Outputs, Result};

rules! {
    "ParseExample" => |op| {
        let (sparse, dense) = (op.count("Nsparse")?, op.count("Ndense")?);
        let keys = |positions: std::ops::Range<usize>| positions.map(|at| Ok(op.fixed_strings(at, "key")?.remove(0))).collect::<Result<Vec<_>>>();
        features(op, [keys(2..2 + sparse)?, keys(2 + sparse..2 + sparse + dense)?, Vec::new()])?
    },
    "ParseExampleV2" => |op| features(op, [2, 3, 4].map(|at| op.fixed_strings(at, "keys").unwrap_or_default()))?,
    "ParseSingleExample" => |op| features(op, [op.list("sparse_keys").s.clone(), op.list("dense_keys").s.clone(), Vec::new()])?,
}

/// Inputs for the sparse, the dense and the ragged keys.
fn features<'b>(
    op: &Call<'_, '_, 'b>,
    [sparse, dense, ragged]: [Vec<Bytes>; 3],
) -> Result<Outputs<'b>> {
    let (b, records) = (op.b, op.ignore_all().input(0)?);
    if !op.importer.is_fed(records) {
        return Err(Finding::unsupported(
            "ONNX cannot parse tf.Example records, and these are not the model's input",
        ));
    }
    let fresh = || b.symbols().fresh();
    // A size of its own, since the records are no longer there to be measured.
    let is_batch = op.kind() != "ParseSingleExample" && records.rank() != Some(0);
    let batch: Vec<Dim> = is_batch.then(fresh).into_iter().collect();
    let rank = Dim::Known(batch.len() as i64 + 1);

    let parts = |keys: &[Bytes],
                 suffix: &str,
                 types: Option<&str>,
                 shape: &dyn Fn(usize) -> Vec<Dim>|
     -> Result<Vec<Expr<'b>>> {
        let part = |(at, key): (usize, &Bytes)| {
            let dtype = types.map_or(Some(DType::I64), |name| {
                DataType(*op.list(name).r#type.get(at)?).plain()
            });
            let dtype = dtype.ok_or_else(|| Call::missing(types.unwrap_or_default()))?;
            Ok(op.importer.feature(
                &format!("{}{suffix}", String::from_utf8_lossy(key)),
                dtype,
                shape(at),
            ))
        };
        keys.iter().enumerate().map(part).collect()
    };
    let dense_shape = |at: usize| {
        let sizes = op
            .list("dense_shapes")
            .shape
            .get(at)
            .and_then(|shape| shape.sizes())
            .unwrap_or_default();
        batch
            .iter()
            .copied()
            .chain(
                sizes
                    .into_iter()
                    .map(|size| if size < 0 { fresh() } else { Dim::Known(size) }),
            )
            .collect()
    };
    Ok(Outputs::grouped([
        (
            "sparse_indices",
            parts(&sparse, "/indices", None, &|_| vec![fresh(), rank])?,
        ),
        (
            "sparse_values",
            parts(&sparse, "/values", Some("sparse_types"), &|_| vec![fresh()])?,
        ),
        (
            "sparse_shapes",
            parts(&sparse, "/dense_shape", None, &|_| vec![rank])?,
        ),
        (
            "dense_values",
            parts(&dense, "", Some("Tdense"), &dense_shape)?,
        ),
        (
            "ragged_values",
            parts(&ragged, "/values", Some("ragged_value_types"), &|_| {
                vec![fresh()]
            })?,
        ),
        (
            "ragged_row_splits",
            parts(&ragged, "/row_splits", Some("ragged_split_types"), &|_| {
                vec![fresh()]
            })?,
        ),
    ]))
}
