//! The inputs and outputs of the converted model.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use serde_json::Value;
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::{
    Builder, Code, Expr, Finding, Imported, Live, Model, Port, list_names, suggest,
};
pub use unmoor_options::Request;

use super::{Flow, Importer, NODES_PER_LAYER, dtype_named};
use crate::config::{Layer, Network};
use crate::version::Version;
use crate::{Result, layers, weights};

/// The names that a user may mean. Those who come from TensorFlow add `:0`.
fn meanings(typed: &str) -> impl Iterator<Item = &str> {
    std::iter::once(typed).chain(typed.strip_suffix(":0"))
}

fn unknown_name(option: &str, what: &str, typed: &str, names: &[&str]) -> Finding {
    let advice = format!(
        "{}It has: {}.",
        suggest(typed, names.iter().copied()),
        list_names(names)
    );
    Finding::new(
        Code::UnknownName,
        format!("the model has no {what} '{typed}'"),
        advice,
    )
    .at(option)
}

fn input<'b>(
    b: &'b Builder,
    layer: &Layer,
    given: Option<&Vec<i64>>,
    batch: Dim,
) -> Result<Expr<'b>> {
    let unsupported = |cause: &str| {
        Finding::new(
            Code::UnsupportedLayer,
            cause,
            "Save the model with a dense input of numbers or strings.",
        )
    };
    if layer.flag("sparse", false) || layer.flag("ragged", false) {
        return Err(unsupported("this input is sparse or ragged"));
    }
    let dtype = layer
        .policy()
        .map_or(Some(DType::F32), dtype_named)
        .ok_or_else(|| unsupported("ONNX lacks this input's type"))?;
    let size = |size: &Value| {
        if size.is_null() {
            Some(-1)
        } else {
            size.as_i64()
        }
    };
    let declared = layer.option("batch_shape").and_then(|shape| {
        shape
            .as_array()?
            .iter()
            .map(size)
            .collect::<Option<Vec<_>>>()
    });
    if let Some((given, declared)) = given
        .zip(declared.as_ref())
        .filter(|(given, declared)| given.len() != declared.len())
    {
        let cause = format!(
            "'{}' has {} axes, and the shape given has {}",
            layer.name,
            declared.len(),
            given.len()
        );
        return Err(Finding::new(
            Code::InvalidOption,
            cause,
            "Give every axis, the batch first.",
        )
        .at("--inputs"));
    }
    let advice = || format!("Give it, as in --inputs '{}[-1,28,28,1]'.", layer.name);
    let shapeless = || {
        Finding::new(
            Code::UnknownRank,
            "the file does not give the shape of this input",
            advice(),
        )
    };
    let dim = |(axis, &size): (usize, &i64)| match size {
        0.. => Dim::Known(size),
        _ if axis == 0 => batch,
        _ => b.symbols().fresh(),
    };
    let shape = given
        .or(declared.as_ref())
        .ok_or_else(shapeless)?
        .iter()
        .enumerate()
        .map(dim)
        .collect_vec();
    Ok(b.input_like(Fact::new(dtype, shape)))
}

fn inputs<'b>(b: &'b Builder, layers: &[&Layer], request: &Request) -> Result<Vec<Flow<'b>>> {
    let names = layers.iter().map(|layer| &*layer.name).collect_vec();
    let shaped_inputs = request.shaped_inputs();
    if let Some((typed, _)) = shaped_inputs
        .iter()
        .find(|(typed, _)| !names.iter().any(|name| meanings(typed).contains(name)))
    {
        return Err(unknown_name("--inputs", "input", typed, &names));
    }
    let batch = b.symbols().fresh();
    let flow = |layer: &&Layer| {
        b.enter(&layer.name, "InputLayer");
        let given = shaped_inputs
            .iter()
            .find(|(typed, _)| meanings(typed).contains(&&*layer.name))
            .and_then(|(_, shape)| shape.as_ref());
        input(b, layer, given, batch)
            .map(Flow::from)
            .map_err(|fault| fault.at(&layer.name))
    };
    layers.iter().map(flow).collect()
}

/// Names outputs after their layers. Those of one layer are `name`, `name_1` and so on, as in Keras 2.
fn named<'a, 'b>(outputs: impl IntoIterator<Item = (&'a str, &'a Flow<'b>)>) -> Vec<Port>
where
    'b: 'a,
{
    let (mut taken, mut counts) = (HashSet::new(), HashMap::new());
    let port = |(layer, flow): (&'a str, &Flow)| {
        let mut names = counts.entry(layer).or_insert(0..).map(|count| {
            if count == 0 {
                layer.to_owned()
            } else {
                format!("{layer}_{count}")
            }
        });
        Port::new(
            names
                .find(|name| taken.insert(name.clone()))
                .unwrap_or_default(),
            flow.value,
        )
    };
    outputs.into_iter().map(port).collect()
}

impl Importer<'_> {
    fn picked(&self, outputs: Vec<Port>, request: &Request) -> Result<Vec<Port>> {
        let results = self.results.borrow();
        let by_name: HashMap<_, _> = outputs
            .iter()
            .rev()
            .map(|port| (&*port.name, port))
            .collect();
        let pick = |typed: &String| {
            let output = meanings(typed)
                .find_map(|name| by_name.get(name))
                .map(|&port| vec![port.clone()]);
            let layer = || meanings(typed).find_map(|path| results.get_key_value(path));
            output
                .or_else(|| {
                    layer().map(|(path, flows)| named(flows.iter().map(|flow| (&**path, flow))))
                })
                .ok_or_else(|| {
                    let names = outputs
                        .iter()
                        .map(|port| &*port.name)
                        .chain(results.keys().map(|path| &**path).sorted());
                    unknown_name(
                        "--outputs",
                        "output or layer",
                        typed,
                        &names.unique().collect_vec(),
                    )
                })
        };
        let picked: Vec<_> = request
            .outputs()
            .iter()
            .map(pick)
            .flatten_ok()
            .try_collect()?;
        Ok(if picked.is_empty() {
            outputs
        } else {
            picked
                .into_iter()
                .unique_by(|port| port.name.clone())
                .collect()
        })
    }
}

/// Builds a model whose layers have their weights.
pub fn import(root: &Layer, version: Version, request: &Request) -> Result<Imported> {
    layers::rule(root)?;
    let Some(Network {
        inputs: input_layers,
        outputs: ends,
        ..
    }) = root.network.as_ref().filter(|_| root.inner.len() > 1)
    else {
        return Err(Finding::new(
            Code::EmptyGraph,
            "this is no model with layers",
            "Save a Sequential or functional model.",
        ));
    };
    let builder = Builder::default();
    let (b, input_layers) = (
        &builder,
        input_layers.iter().map(|&at| &root.inner[at]).collect_vec(),
    );
    let (states, unmasked, results) = Default::default();
    let importer = Importer {
        b,
        version,
        states,
        unmasked,
        results,
    };
    let layers = root.descendants();
    b.allow_for(layers.len() * NODES_PER_LAYER);
    let fed = inputs(b, &input_layers, request)?;
    let flows = importer.run(root, "", &fed, false)?;
    b.check_size().map_err(|finding| finding.at(&root.name))?;
    let outputs = named(
        ends.iter()
            .cycle()
            .map(|end| &*root.inner[end.layer].name)
            .zip(&flows),
    );
    let mut outputs = importer.picked(outputs, request)?;

    let live = Live::of(outputs.iter().map(|port| b.expr(port.value)));
    let is_needed = |value: Expr| live.uses(value.id()) > 0;
    let inputs = input_layers
        .iter()
        .zip(&fed)
        .filter(|(_, flow)| request.outputs().is_empty() || is_needed(flow.value));
    let mut inputs = inputs
        .map(|(layer, flow)| Port::new(&layer.name, flow.value))
        .collect_vec();
    let mut warnings = Vec::new();
    let states = importer
        .states
        .take()
        .into_iter()
        .filter(|state| is_needed(state.input))
        .collect_vec();
    for state in &states {
        inputs.push(Port::new(&state.name, state.input));
        outputs.push(Port::new(format!("{}/updated", state.name), state.latest));
    }
    if !states.is_empty() {
        let cause = "each call changes these states, so each is an extra input, with an extra output NAME/updated";
        let advice = "Feed each output to its input in the next call. Start from zeros, as after reset_states().";
        warnings.push(
            Finding::new(Code::StateInputs, cause, advice)
                .at(list_names(states.iter().map(|state| &state.name))),
        );
    }
    let arrays = layers
        .iter()
        .flat_map(|layer| layer.weights.iter().flat_map(|weights| weights.values()));
    let parameters = Some(weights::size_of(arrays));
    drop((live, importer));
    let model = Model {
        builder,
        inputs,
        outputs,
        defaults: Vec::new(),
    };
    warnings.extend(model.take_warnings());
    Ok(Imported {
        model,
        warnings,
        hint: None,
        parameters,
    })
}
