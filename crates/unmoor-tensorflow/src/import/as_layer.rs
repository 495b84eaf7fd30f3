//! Calls a SavedModel as a Keras layer does: inside another model, and with that model's weights.

use itertools::Itertools;
use unmoor_formats::proto::Constant;
use unmoor_graph::Tensor;
use unmoor_model::{Code, Expr, Finding};
use unmoor_options::Request;

use super::concrete::Argument;
use super::{Importer, Item, Result};
use crate::Source;
use crate::body::Body;
use crate::ends::public_signatures;
use crate::library::Library;
use crate::objects::{Capture, Objects};

/// One call of a SavedModel by a layer.
pub struct LayerCall<'a, 'b> {
    /// The name of a function of the saved object, or else of a signature.
    pub endpoint: &'a str,
    /// Whether `variables` are those that the saved object lists, or those that the function uses.
    pub lists_all_variables: bool,
    /// Their values, the trainable ones first.
    pub variables: &'a [Tensor],
    /// There must be at least one.
    pub inputs: &'a [Expr<'b>],
}

fn misfit(cause: String) -> Finding {
    let advice = "Put the SavedModel that this layer was built from beside the model's file.";
    Finding::new(Code::WeightsDoNotFit, cause, advice)
}

fn takes(argument: &Argument, x: Expr) -> bool {
    let fits = |(axis, &size): (usize, &i64)| {
        size < 0 || x.known_size(axis as i64).is_none_or(|own| own == size)
    };
    let has_shape = argument.shape.as_ref().is_none_or(|shape| {
        x.rank().is_none_or(|rank| rank == shape.len()) && shape.iter().enumerate().all(fits)
    });
    argument.data_type.plain() == Some(x.dtype()) && has_shape
}

impl<'b> Importer<'_, 'b> {
    /// The first trace of the endpoint that predicts from these inputs, and how many arguments it
    /// has.
    fn trace_for<'o>(&self, objects: &'o Objects, call: &LayerCall) -> Result<(&'o str, usize)> {
        let endpoint = objects.endpoint(call.endpoint);
        for name in endpoint
            .iter()
            .flat_map(|function| objects.traces_that_predict(function))
        {
            let arguments = Argument::all_of(self.library.get(name)?, objects);
            let mut pairs = arguments.iter().zip(call.inputs);
            if arguments.len() >= call.inputs.len()
                && pairs.all(|(argument, &x)| takes(argument, x))
            {
                return Ok((name, arguments.len()));
            }
        }
        let name = call.endpoint;
        Err(misfit(format!(
            "the SavedModel that this layer wraps has no '{name}' that predicts from inputs of \
             these types and shapes"
        )))
    }

    /// Gives the variables under these keys the layer's values.
    fn assign(&self, trace: &str, objects: &Objects, call: &LayerCall) -> Result<Vec<Item<'b>>> {
        let keys = match call.lists_all_variables {
            true => objects.listed_variables(),
            false => objects.captured_variables(trace),
        };
        let is_alike = |(key, value): (&&str, &Tensor)| {
            self.saved(key)
                .is_some_and(|saved| saved.tensor.shape() == value.shape())
        };
        if keys.len() != call.variables.len() || !keys.iter().zip(call.variables).all(is_alike) {
            return Err(misfit(
                "this layer's weights do not match the variables of the SavedModel that it wraps"
                    .into(),
            ));
        }
        let item = |capture| {
            let Capture::Variable { name, key } = capture else {
                return self.captured(capture);
            };
            let tensor = keys
                .iter()
                .position(|&own| own == key)
                .map(|at| call.variables[at].clone());
            let given = tensor.map(|tensor| Constant {
                tensor,
                complex: false,
            });
            self.variable_holding(name, key, given.or_else(|| self.saved(key)))
        };
        Ok(objects.captures(trace).into_iter().map(item).collect())
    }

    fn call_as_layer(&self, call: &LayerCall<'_, 'b>) -> Result<Vec<(String, Expr<'b>)>> {
        let objects = Objects::read(self.meta_graph, self.source.checkpoint.as_ref());
        let (trace, count) = self.trace_for(&objects, call)?;
        let mut items = call.inputs.iter().map(|&x| Item::Value(x)).collect_vec();
        // Such as the momentum of batch norms, which only training reads.
        let unfed = Finding::unsupported(
            "the SavedModel that this layer wraps reads an argument that the layer does not pass",
        );
        items.resize(count, self.b.refuse(unfed).into());
        items.extend(self.assign(trace, &objects, call)?);
        let ports = self.with_state(&|| {
            let results = self.call(trace, items.clone())?.into_iter();
            Ok(results.map(|item| self.output("", item)).collect())
        })?;
        if !ports.inputs.is_empty() {
            return Err(Finding::unsupported(
                "the SavedModel that this layer wraps changes variables as it predicts",
            ));
        }
        // A signature gives a dict, which is flattened in the order of its keys.
        let signatures = public_signatures(self.meta_graph).into_iter();
        let named = signatures.filter(|signature| signature.key == call.endpoint);
        let outputs = named.flat_map(|signature| &signature.value.outputs);
        let keys = outputs.map(|output| output.key.clone()).sorted();
        let names = keys.chain(std::iter::repeat(String::new()));
        Ok(names
            .zip(ports.outputs.iter().map(|port| self.b.expr(port.value)))
            .collect())
    }
}

impl Source {
    /// Builds the outputs of a call in the model of its inputs. Only those of a signature have
    /// names.
    pub fn call_as_layer<'b>(&self, call: &LayerCall<'_, 'b>) -> Result<Vec<(String, Expr<'b>)>> {
        let b = call.inputs[0].builder();
        let request = Request::default();
        let meta_graph = self.meta_graph(&request)?;
        let graph = Body::new(&meta_graph.graph_def.node, []);
        let library = Library::new(&meta_graph.graph_def);
        b.allow_for(graph.nodes.len());
        Importer::new(b, self, &request, meta_graph, &library, &graph).call_as_layer(call)
    }
}
