//! Any Keras model as Keras 3 has it: a `.keras` file, or the parts from which the Python package builds it.

use std::collections::BTreeMap;
use std::path::Path;

use unmoor_formats::checkpoint::Checkpoint;
use unmoor_formats::{Location, Piece, Staged};
use unmoor_graph::{Blob, DType, Tensor};
use unmoor_keras::Request;
use unmoor_model::{Code, Finding};
use unmoor_upgrade::{Purpose, upgrade};

use crate::convert::cannot_write;
use crate::error::{Refusal, guarded};
use crate::sources::{Source, refuse_options, shaped_inputs};
use crate::{Converted, Error, Options, Severity, TensorInfo, open};

/// A model as Keras describes it, with the checkpoint that holds its weights if there is one.
pub(crate) type KerasModel = (unmoor_keras::Source, Option<Checkpoint>);

/// Refuses the first option that means nothing for a `.keras` file.
pub(crate) fn check_options(options: &Options) -> Result<(), Finding> {
    let given = [
        ("--outputs", !options.outputs.is_empty()),
        ("--signature_def", options.signature.is_some()),
        ("--tag", options.tags.is_some()),
        ("--concrete_function", options.concrete_function.is_some()),
        ("--vec-normalize", options.vec_normalize.is_some()),
        ("--activation", options.activation.is_some()),
        ("--output_frozen_graph", options.frozen_graph.is_some()),
        ("--opset", options.opset.is_some()),
        ("--float16", options.float16),
        ("--inputs-as-nchw", !options.inputs_as_nchw.is_empty()),
        ("--outputs-as-nchw", !options.outputs_as_nchw.is_empty()),
        ("--rename-inputs", !options.rename_inputs.is_empty()),
        ("--rename-outputs", !options.rename_outputs.is_empty()),
        ("--use-graph-names", options.use_graph_names),
        ("--use_default", !options.use_default.is_empty()),
        ("--ignore_default", !options.ignore_default.is_empty()),
        ("--custom-ops", !options.custom_ops.is_empty()),
        ("--continue_on_error", options.keep_unknown_ops),
        ("--extra_opset", !options.extra_opsets.is_empty()),
        ("--large_model", options.external_data),
    ];
    refuse_options(&given, "when a .keras file is written")
}

fn verify(checkpoint: Option<Checkpoint>) -> Result<(), Finding> {
    Ok(checkpoint.iter().try_for_each(Checkpoint::verify)?)
}

fn as_piece(blob: Blob) -> Vec<Piece> {
    Vec::from_iter(Tensor::from_bytes(DType::U8, vec![blob.len()], blob).map(Piece::Tensor))
}

pub(crate) fn write(
    source: Box<dyn Source>,
    output: &Path,
    options: &Options,
) -> Result<Converted, Refusal> {
    let (source, checkpoint) = source.into_keras(options)?;
    let request = Request {
        inputs: shaped_inputs(options),
        outputs: Vec::new(),
    };
    let (members, warnings, ends) = match source
        .keras_3_members()?
        .filter(|_| request.inputs.is_empty())
    {
        Some(files) => {
            let read = |(name, file): (String, Location)| Ok((name, as_piece(file.read()?)));
            let members = files
                .into_iter()
                .map(read)
                .collect::<Result<Vec<_>, Finding>>()?;
            (
                members,
                Vec::new(),
                source.import(&request).ok().map(|imported| imported.model),
            )
        }
        None => {
            let (upgraded, ends) = upgrade(&source, &request, &Purpose::File).map_err(Refusal)?;
            (
                upgraded
                    .members()
                    .map_err(|fault| fault.at(output.display()))?,
                upgraded.warnings,
                ends,
            )
        }
    };
    let members: Vec<_> = members
        .iter()
        .map(|(name, pieces)| (&**name, &pieces[..]))
        .collect();
    let staged = Staged::write_zip(output, &members).map_err(cannot_write)?;
    verify(checkpoint)?;
    staged.commit().map_err(cannot_write)?;
    let [mut inputs, mut outputs] = ends.as_ref().map(TensorInfo::of_model).unwrap_or_default();
    // A stateful layer keeps its states inside a Keras model.
    let states = outputs
        .extract_if(.., |output| output.name.ends_with("/updated"))
        .count();
    inputs.truncate(inputs.len().saturating_sub(states));
    inputs
        .iter_mut()
        .chain(&mut outputs)
        .for_each(|end| end.name = end.name.replace('/', "_"));
    let warnings = crate::Finding::all(Severity::Warning, warnings);
    Ok(Converted {
        inputs,
        outputs,
        opset: None,
        files: vec![output.to_owned()],
        warnings,
    })
}

/// What the Python package builds a live model from. It may change in any release.
#[doc(hidden)]
#[derive(Default)]
pub struct KerasParts {
    /// For a `.keras` file of Keras 3, its members. The other fields are then empty.
    pub members: Vec<(String, Blob)>,
    pub config: String,
    /// Each with its path, its type and its shape.
    pub arrays: Vec<(String, String, Vec<usize>, Vec<u8>)>,
    pub owners: Vec<Option<usize>>,
    pub warnings: Vec<crate::Finding>,
}

/// Reads the model at a path, or the one in `bytes`, for which the path is only a name in messages.
#[doc(hidden)]
pub fn keras_parts(
    path: &Path,
    bytes: Option<Vec<u8>>,
    options: &Options,
    supplied: BTreeMap<String, bool>,
) -> Result<KerasParts, Error> {
    guarded(path, || {
        let source = match bytes {
            Some(bytes) => open::open_at(
                Location::inside(&Location::on_disk(path), "model", bytes.into()),
                options,
            )?,
            None => open::open(path, options)?,
        };
        let (source, checkpoint) = source.into_keras(options)?;
        if let Some(files) = source.keras_3_members()? {
            let members = files
                .into_iter()
                .map(|(name, file)| Ok((name, file.read()?)));
            return Ok(KerasParts {
                members: members.collect::<Result<_, Finding>>()?,
                ..Default::default()
            });
        }
        let (upgraded, _) =
            upgrade(&source, &Request::default(), &Purpose::Live(supplied)).map_err(Refusal)?;
        let read = |(path, array): (String, Tensor)| {
            if array.dtype() == DType::Str {
                let cause = "this weight holds text, which Keras 3 does not allow";
                return Err(Finding::new(
                    Code::UnsupportedLayer,
                    cause,
                    "Load the model with tf-keras.",
                )
                .at(path));
            }
            // NumPy has no bfloat16, and Keras casts what it is given.
            let array = if array.dtype() == DType::BF16 {
                array.cast(DType::F32)
            } else {
                array
            };
            Ok((
                path,
                array.dtype().to_string(),
                array.shape().to_vec(),
                array.to_bytes(),
            ))
        };
        let arrays = upgraded
            .arrays
            .into_iter()
            .map(read)
            .collect::<Result<_, _>>()?;
        verify(checkpoint)?;
        let warnings = crate::Finding::all(Severity::Warning, upgraded.warnings);
        Ok(KerasParts {
            members: Vec::new(),
            config: upgraded.config,
            arrays,
            owners: upgraded.owners,
            warnings,
        })
    })
}
