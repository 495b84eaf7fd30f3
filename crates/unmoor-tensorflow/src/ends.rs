//! Decides which tensors are the inputs and the outputs, and what they are called.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{MetaGraphDef, SignatureDef, TensorInfo, TensorInfoEntry};
use unmoor_model::{Code, Finding, list_names, suggest};
use unmoor_options::Request;

use crate::body::{Body, split_tensor_name};
use crate::import::Library;
use crate::{guess, likely};

/// A tensor that is an input or an output.
#[derive(Clone, Default)]
pub struct End {
    pub name: String,
    pub node: String,
    pub index: usize,
    /// For a key of a signature, the tensor's name as Python shows it, which is what tf2onnx goes by.
    pub graph_name: String,
    /// The shape that the user gave.
    pub given_shape: Option<Vec<i64>>,
    /// What the signature says.
    pub declared: Option<(DataType, Option<Vec<i64>>)>,
    /// Whether it is left out if it turns out not to be needed, or not to exist.
    pub is_optional: bool,
}

pub struct Ends {
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
    /// Tensors that are run only to reach outputs that lie inside functions.
    pub callers: Vec<End>,
    /// Whether any other placeholder that the outputs need becomes an input too.
    pub is_open: bool,
    /// Whether the outputs are a guess.
    pub is_guess: bool,
    /// What the user should know of the choice.
    pub warnings: Vec<Finding>,
}

impl End {
    pub fn tensor(name: &str) -> Self {
        let (node, index) = split_tensor_name(name);
        let name = format!("{node}:{index}");
        Self {
            graph_name: name.clone(),
            name,
            node: node.to_owned(),
            index,
            ..Self::default()
        }
    }

    fn is_same_tensor(&self, other: &End) -> bool {
        (&self.node, self.index) == (&other.node, other.index)
    }
}

/// What Python calls a function's result.
pub fn result_name(position: usize) -> String {
    if position == 0 {
        "Identity:0".to_owned()
    } else {
        format!("Identity_{position}:0")
    }
}

/// Whether a signature is one that users call.
pub fn is_public(key: &str) -> bool {
    !key.starts_with("__saved_model")
}

/// The tensors of one side of a signature, sorted by key. A sparse or ragged one has several.
pub fn signature_ends(entries: &[TensorInfoEntry]) -> Vec<End> {
    let end = |key: String, name: &str, info: Option<&TensorInfo>| {
        let declared = info.map(|info| {
            (
                DataType(info.dtype),
                info.tensor_shape.as_ref().and_then(|shape| shape.sizes()),
            )
        });
        End {
            name: key,
            declared,
            ..End::tensor(name)
        }
    };
    let ends = |TensorInfoEntry { key, value }: &TensorInfoEntry| match (
        &value.coo_sparse,
        &value.composite_tensor,
    ) {
        (Some(sparse), _) => {
            let parts = [
                ("indices", &sparse.indices_tensor_name),
                ("values", &sparse.values_tensor_name),
                ("dense_shape", &sparse.dense_shape_tensor_name),
            ];
            parts
                .map(|(part, name)| end(format!("{key}/{part}"), name, None))
                .into()
        }
        (_, Some(composite)) => composite
            .components
            .iter()
            .zip(0..)
            .map(|(part, at)| end(format!("{key}/{at}"), &part.name, Some(part)))
            .collect(),
        _ => vec![end(key.clone(), &value.name, Some(value))],
    };
    entries
        .iter()
        .sorted_by_key(|entry| &entry.key)
        .flat_map(ends)
        .collect()
}

fn choose_signature<'g>(
    meta_graph: &'g MetaGraphDef,
    request: &Request,
) -> Result<Option<&'g SignatureDef>, Finding> {
    let signatures = meta_graph
        .signature_def
        .iter()
        .filter(|entry| is_public(&entry.key))
        .sorted_by_key(|entry| &entry.key)
        .collect_vec();
    let keys = || signatures.iter().map(|entry| &*entry.key);
    let advice = || format!("Pass --signature_def with one of: {}.", list_names(keys()));
    let wanted = request.signature().as_deref().unwrap_or("serving_default");
    match (
        signatures.iter().find(|entry| entry.key == wanted),
        &signatures[..],
    ) {
        (Some(entry), _) => Ok(Some(&entry.value)),
        _ if request.signature().is_some() => {
            let advice = if signatures.is_empty() {
                "It has none: leave the option out.".to_owned()
            } else {
                suggest(wanted, keys()) + &advice()
            };
            Err(Finding::new(
                Code::UnknownName,
                format!("the model has no signature '{wanted}'"),
                advice,
            )
            .at("--signature_def"))
        }
        (_, [only]) => Ok(Some(&only.value)),
        _ if signatures.is_empty() || !request.outputs().is_empty() => Ok(None),
        _ => Err(Finding::new(
            Code::SeveralChoices,
            "the model has several signatures, and none is 'serving_default'",
            advice(),
        )),
    }
}

/// The end that a name typed by the user stands for.
fn resolve(
    name: &str,
    option: &str,
    keyed: &[End],
    graph: &Body,
    library: &Library,
) -> Result<End, Finding> {
    let tensor = End::tensor(name);
    let is_same = |end: &&End| end.is_same_tensor(&tensor) || end.graph_name == tensor.name;
    let by_tensor = || {
        keyed.iter().find(is_same).map(|end| End {
            name: tensor.name.clone(),
            ..end.clone()
        })
    };
    let by_key = keyed
        .iter()
        .find(|end| end.name == name)
        .cloned()
        .or_else(by_tensor);
    let exists = || graph.position(&tensor.node).is_some() || library.has_node(&tensor.node);
    by_key
        .or_else(|| exists().then(|| tensor.clone()))
        .or_else(|| keyed.iter().find(|end| end.name == tensor.node).cloned())
        .ok_or_else(|| {
            let likely = match option {
                _ if !keyed.is_empty() => list_names(keyed.iter().map(|end| &end.name)),
                "--outputs" => likely::output_names(graph),
                _ => list_names(guess::inputs(graph).iter().map(|end| &end.name)),
            };
            let close = suggest(
                &tensor.node,
                keyed
                    .iter()
                    .map(|end| &*end.name)
                    .chain(graph.nodes.iter().map(|node| &*node.name)),
            );
            let advice = format!("{close}Likely ones are: {likely}.");
            Finding::new(
                Code::UnknownName,
                format!("the model has no tensor '{name}'"),
                advice,
            )
            .at(option)
        })
}

pub fn choose(
    meta_graph: &MetaGraphDef,
    graph: &Body,
    library: &Library,
    request: &Request,
) -> Result<Ends, Finding> {
    let signature = choose_signature(meta_graph, request)?;
    let (mut keyed_inputs, mut keyed_outputs) = signature
        .map(|s| (signature_ends(&s.inputs), signature_ends(&s.outputs)))
        .unwrap_or_default();
    if let Some(end) = keyed_inputs
        .iter()
        .chain(&keyed_outputs)
        .find(|end| graph.position(&end.node).is_none())
    {
        let cause = format!(
            "the signature names the tensor '{}:{}', which is not in the graph",
            end.node, end.index
        );
        return Err(
            Finding::new(Code::EmptyGraph, cause, guess::EXPORT_INSIDE_GRAPH).at(&end.name),
        );
    }

    if !meta_graph.object_graph_def.is_empty() {
        keyed_inputs
            .iter_mut()
            .for_each(|end| end.graph_name = format!("{}:0", end.name));
        keyed_outputs
            .iter_mut()
            .enumerate()
            .for_each(|(position, end)| end.graph_name = result_name(position));
    }

    let given = |(name, shape): &(String, Option<Vec<i64>>)| {
        Ok(End {
            given_shape: shape.clone(),
            ..resolve(name, "--inputs", &keyed_inputs, graph, library)?
        })
    };
    let mut inputs = request
        .shaped_inputs()
        .iter()
        .map(given)
        .collect::<Result<Vec<_>, Finding>>()?;
    let is_cut = !inputs.is_empty() || !request.outputs().is_empty();
    let is_open = signature.is_none() && inputs.is_empty();
    inputs.extend(keyed_inputs.iter().map(|end| End {
        is_optional: is_cut,
        ..end.clone()
    }));
    for name in request.ignore_default() {
        inputs.push(End {
            is_optional: true,
            ..resolve(name, "--ignore_default", &keyed_inputs, graph, library)?
        });
    }
    let mut warnings = Vec::new();
    for name in request.use_default() {
        let defaulted = resolve(name, "--use_default", &keyed_inputs, graph, library)?;
        if let Some(node) = graph.position(&defaulted.node)
            && graph.op(node) != "PlaceholderWithDefault"
        {
            let cause = format!("'{name}' has no default to take");
            let advice = "Leave it out of --use_default.";
            warnings.push(Finding::new(Code::InvalidOption, cause, advice).at("--use_default"));
        }
        inputs.retain(|end| !end.is_same_tensor(&defaulted));
    }
    // Two keys can name one tensor. It is fed under the first.
    let mut inputs = inputs
        .into_iter()
        .unique_by(|end| (end.node.clone(), end.index))
        .collect_vec();

    let is_guess = request.outputs().is_empty() && signature.is_none();
    let mut outputs = match &request.outputs()[..] {
        _ if is_guess => guess::outputs(graph, &inputs)?,
        [] => keyed_outputs.clone(),
        names => names
            .iter()
            .map(|name| resolve(name, "--outputs", &keyed_outputs, graph, library))
            .try_collect()?,
    };
    let callers = match outputs
        .iter()
        .all(|end| graph.position(&end.node).is_some())
    {
        true => Vec::new(),
        false if signature.is_some() => keyed_outputs,
        false => guess::outputs(graph, &[])?,
    };
    if *request.use_graph_names() {
        inputs
            .iter_mut()
            .chain(&mut outputs)
            .for_each(|end| end.name = end.graph_name.clone());
    }
    let outputs = outputs
        .into_iter()
        .unique_by(|end| end.name.clone())
        .collect_vec();
    outputs
        .iter()
        .try_for_each(|output| check_computed(output, &inputs, graph))?;
    if outputs.is_empty() {
        let advice = "Name the outputs with --outputs, or save the model again with a signature.";
        return Err(Finding::new(
            Code::EmptyGraph,
            "the model has no signature with outputs, and its graph computes nothing",
            advice,
        ));
    }
    Ok(Ends {
        inputs,
        outputs,
        callers,
        is_open,
        is_guess,
        warnings,
    })
}

fn check_computed(output: &End, inputs: &[End], graph: &Body) -> Result<(), Finding> {
    let Some(node) = graph.position(&output.node) else {
        return Ok(());
    };
    let is_placeholder = matches!(graph.op(node), "Placeholder" | "PlaceholderV2");
    if !is_placeholder || inputs.iter().any(|input| input.node == output.node) {
        return Ok(());
    }
    let cause = format!(
        "the output is the placeholder '{}': something that is fed, not something that the model computes",
        output.node
    );
    let advice = format!(
        "Pass --outputs with a computed tensor. Likely ones are: {}.",
        likely::output_names(graph)
    );
    Err(Finding::new(Code::OutputIsPlaceholder, cause, advice).at(&output.name))
}
