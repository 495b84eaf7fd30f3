//! The options that change a model's inputs and outputs after it is imported.

use std::collections::{BTreeSet, HashSet};

use unmoor_model::{Code, Finding, Model, Port, list_names, suggest};
use unmoor_options::Request;

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// Applies the options. The warnings are the result.
pub(crate) fn adjust(model: &mut Model, request: &Request) -> Result<Vec<Finding>, Finding> {
    let at = |flag| move |finding: Finding| finding.at(flag);
    let input_names = request.rename_inputs();
    let output_names = request.rename_outputs();

    let turned = images(model, &model.inputs, input_names, request.inputs_as_nchw());
    for position in turned.map_err(at("--inputs-as-nchw"))? {
        model.transpose_input(position, &CHANNELS_FIRST);
    }
    let turned = images(
        model,
        &model.outputs,
        output_names,
        request.outputs_as_nchw(),
    );
    for position in turned.map_err(at("--outputs-as-nchw"))? {
        let output = model.builder.expr(model.outputs[position].value);
        model.builder.set_origin(output.origin());
        model.outputs[position].value = output.transpose(&CHANNELS_FIRST).id();
    }
    rename(&mut model.inputs, input_names).map_err(at("--rename-inputs"))?;
    rename(&mut model.outputs, output_names).map_err(at("--rename-outputs"))?;
    Ok(rename_clashing_outputs(model))
}

/// A signature may use one key on both sides. ONNX has one name for each value.
fn rename_clashing_outputs(model: &mut Model) -> Vec<Finding> {
    let mut warnings = Vec::new();
    for output in &mut model.outputs {
        let name = &output.name;
        let clashes = |input: &Port| input.name == *name && input.value != output.value;
        if model.inputs.iter().any(clashes) {
            let new_name = format!("{name}_output");
            let cause = format!("an input has this name too, so the output is called '{new_name}'");
            let advice = "Choose another name with --rename-outputs.";
            warnings.push(Finding::new(Code::RenamedOutput, cause, advice).at(name));
            output.name = new_name;
        }
    }
    warnings
}

/// The positions of the ports with these old or new names. They must be able to hold images.
fn images(
    model: &Model,
    ports: &[Port],
    new_names: &[String],
    wanted: &[String],
) -> Result<BTreeSet<usize>, Finding> {
    let mut positions = BTreeSet::new();
    for name in wanted {
        let position = find(ports, new_names, name)?;
        if let Some(rank) = model.builder.expr(ports[position].value).rank()
            && rank != 4
        {
            let cause = format!(
                "'{name}' has {rank} axes, but only an image with 4 axes can be changed to NCHW"
            );
            let advice = "Leave it out of this option.";
            return Err(Finding::new(Code::InvalidOption, cause, advice));
        }
        positions.insert(position);
    }
    Ok(positions)
}

fn find(ports: &[Port], new_names: &[String], name: &str) -> Result<usize, Finding> {
    let names = || ports.iter().map(|port| &*port.name);
    let is_meant = |own: &str| {
        own == name || own.strip_suffix(":0") == Some(name) || name.strip_suffix(":0") == Some(own)
    };
    let by_new_name = || {
        new_names
            .iter()
            .take(ports.len())
            .position(|new| new == name)
    };
    names()
        .position(is_meant)
        .or_else(by_new_name)
        .ok_or_else(|| {
            let cause = format!("'{name}' is not one of the names that this option takes");
            let advice = format!(
                "{}The names are: {}.",
                suggest(name, names()),
                list_names(names())
            );
            Finding::new(Code::UnknownName, cause, advice)
        })
}

fn rename(ports: &mut [Port], names: &[String]) -> Result<(), Finding> {
    if names.is_empty() {
        return Ok(());
    }
    let distinct: HashSet<_> = names.iter().collect();
    if names.len() != ports.len() || distinct.len() != names.len() {
        let cause = format!("this option needs exactly {} different names", ports.len());
        let old_names = list_names(ports.iter().map(|port| &port.name));
        let advice = format!("Give one new name, in this order, for each of: {old_names}.");
        return Err(Finding::new(Code::InvalidOption, cause, advice));
    }
    for (port, name) in ports.iter_mut().zip(names) {
        port.name.clone_from(name);
    }
    Ok(())
}
