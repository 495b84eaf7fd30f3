//! The calls that need ops around them, or in their place, in Keras 3.

use itertools::Itertools;
use serde_json::{Value, json};
use unmoor_keras::config::json::{integer, leaves};
use unmoor_keras::config::{Argument, Layer, Node, Provider, Reference, op_layers};
use unmoor_keras::layers::{Adjustment, Flow, INPUT, Keras3, LAMBDA, Replacement};
use unmoor_keras::version::Version;
use unmoor_model::{Builder, Code};

use super::lambda;
use crate::emulation::emulate;
use crate::graph::{Graph, Known, leading_outputs};
use crate::upgrader::{Upgrader, inexpressible};
use crate::{Result, custom, ops};

/// The option in which a locally connected layer is left the rows and columns of its output.
pub const POSITIONS: &str = "positions";

/// What the importer made of an old call, as far as it came.
pub struct Imported<'b> {
    pub b: &'b Builder,
    pub inputs: Vec<Option<Flow<'b>>>,
    pub outputs: Vec<Flow<'b>>,
}

/// What stands for the outputs of an old call.
pub struct Outputs {
    first: Vec<Reference>,
    /// The call that gives the others.
    own: Reference,
}

impl Outputs {
    pub fn get(&self, output: usize) -> Reference {
        let own = Reference { output, ..self.own };
        self.first.get(output).copied().unwrap_or(own)
    }
}

impl From<Reference> for Outputs {
    fn from(own: Reference) -> Self {
        Self {
            first: Vec::new(),
            own,
        }
    }
}

/// Whether the new call may need the shapes or the types of the layer's tensors.
pub fn needs_tensors(layer: &Layer) -> bool {
    match layer.keras_3() {
        _ if layer.is(&LAMBDA) || lambda::is_distributed(layer) => true,
        Some(Keras3::Replaced(Replacement::Patches)) => true,
        Some(Keras3::Adjusted(Adjustment::SliceIfEmpty | Adjustment::KeepIntegers)) => true,
        Some(Keras3::Adjusted(Adjustment::NormaliseInstead)) => true,
        _ => ops::needs_output(layer),
    }
}

/// Adds what stands for one call of the layer at `at`.
pub fn call_anew(
    upgrader: &mut Upgrader,
    graph: &mut Graph,
    at: usize,
    node: Node<Reference>,
    imported: &Imported,
) -> Result<Outputs> {
    let layer = &mut graph.layers[at];
    if lambda::is_read(upgrader, layer) {
        let first = lambda::inline(upgrader, graph, at, &node, imported)?;
        let own = first[0];
        return Ok(Outputs { first, own });
    }
    if lambda::is_distributed(layer) && lambda::is_read(upgrader, &layer.inner[0]) {
        lambda::wrap_in_model(&mut layer.inner[0], imported);
    }
    let known = imported
        .outputs
        .first()
        .and_then(|flow| Known::of(flow.value));
    let known = known.as_ref();
    if layer.provider == Provider::TensorFlow {
        return Ok(function(upgrader, graph, at, &node, known).into());
    }
    let normalises = layer.keras_3() == Some(Keras3::Adjusted(Adjustment::NormaliseInstead));
    if normalises && upgrader.version < Version(3, 6) {
        return Ok(unit_vectors(graph, at, node, imported).into());
    }
    if upgrader.version.is_keras_3() {
        let node = with_arrays(layer, node);
        return Ok(graph.call(at, node).into());
    }
    if layer.is_recurrent() {
        return recurrent(graph, at, node);
    }
    let empty = known.filter(|known| known.shape.contains(&Some(0)));
    let interpolates = layer.text("interpolation").unwrap_or("nearest") != "nearest";
    let output = match (layer.keras_3(), empty) {
        (Some(Keras3::Adjusted(Adjustment::SliceIfEmpty)), Some(empty)) => {
            slice_to_nothing(graph, at, &node, empty)
        }
        (Some(Keras3::Adjusted(Adjustment::CastInput)), _) => on_floats(graph, at, node),
        (Some(Keras3::Adjusted(Adjustment::KeepSampling)), _) if interpolates => {
            on_floats(graph, at, node)
        }
        (Some(Keras3::Adjusted(Adjustment::NormaliseFirst)), _) => on_unit_vectors(graph, at, node),
        (Some(Keras3::Adjusted(Adjustment::KeepIntegers)), _) => in_type(graph, at, node, known),
        (Some(Keras3::Replaced(Replacement::Patches)), _) => on_patches(graph, at, &node, known)?,
        _ => graph.call(at, node),
    };
    Ok(output.into())
}

/// Replaces an op layer by ops, or by a Lambda if the user has a function for it.
fn function(
    upgrader: &Upgrader,
    graph: &mut Graph,
    at: usize,
    node: &Node<Reference>,
    known: Option<&Known>,
) -> Reference {
    let old = graph.layers[at].clone();
    if !upgrader.is_supplied(&old.name)
        && let Some(result) = ops::translate(graph, &old, node, known)
    {
        graph.layers[result.layer].name = old.name;
        return result;
    }
    let function = old.text("function").unwrap_or(&old.class);
    let cause = format!(
        "this layer applies TensorFlow's {function} in a way that unmoor cannot express with \
            keras.ops"
    );
    match custom::supplied_function(upgrader, &old.name, &cause) {
        Ok(options) => {
            let mut lambda = Layer::new(old.name, LAMBDA.class(), Provider::Layers, options);
            lambda.set("function_type", "function");
            graph.layers[at] = lambda;
        }
        // It is refused only if an output still needs it.
        Err(mut fault) => {
            fault.code = Code::UnsupportedLayer;
            graph.layers[at].weights = Err(fault);
        }
    }
    let tensors = node.tensors();
    let call = match tensors[..] {
        [sole] => Node::of(sole),
        _ => Node::with(vec![Argument::list(tensors)]),
    };
    graph.call(at, call)
}

fn swap_time(graph: &mut Graph, x: Reference) -> Reference {
    graph.on(x, "Swapaxes", json!({"axis1": 0, "axis2": 1}))
}

/// Calls a recurrent layer with the batch first and its states as a keyword.
fn recurrent(graph: &mut Graph, at: usize, mut node: Node<Reference>) -> Result<Outputs> {
    let layer = &graph.layers[at];
    let is_time_major = layer.has_flag_within("time_major");
    let mut swapped_outputs = 0;
    if is_time_major && layer.has_flag_within("return_sequences") {
        swapped_outputs = leading_outputs(layer);
    }
    let has_constants = node.is_given("constants") || layer.flag("num_constants", false);
    let inputs = node.positional.first().map(Argument::tensors);
    let (Some([sequence, states @ ..]), false) = (inputs.as_deref(), has_constants) else {
        let cause = "this layer is called with constants, and Keras 3's recurrent layers take no \
            constants";
        return Err(inexpressible(cause));
    };
    if !states.is_empty() {
        let states = Argument::list(states.iter().copied());
        node.named.insert("initial_state".into(), states);
    }
    let mut sequence = *sequence;
    if is_time_major {
        sequence = swap_time(graph, sequence);
    }
    node.positional[0] = Argument::Tensor(sequence);
    let own = graph.call(at, node);
    let swapped = |output| swap_time(graph, Reference { output, ..own });
    let first = (0..swapped_outputs).map(swapped).collect();
    Ok(Outputs { first, own })
}

/// Stands for a layer whose result has no elements, so that only its shape matters.
fn slice_to_nothing(
    graph: &mut Graph,
    at: usize,
    node: &Node<Reference>,
    result: &Known,
) -> Reference {
    let up_to = |&size: &Option<i64>| {
        let bounds = [None, size, None].map(|bound| Argument::Plain(bound.into()));
        Argument::Slice(Box::new(bounds))
    };
    let key = Argument::List(result.shape.iter().map(up_to).collect());
    let input = node.positional.first().cloned();
    let slice = graph.op("GetItem", Value::Null, input.into_iter().chain([key]));
    graph.layers[slice.layer].name = graph.layers[at].name.clone();
    slice
}

/// Whether `feeder` may hand `layer` integers.
fn may_give_integers(feeder: &Layer, layer: &Layer) -> bool {
    if feeder.is(&INPUT) {
        return feeder.policy().is_some_and(|dtype| dtype.contains("int"));
    }
    feeder.provider == Provider::KerasOps && layer.policy() != Some("float64")
}

/// Calls a layer that resizes on floats, since Keras 3 would round what it makes of integers.
fn on_floats(graph: &mut Graph, at: usize, mut node: Node<Reference>) -> Reference {
    if let Some(x) = node.tensors().pop()
        && may_give_integers(&graph.layers[x.layer], &graph.layers[at])
    {
        node = Node::of(graph.on(x, "Cast", json!({"dtype": "float32"})));
    }
    graph.call(at, node)
}

/// HDF5 has the constant operand of an op as a plain list, which Keras does not take back.
fn with_arrays(layer: &Layer, mut node: Node<Reference>) -> Node<Reference> {
    if op_layers::function(layer).is_some_and(|function| function.takes("x2")) {
        for given in &mut node.positional {
            if let Argument::Plain(Value::Array(_)) = given
                && let Some(array) = op_layers::argument(given)
                    .ok()
                    .as_ref()
                    .and_then(ops::array)
            {
                *given = array;
            }
        }
    }
    node
}

/// Stands for a UnitNormalization whose vectors count as at least a millionth long.
fn unit_vectors(
    graph: &mut Graph,
    at: usize,
    node: Node<Reference>,
    imported: &Imported,
) -> Reference {
    let layer = &mut graph.layers[at];
    let has_mask = imported.outputs.iter().any(|flow| flow.mask.is_some());
    if has_mask {
        emulate(layer);
    }
    let is_known = imported
        .outputs
        .first()
        .is_some_and(|flow| !flow.value.is_refused());
    let (Some(x), true) = (node.tensors().pop(), is_known && !has_mask) else {
        return graph.call(at, node);
    };
    let options = json!({"axis": layer.option("axis").unwrap_or(&json!(-1)), "epsilon": 1e-6});
    let result = graph.on(x, "Normalize", options);
    graph.swap_names(at, result.layer);
    result
}

/// Calls a Dot on inputs that are normalised as in Keras 2, if it would normalise them.
fn on_unit_vectors(graph: &mut Graph, at: usize, node: Node<Reference>) -> Reference {
    let layer = &graph.layers[at];
    if !layer.flag("normalize", false) {
        return graph.call(at, node);
    }
    let axes = layer
        .option("axes")
        .into_iter()
        .flat_map(leaves)
        .cloned()
        .collect_vec();
    let operands = node.tensors().into_iter().zip(axes.into_iter().cycle());
    let unit = |(x, axis)| graph.on(x, "Normalize", json!({"axis": axis, "epsilon": 1e-6}));
    let operands = Argument::list(operands.map(unit).collect_vec());
    graph.call(at, Node::with(vec![operands]))
}

/// Calls a layer, and casts its result back if that was of integers.
fn in_type(
    graph: &mut Graph,
    at: usize,
    node: Node<Reference>,
    known: Option<&Known>,
) -> Reference {
    let result = graph.call(at, node);
    match known.filter(|known| known.dtype.is_integer()) {
        Some(known) => graph.on(result, "Cast", json!({"dtype": known.dtype.to_string()})),
        None => result,
    }
}

/// The rows and columns of a locally connected layer's output.
fn positions(layer: &Layer, known: Option<&Known>) -> Option<Vec<i64>> {
    let axes = layer.spatial_axes()?;
    if let Some(bias) = layer.weight("bias") {
        let sizes = bias.shape().iter().take(axes);
        return Some(sizes.map(|&size| size as i64).collect());
    }
    let first = 1 + usize::from(layer.is_channels_first());
    let sizes = known?.shape.iter().skip(first).take(axes);
    sizes.copied().collect()
}

/// Calls a locally connected layer on the patches of its input.
fn on_patches(
    graph: &mut Graph,
    at: usize,
    node: &Node<Reference>,
    known: Option<&Known>,
) -> Result<Reference> {
    let layer = &mut graph.layers[at];
    let (Some(positions), Some(mut x)) = (positions(layer, known), node.tensors().pop()) else {
        let cause = "Keras 3 has no such layer, and unmoor cannot build a replacement because the \
            size of its input is not known";
        return Err(inexpressible(cause));
    };
    layer.set(POSITIONS, positions);
    let pair = |key| {
        let sizes = layer.option(key).into_iter().flat_map(leaves);
        sizes.filter_map(integer).pad_using(2, |_| 1).collect_vec()
    };
    let window = json!({
        "size": pair("kernel_size"),
        "strides": pair("strides"),
        "data_format": "channels_last",
    });
    let is_first = layer.is_channels_first();
    let is_sequence = layer.spatial_axes() == Some(1);
    if is_first {
        x = graph.on(x, "Moveaxis", json!({"source": 1, "destination": -1}));
    }
    if is_sequence {
        x = graph.on(x, "ExpandDims", json!({"axis": 2}));
    }
    x = graph.on(x, "ExtractPatches", window);
    if is_sequence {
        x = graph.on(x, "Squeeze", json!({"axis": 2}));
    }
    let mut y = graph.call(at, Node::of(x));
    if is_first {
        y = graph.on(y, "Moveaxis", json!({"source": -1, "destination": 1}));
    }
    Ok(y)
}
