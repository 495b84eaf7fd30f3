//! Writes any Keras model as a `.keras` file of Keras 3.

use unmoor_formats::{Location, Piece};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Finding, Model};
use unmoor_options::Request;
use unmoor_upgrade::{Purpose, upgrade};

use super::Written;
use crate::call::Refusal;
use crate::destination::{Destination, cannot_write};
use crate::open_model::OpenModel;
use crate::tensor::Ends;

/// The files of the archive, by name.
type Members = Vec<(String, Vec<Piece>)>;

pub(super) fn write(
    model: &OpenModel,
    output: &Destination,
    request: &Request,
) -> Result<Written, Refusal> {
    let keras = model.source.as_keras(request)?;
    let source = keras.source();
    let as_they_are = |is_kept: bool| match request.inputs()[..] {
        [] => source.keras_3_members(|_| is_kept),
        _ => Ok(None),
    };
    let copied = |files| -> Result<_, Finding> {
        let imported = source
            .import(request, None)
            .ok()
            .map(|imported| imported.model);
        Ok((copies_of(files)?, Vec::new(), imported))
    };
    let (members, warnings, imported) = match as_they_are(false)? {
        Some(files) => copied(files)?,
        None => match upgrade(source, request, &Purpose::File) {
            Ok((upgraded, imported)) => {
                let at_output = |fault: Finding| fault.at(output.path().display());
                let members = upgraded.members().map_err(at_output)?;
                (members, upgraded.warnings, imported)
            }
            // A file of Keras 3 keeps the Lambdas that no ops can stand for.
            Err(refusals) => copied(as_they_are(true)?.ok_or(Refusal(refusals))?)?,
        },
    };
    let members: Vec<_> = members
        .iter()
        .map(|(name, pieces)| (&**name, &pieces[..]))
        .collect();
    let staged = output.stage_zip(&members)?;
    keras.verify()?;
    let mut written = Written {
        ends: imported.as_ref().map(ends_in_keras).unwrap_or_default(),
        opset: None,
        files: vec![output.path().to_owned()],
        warnings,
    };
    written.check_warnings(request)?;
    model.check_result_holds()?;
    staged.commit().map_err(cannot_write)?;
    Ok(written)
}

fn copies_of(files: Vec<(String, Location)>) -> Result<Members, Finding> {
    let mut members = Members::new();
    for (name, file) in files {
        let blob = file.read()?;
        // As a tensor, it is copied in blocks.
        let bytes = Tensor::from_bytes(DType::U8, vec![blob.len()], blob);
        members.push((name, bytes.into_iter().map(Piece::Tensor).collect()));
    }
    Ok(members)
}

fn ends_in_keras(model: &Model) -> Ends {
    let mut ends = Ends::of(model);
    // A stateful layer keeps its states inside a Keras model.
    let states = ends
        .outputs
        .extract_if(.., |output| output.name.ends_with("/updated"))
        .count();
    ends.inputs
        .truncate(ends.inputs.len().saturating_sub(states));
    for end in ends.inputs.iter_mut().chain(&mut ends.outputs) {
        end.name = end.name.replace('/', "_");
    }
    ends
}
