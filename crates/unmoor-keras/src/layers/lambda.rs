//! `Lambda`, whose function is read and never run.

use itertools::Itertools;
use serde_json::Value as Json;
use unmoor_bytecode::{Evaluated, Given, Setting, check_names, evaluate};
use unmoor_graph::DType;
use unmoor_model::{Builder, Code, Expr, Finding};
use unmoor_ops::python::Value;

use super::{Adjustment, Call, Entry, Flow, Formula, Keras3, Mask};
use crate::Result;
use crate::config::lambda::{self, CHANNELS_FIRST, DEFINITIONS, TENSORFLOW};
use crate::config::{Argument, Layer, Node, json, op_layers};
use crate::version::Version;

pub const ENTRIES: &[&Entry] = &[&LAMBDA];

/// `Lambda`.
pub const LAMBDA: Entry = Entry {
    classes: &["Lambda"],
    options: &[&["function", "output_shape", "arguments"]],
    unread_options: &[
        "arguments",
        "function_type",
        "mask_module",
        "mask_type",
        "module",
        "output_shape_module",
        "output_shape_type",
        CHANNELS_FIRST,
        DEFINITIONS,
        TENSORFLOW,
    ],
    formula: Formula::Many(apply),
    mask: Mask::OfFunction,
    depends_on_mode: |layer, _| {
        lambda::function(layer, "function").is_ok_and(|own| own.reads_mode())
    },
    keras_3: Keras3::Adjusted(Adjustment::NameFunction),
    ..Entry::PLAIN
};

/// The way out for any function that cannot be read.
pub const ADVICE_ON_FUNCTION: &str = "Write the function in a Python file, give it the name of the \
    layer, and pass --code FILE.py.";

/// A finding of the bytecode's reader, as one about this layer.
fn of_layer(layer: &Layer, mut finding: Finding) -> Finding {
    let is_of_function = finding.code == Code::CustomCode || finding.advice.is_empty();
    if !is_of_function {
        return finding;
    }
    let name = &layer.name;
    finding.cause = format!("the function of '{name}' {}", finding.cause);
    if finding.advice.is_empty() {
        finding.advice = ADVICE_ON_FUNCTION.into();
    } else if finding.advice.starts_with("If") {
        finding.advice += &format!(" If not, supply the function yourself. {ADVICE_ON_FUNCTION}");
    }
    finding
}

/// Refuses a Lambda for what shows without its inputs, which a refused layer before it leaves open.
pub(crate) fn check_function(b: &Builder, layer: &Layer, version: Version) -> Result<()> {
    let setting = lambda::setting(layer, version);
    let checked =
        lambda::function(layer, "function").and_then(|own| check_names(b, &own, &setting));
    checked.map_err(|finding| of_layer(layer, finding))
}

/// What a Lambda hands its function as the first argument.
fn first_argument<T: Copy>(node: &Node<T>, version: Version) -> Result<Value<T>> {
    let given = node.positional.first().or(node.named.get("inputs"));
    let given = given.ok_or_else(|| Finding::invalid("the layer is called without inputs"))?;
    match given {
        // Keras 2 lists even a sole input.
        Argument::List(items) if items.len() == 1 && !version.is_keras_3() => {
            op_layers::argument(&items[0])
        }
        other => op_layers::argument(other),
    }
}

/// Evaluates the function that a Lambda holds under `function` or `mask`.
fn run<'b>(
    b: &'b Builder,
    layer: &Layer,
    key: &str,
    given: &Given<'b>,
    setting: &Setting,
) -> Result<Evaluated<'b>> {
    let function = lambda::function(layer, key);
    let evaluated = function.and_then(|function| evaluate(b, &function, given, setting));
    evaluated.map_err(|finding| of_layer(layer, finding))
}

fn call_function<'b>(
    b: &'b Builder,
    layer: &Layer,
    [inputs, masks]: [Value<Expr<'b>>; 2],
    setting: &Setting,
) -> Result<Evaluated<'b>> {
    let mut offered = vec![("mask", masks)];
    // Standalone Keras leaves this parameter its default.
    if setting.keras >= (2, 1) {
        offered.push(("training", Value::Bool(setting.training)));
    }
    let given = Given {
        positional: vec![inputs],
        keywords: layer.option("arguments").cloned().unwrap_or_default(),
        offered,
    };
    run(b, layer, "function", &given, setting)
}

/// Evaluates a Lambda's function for one call without masks. Its inputs come first in the trace.
pub fn trace<'b>(
    b: &'b Builder,
    layer: &Layer,
    node: &Node<Expr<'b>>,
    version: Version,
) -> Result<Evaluated<'b>> {
    let arguments = [first_argument(node, version)?, Value::None];
    call_function(b, layer, arguments, &lambda::setting(layer, version))
}

fn apply<'b>(c: &Call<'_, 'b>) -> Result<Vec<Flow<'b>>> {
    c.ignore(&["inputs"]);
    let flows = first_argument(c.node, c.version)?;
    // Standalone Keras casts nothing.
    let cast = |x| {
        if c.version >= Version::TENSORFLOW_1_15 {
            c.autocast(x)
        } else {
            x
        }
    };
    let inputs = flows.substitute(&|flow| Value::Tensor(cast(flow.value)));
    let mut masks = Value::None;
    if flows.tensors().iter().any(|flow| flow.mask.is_some()) {
        masks = flows.substitute(&|flow| flow.mask.map_or(Value::None, Value::Tensor));
    }
    let mut setting = lambda::setting(c.layer, c.version);
    setting.training = c.training;
    let evaluated = call_function(c.b, c.layer, [inputs.clone(), masks.clone()], &setting)?;
    let mut outputs = evaluated
        .outputs
        .iter()
        .copied()
        .map(Flow::from)
        .collect_vec();
    let Some(first) = outputs.first().map(|flow| flow.value) else {
        let fault = Finding::new(Code::CustomCode, "returns no tensor", "");
        return Err(of_layer(c.layer, fault));
    };
    if evaluated.is_doubtful {
        c.b.warn(first, doubt());
    }
    if let Some(warning) = check_declared_shape(c, first) {
        c.b.warn(first, warning);
    }
    if c.option("mask").is_some() {
        let given = Given {
            positional: vec![inputs, masks],
            keywords: Json::Null,
            offered: Vec::new(),
        };
        let masks = run(c.b, c.layer, "mask", &given, &setting)?.outputs;
        for (output, mask) in outputs.iter_mut().zip(masks) {
            output.mask = Some(mask.cast(DType::Bool));
        }
    } else if setting.tensorflow == Some(2) && c.version >= Version::TENSORFLOW_1_15 {
        // A mask goes with the tensor, so an input that is returned as it is keeps its own.
        for (output, &position) in outputs.iter_mut().zip(&evaluated.trace.results) {
            output.mask = flows.tensors().get(position).and_then(|input| input.mask);
        }
    }
    Ok(outputs)
}

fn doubt() -> Finding {
    let cause = "unmoor may have misread this function if the model was saved on Windows, where \
        Keras changes each backslash byte (92) of a function's bytecode into a slash (47)";
    let advice = "Check that the function which `unmoor inspect` shows for this layer is the one \
        that you wrote.";
    Finding::new(Code::UncertainRelease, cause, advice)
}

/// The warning for a result that contradicts `output_shape`. Keras does not check it, and people
/// often give the batch too.
fn check_declared_shape(c: &Call, result: Expr) -> Option<Finding> {
    let declared = c.option("output_shape")?.as_array()?;
    if declared.is_empty()
        || !declared
            .iter()
            .all(|size| size.is_null() || size.is_number())
    {
        return None;
    }
    let dims = result.dims()?;
    let fits = |(dim, size): (&unmoor_graph::Dim, &Json)| {
        let sizes = dim.known().zip(json::integer(size));
        sizes.is_none_or(|(actual, declared)| actual == declared || declared < 0)
    };
    let skipped = dims
        .len()
        .checked_sub(declared.len())
        .filter(|&axes| axes <= 1);
    if skipped.is_some_and(|axes| dims[axes..].iter().zip(declared).all(fits)) {
        return None;
    }
    let cause = format!(
        "the function's result has the shape {}, but the layer's output_shape says {}",
        unmoor_graph::show_shape(&dims),
        Json::from(declared.clone())
    );
    let advice = "Check that the function which `unmoor inspect` shows for this layer is the one \
        that you wrote.";
    Some(Finding::new(Code::UnexpectedShape, cause, advice))
}
