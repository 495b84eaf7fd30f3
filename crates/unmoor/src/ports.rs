//! The options that change a model's inputs and outputs after it is imported.

use unmoor_model::{Code, Finding, Model, Port, list_names, suggest};

use crate::Options;

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

/// Applies the options. The warnings are the result.
pub(crate) fn adjust(model: &mut Model, options: &Options) -> Result<Vec<Finding>, Finding> {
    let find =
        |model: &Model, ports: &[Port], renamed: &[String], names: &[String], option: &str| {
            let mut positions = names
                .iter()
                .map(|name| {
                    image(model, ports, renamed, name).map_err(|finding| finding.at(option))
                })
                .collect::<Result<Vec<_>, _>>()?;
            positions.sort_unstable();
            positions.dedup();
            Ok::<_, Finding>(positions)
        };
    for position in find(
        model,
        &model.inputs,
        &options.rename_inputs,
        &options.inputs_as_nchw,
        "--inputs-as-nchw",
    )? {
        model.transpose_input(position, &CHANNELS_FIRST);
    }
    for position in find(
        model,
        &model.outputs,
        &options.rename_outputs,
        &options.outputs_as_nchw,
        "--outputs-as-nchw",
    )? {
        let output = model.builder.expr(model.outputs[position].value);
        model.builder.set_origin(output.origin());
        model.outputs[position].value = output.transpose(&CHANNELS_FIRST).id();
    }
    rename(&mut model.inputs, &options.rename_inputs, "--rename-inputs")?;
    rename(
        &mut model.outputs,
        &options.rename_outputs,
        "--rename-outputs",
    )?;

    // A signature may use one key on both sides. ONNX has one name for each value.
    let is_taken = |output: &&mut Port| {
        model
            .inputs
            .iter()
            .any(|input| input.name == output.name && input.value != output.value)
    };
    let renamed = model.outputs.iter_mut().filter(is_taken).map(|output| {
        let cause = format!(
            "an input has this name too, so the output is called '{}_output'",
            output.name
        );
        let warning = Finding::new(
            Code::RenamedOutput,
            cause,
            "Choose another name with --rename-outputs.",
        )
        .at(&output.name);
        output.name += "_output";
        warning
    });
    Ok(renamed.collect())
}

/// The position of the port with this old or new name, which must be able to hold images.
fn image(model: &Model, ports: &[Port], renamed: &[String], name: &str) -> Result<usize, Finding> {
    let names = || ports.iter().map(|port| &*port.name);
    let position = names().position(|own| {
        own == name || own.strip_suffix(":0") == Some(name) || name.strip_suffix(":0") == Some(own)
    });
    let position = position
        .or_else(|| renamed.iter().position(|new| new == name))
        .filter(|&position| position < ports.len())
        .ok_or_else(|| {
            Finding::new(
                Code::UnknownName,
                format!("'{name}' is not among them"),
                format!(
                    "{}They are: {}.",
                    suggest(name, names()),
                    list_names(names())
                ),
            )
        })?;
    match model.builder.expr(ports[position].value).rank() {
        None | Some(4) => Ok(position),
        Some(rank) => Err(Finding::new(
            Code::InvalidOption,
            format!("'{name}' has {rank} axes, and images have 4"),
            "Leave it out of this option.",
        )),
    }
}

fn rename(ports: &mut [Port], names: &[String], option: &str) -> Result<(), Finding> {
    let are_distinct = names.iter().collect::<std::collections::HashSet<_>>().len() == names.len();
    if !names.is_empty() && (names.len() != ports.len() || !are_distinct) {
        let advice = format!(
            "Give a name of its own to each of: {}.",
            list_names(ports.iter().map(|port| &port.name))
        );
        return Err(Finding::new(
            Code::InvalidOption,
            format!("{} different names are needed", ports.len()),
            advice,
        )
        .at(option));
    }
    ports
        .iter_mut()
        .zip(names)
        .for_each(|(port, name)| port.name.clone_from(name));
    Ok(())
}
