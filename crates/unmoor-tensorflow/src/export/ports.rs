//! The graph's inputs and outputs, and the signature that names them.

use itertools::Itertools;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{SignatureDef, TensorInfo, TensorInfoEntry};
use unmoor_graph::Scope;
use unmoor_model::{Code, Finding, Model, Names, Port};

use super::Graph;
use super::body::Wire;
use super::control::shape_of;
use super::lowering::Lowering;

const PYTHON_KEYWORDS: &str = "False None True and as assert async await break class continue \
    def del elif else except finally for from global if import in is lambda nonlocal not or pass \
    raise return try while with yield";

/// `tf.saved_model.load` makes a Python parameter of each input, with `_` for any other sign. It
/// fails on a keyword, and on two that come out alike. This renames those inputs, with a warning
/// for each.
pub fn rename_unloadable_inputs(model: &mut Model) -> Vec<Finding> {
    let mut parameters = Names::default();
    for keyword in PYTHON_KEYWORDS.split_whitespace() {
        parameters.unique(keyword);
    }
    let mut warnings = Vec::new();
    for port in &mut model.inputs {
        let wanted = port.name.replace(|c: char| !c.is_alphanumeric(), "_");
        let parameter = parameters.unique(&wanted);
        if parameter != wanted {
            let cause = format!(
                "tf.saved_model.load does not accept this name, so the input was renamed to \
                 '{parameter}'"
            );
            let advice = "Choose another name with --rename-inputs.";
            warnings.push(Finding::new(Code::RenamedOutput, cause, advice).at(&port.name));
            port.name = parameter;
        }
    }
    warnings
}

/// The node whose first output has the port's name.
fn node_of(port: &Port) -> &str {
    port.name.strip_suffix(":0").unwrap_or(&port.name)
}

pub(super) fn lower(model: &Model) -> Result<Graph, Vec<Finding>> {
    let b = &model.builder;
    let mut lowering = Lowering::new(b, model.live());
    let mut ends = Vec::new();
    for port in &model.inputs {
        let input = b.expr(port.value);
        let default = model.defaults.iter().find(|(fed, _)| *fed == port.value);
        let default = default.map(|&(_, default)| lowering.wire(b.expr(default)));
        let op = if default.is_some() {
            "PlaceholderWithDefault"
        } else {
            "Placeholder"
        };
        let dtype = DataType::from(input.dtype());
        let attr = attrs![dtype = dtype, shape = shape_of(input)];
        let body = &mut lowering.frame.body;
        let wire = body.add(node_of(port), op, Vec::from_iter(default), attr, dtype);
        lowering.bind(port.value, wire);
        ends.push(wire);
    }
    lowering.run(Scope::ROOT);
    for port in &model.outputs {
        let output = b.expr(port.value);
        b.set_origin(output.origin());
        let mut wire = lowering.wire(output);
        let is_same = |input: &Port| input.value == port.value && input.name == port.name;
        if !model.inputs.iter().any(is_same) {
            wire = lowering.frame.body.identity(node_of(port), wire);
            // TensorFlow's own inference often knows less.
            lowering.frame.body.nodes[wire.node]
                .attr
                .extend(attrs![_output_shapes = vec![shape_of(output)]]);
        }
        ends.push(wire);
    }
    if !lowering.refusals.is_empty() {
        return Err(Finding::merge(lowering.refusals));
    }

    let mut names = Names::default();
    let (nodes, end_names) = lowering.frame.body.finish(&ends, false, &mut names);
    let describe = |((port, wire), node): ((&Port, &Wire), String)| {
        let tensor_shape = Some(shape_of(b.expr(port.value)));
        let value = TensorInfo {
            name: format!("{node}:0"),
            dtype: wire.dtype.0,
            tensor_shape,
            ..TensorInfo::default()
        };
        TensorInfoEntry {
            key: port.name.clone(),
            value,
        }
    };
    let ports = model.inputs.iter().chain(&model.outputs);
    let mut inputs = ports.zip(&ends).zip(end_names).map(describe).collect_vec();
    let outputs = inputs.split_off(model.inputs.len());
    let signature = SignatureDef {
        inputs,
        outputs,
        method_name: "tensorflow/serving/predict".into(),
    };
    Ok(Graph {
        nodes,
        names,
        functions: lowering.functions,
        signature,
    })
}
