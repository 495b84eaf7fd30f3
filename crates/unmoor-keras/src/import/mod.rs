//! Builds a model from its layers.

mod cuts;
mod inputs;
mod outline;
mod outputs;
mod ragged;
mod releases;
mod shapes;
mod walk;

use cuts::Cuts;
use itertools::Itertools;
pub use releases::differences;
use unmoor_model::{Builder, Code, Finding, Imported, Live, Model, Port, list_names, suggest};
pub use unmoor_options::Request;
pub use walk::Done;
use walk::Importer;

use crate::Result;
use crate::config::{Layer, size_of};
use crate::layers::{self, INPUT, SavedModels, State, Walker};
use crate::version::Version;

/// How many nodes of a graph a layer may stand for.
const NODES_PER_LAYER: usize = 16;

/// The shape that a request gives an input, negative where that stays open.
pub fn asked_shape(request: &Request, input: &str) -> Option<Vec<i64>> {
    let mut inputs = request.shaped_inputs().into_iter();
    let (_, shape) = inputs.find(|(typed, _)| meanings(typed).contains(&input))?;
    shape
}

/// The names that a user may mean. Those who come from TensorFlow add `:0`.
fn meanings(typed: &str) -> impl Iterator<Item = &str> {
    std::iter::once(typed).chain(typed.strip_suffix(":0"))
}

fn unknown_name(option: &str, what: &str, typed: &str, names: &[&str]) -> Finding {
    let cause = format!("the model has no {what} '{typed}'");
    let suggestion = suggest(typed, names.iter().copied());
    let advice = format!("{suggestion}It has: {}.", list_names(names));
    Finding::new(Code::UnknownName, cause, advice).at(option)
}

fn check_input_names(root: &Layer, request: &Request) -> Result<()> {
    for (typed, _) in &request.shaped_inputs() {
        let inputs = root.inner.iter().filter(|layer| layer.is(&INPUT));
        let names = inputs
            .map(|layer| layer.name.clone())
            .chain(cuts::paths(root, ""));
        let names = names.collect_vec();
        let names = names.iter().map(String::as_str).collect_vec();
        if !meanings(typed).any(|name| names.contains(&name)) {
            return Err(unknown_name("--inputs", "input or layer", typed, &names));
        }
    }
    Ok(())
}

/// Whether a request makes a model start after one of its layers.
pub fn is_cut(root: &Layer, request: &Request) -> bool {
    !Cuts::asked_of(root, request).is_empty()
}

fn state_warning(states: &[State]) -> Finding {
    let cause = "the model keeps these states from call to call, so each has become an extra \
        input NAME and an extra output NAME/updated";
    let advice = "Feed each output NAME/updated to the input NAME in the next call. Start from \
        zeros, as after reset_states().";
    let names = states.iter().map(|state| &state.name);
    Finding::new(Code::StateInputs, cause, advice).at_all(names)
}

fn first_misfit(imported: &Imported) -> Option<Finding> {
    let mut refusals = imported.model.refusals().into_iter();
    refusals.find(|fault| fault.code == Code::WeightsDoNotFit)
}

/// Builds a model whose layers have their weights.
pub fn import(
    root: &Layer,
    version: Version,
    request: &Request,
    saved_models: Option<&dyn SavedModels>,
) -> Result<Imported> {
    let imported = build(root, version, request, saved_models)?;
    if request
        .shaped_inputs()
        .iter()
        .all(|(_, shape)| shape.is_none())
    {
        return Ok(imported);
    }
    let Some(misfit) = first_misfit(&imported) else {
        return Ok(imported);
    };
    // The weights are not at fault if they fit the shapes that the file gives, or it gives none.
    let is_bound = root.descendants().iter().all(|layer| layer.weights.is_ok());
    let as_saved = build(root, version, &Request::default(), saved_models);
    if !is_bound || as_saved.is_ok_and(|as_saved| first_misfit(&as_saved).is_some()) {
        return Ok(imported);
    }
    let Finding { place, cause, .. } = misfit;
    let cause = format!("the shape given does not suit the weights of {place}: {cause}");
    let advice = "Give the shape that the model was trained with. Only sizes that no weight \
        depends on can change.";
    Err(Finding::new(Code::InvalidOption, cause, advice).at("--inputs"))
}

/// What each call in a model gives for the inputs that the model declares.
pub fn outputs_of_calls<'b>(b: &'b Builder, model: &Layer, version: Version) -> Option<Done<'b>> {
    let network = model.network.as_ref()?;
    b.allow_for(model.descendants().len() * NODES_PER_LAYER);
    let input_layers = network.inputs.iter().map(|&at| &model.inner[at]);
    let fed = inputs::declare(b, &input_layers.collect_vec(), &Request::default()).ok()?;
    let importer = Importer::new(b, version, Cuts::default(), None);
    importer.make_calls(model, network, "", &fed, false).ok()
}

fn build(
    root: &Layer,
    version: Version,
    request: &Request,
    saved_models: Option<&dyn SavedModels>,
) -> Result<Imported> {
    layers::check_class(root)?;
    let (Some(network), [_, _, ..]) = (&root.network, &root.inner[..]) else {
        let cause = "the file does not describe a model with layers";
        let advice = "Save a Sequential or functional model.";
        return Err(Finding::new(Code::EmptyGraph, cause, advice));
    };
    let builder = Builder::default();
    let b = &builder;
    let layers = root.descendants();
    b.allow_for(layers.len() * NODES_PER_LAYER);
    request.recording.start(b);
    check_input_names(root, request)?;
    let importer = Importer::new(b, version, Cuts::asked_of(root, request), saved_models);

    let input_layers = network.inputs.iter().map(|&at| &root.inner[at]);
    let input_layers = input_layers.collect_vec();
    let mut fed = inputs::declare(b, &input_layers, request).map_err(|fault| {
        // Asking for a shape would only lead to the next refusal.
        let mut classes = root
            .inner
            .iter()
            .map(|layer| (layer, layers::check_class(layer)));
        match classes.find(|(_, checked)| checked.is_err()) {
            Some((layer, Err(first))) if fault.code == Code::UnknownRank => first.at(&layer.name),
            _ => fault,
        }
    })?;
    let mut own_ports = Vec::new();
    for (layer, flow) in input_layers.iter().zip(&mut fed) {
        if !layer.flag("ragged", false) {
            own_ports.push(Port::new(&layer.name, flow.value));
            continue;
        }
        b.enter(&layer.name, "InputLayer");
        let declared = importer.ragged.declare(&layer.name, flow.value);
        let (ports, padded) = declared.map_err(|fault| fault.at(&layer.name))?;
        own_ports.extend(ports);
        *flow = padded.into();
    }
    let results = importer.run(root, "", &fed, false)?;
    b.check_size().map_err(|finding| finding.at(&root.name))?;
    // The last layer of a Sequential is one end, however many outputs it has.
    let ends = network.outputs.iter().cycle();
    let names = ends.map(|end| &*root.inner[end.layer].name);
    let outputs = outputs::named(names, &results);
    let mut outputs = outputs::picked(outputs, &importer.results(), request)?;

    importer.ragged.check_outputs(&outputs)?;

    let live = Live::of(outputs.iter().map(|port| b.expr(port.value)));
    let is_whole = request.outputs().is_empty() && importer.cuts.is_empty();
    let mut inputs = own_ports;
    inputs.retain(|port| is_whole || live.uses(port.value) > 0);
    let after_cuts = importer.cuts.inputs().into_iter();
    inputs.extend(after_cuts.filter(|port| live.uses(port.value) > 0));
    let mut states = importer.context().states.take();
    states.retain(|state| live.uses(state.input.id()) > 0);
    for state in &states {
        inputs.push(Port::new(&state.name, state.input));
        outputs.push(Port::new(format!("{}/updated", state.name), state.latest));
    }
    let mut warnings = Vec::new();
    if !states.is_empty() {
        warnings.push(state_warning(&states));
    }
    drop((live, importer));

    let model = Model {
        builder,
        inputs,
        outputs,
        defaults: Vec::new(),
    };
    warnings.extend(model.take_warnings());
    let weights = layers.iter().flat_map(|layer| &layer.weights);
    Ok(Imported {
        metadata: Vec::new(),
        model,
        warnings,
        hint: None,
        parameters: Some(size_of(weights.flat_map(|weights| weights.values()))),
    })
}
