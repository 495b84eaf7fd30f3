//! A graph model of TensorFlow.js. It is a GraphDef in protobuf's JSON, whose constants lie apart.

use itertools::Itertools;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;
use unmoor_formats::proto::tensorflow::*;
use unmoor_formats::proto::{Constant, DataType};
use unmoor_formats::tfjs::WebModel;
use unmoor_graph::{Blob, DType, Tensor};
use unmoor_model::{Code, Finding};
use unmoor_ops::json::{data_type, node_from_json, shape};

use crate::locate::Found;
use crate::sniff::Format;
use crate::source::Source;

type Result<T> = std::result::Result<T, Finding>;

/// What the names of the nodes that fill the tables begin with, once they are in the main graph.
const INITIALISER: &str = "initialiser/";

fn list(json: &Value) -> impl Iterator<Item = &Value> {
    json.as_array().into_iter().flatten()
}

fn entries(json: &Value) -> impl Iterator<Item = (&String, &Value)> {
    json.as_object().into_iter().flatten()
}

fn text(json: &Value) -> String {
    json.as_str().unwrap_or_default().to_owned()
}

fn node_name(tensor: &str) -> &str {
    tensor.split(':').next().unwrap_or_default()
}

fn nodes(json: &mut Value) -> Result<Vec<NodeDef>> {
    let mut nodes = Vec::new();
    for node in json.as_array_mut().into_iter().flatten() {
        if node["op"] == "Const"
            && let Some(attributes) = node.get_mut("attr").and_then(Value::as_object_mut)
        {
            attributes.remove("value");
        }
        let read = node_from_json(node);
        nodes.push(read.map_err(|finding| finding.at(text(&node["name"])))?);
    }
    Ok(nodes)
}

fn function(json: &mut Value) -> Result<FunctionDef> {
    let arguments = |json: &Value| {
        let argument = |json: &Value| ArgDef {
            name: text(&json["name"]),
            r#type: data_type(&json["type"]).unwrap_or_default(),
            ..ArgDef::default()
        };
        list(json).map(argument).collect()
    };
    let pairs = |json: &Value| {
        let pair = |(key, value): (&String, &Value)| StringEntry {
            key: key.clone(),
            value: text(value),
        };
        entries(json).map(pair).collect()
    };
    let signature = &json["signature"];
    Ok(FunctionDef {
        signature: OpDef {
            name: text(&signature["name"]),
            input_arg: arguments(&signature["inputArg"]),
            output_arg: arguments(&signature["outputArg"]),
        },
        ret: pairs(&json["ret"]),
        control_ret: pairs(&json["controlRet"]),
        node_def: json.get_mut("nodeDef").map_or(Ok(Vec::new()), nodes)?,
        arg_attr: Vec::new(),
    })
}

/// The name of a signature's tensor. Early converters use it as the key, and give no other.
fn tensor_name((key, info): (&String, &Value)) -> String {
    info["name"].as_str().unwrap_or(key).to_owned()
}

fn tensor_info(entry @ (key, info): (&String, &Value)) -> TensorInfoEntry {
    TensorInfoEntry {
        key: key.clone(),
        value: TensorInfo {
            name: tensor_name(entry),
            dtype: data_type(&info["dtype"]).unwrap_or_default(),
            tensor_shape: info.get("tensorShape").and_then(shape),
            ..TensorInfo::default()
        },
    }
}

/// The signature, without the inputs that have become constants or tables.
fn serving_signature(json: &Value, nodes: &[NodeDef]) -> Option<SignatureEntry> {
    let placeholders = nodes
        .iter()
        .filter(|node| node.op.starts_with("Placeholder"));
    let placeholders: FxHashSet<&str> = placeholders.map(|node| &*node.name).collect();
    let mut inputs = entries(&json["inputs"]).map(tensor_info).collect_vec();
    inputs.retain(|input| placeholders.contains(node_name(&input.value.name)));
    let outputs = entries(&json["outputs"]).map(tensor_info).collect_vec();
    if inputs.is_empty() || outputs.is_empty() {
        return None;
    }
    Some(SignatureEntry {
        key: "serving_default".into(),
        value: SignatureDef {
            inputs,
            outputs,
            ..SignatureDef::default()
        },
    })
}

/// Puts the graph that fills the tables into the main one, whose placeholders then take its tables.
fn add_initialiser(graph: &mut Vec<NodeDef>, mut extra: Vec<NodeDef>, signatures: [&Value; 2]) {
    let [main, own] = signatures;
    let id = |info: &Value| info.get("resourceId").map(Value::to_string);
    let by_id = |entry: (&String, &Value)| Some((id(entry.1)?, tensor_name(entry)));
    let tables: FxHashMap<_, _> = entries(&own["outputs"]).filter_map(by_id).collect();
    let mut sources = FxHashMap::default();
    for (id, placeholder) in entries(&main["inputs"]).filter_map(by_id) {
        sources.extend(
            tables
                .get(&id)
                .map(|table| (node_name(&placeholder).to_owned(), table)),
        );
    }
    // Early converters give a table the same name in both graphs.
    let is_table = |node: &&NodeDef| node.op.starts_with("HashTable");
    let namesakes: FxHashSet<&str> = extra
        .iter()
        .filter(is_table)
        .map(|node| &*node.name)
        .collect();
    for node in graph.iter_mut() {
        let table = match sources.get(&node.name) {
            Some(&table) => table.clone(),
            None if is_table(&&*node) && namesakes.contains(&*node.name) => node.name.clone(),
            None => continue,
        };
        node.op = "Identity".into();
        node.input = vec![format!("{INITIALISER}{table}")];
        node.attr.clear();
    }
    for node in &mut extra {
        node.name.insert_str(0, INITIALISER);
        for input in &mut node.input {
            input.insert_str(usize::from(input.starts_with('^')), INITIALISER);
        }
    }
    graph.append(&mut extra);
}

/// Whether a model is a graph, and not one of layers. Early files do not state their format.
pub fn is_web_graph(model: &WebModel) -> bool {
    model.json["modelTopology"]["node"].is_array()
}

impl Source {
    /// Opens a graph model of TensorFlow.js.
    pub fn of_web(mut model: WebModel) -> Result<Self> {
        let json = &mut model.json;
        let mut part = |pointer| {
            json.pointer_mut(pointer)
                .map(Value::take)
                .unwrap_or_default()
        };
        let mut node = nodes(&mut part("/modelTopology/node"))?;
        let mut library = FunctionDefLibrary::default();
        for pointer in [
            "/modelTopology/library/function",
            "/modelInitializer/library/function",
        ] {
            for json in part(pointer).as_array_mut().into_iter().flatten() {
                library
                    .function
                    .push(function(json)?.encode_to_vec().into());
            }
        }
        let mut signature = part("/signature");
        if signature.is_null() {
            signature = part("/userDefinedMetadata/signature");
        }
        let extra = nodes(&mut part("/modelInitializer/node"))?;
        add_initialiser(
            &mut node,
            extra,
            [&signature, &part("/initializerSignature")],
        );
        let meta_graph = MetaGraphDef {
            meta_info_def: MetaInfoDef {
                tensorflow_version: text(&part("/generatedBy")),
                ..MetaInfoDef::default()
            },
            signature_def: Vec::from_iter(serving_signature(&signature, &node)),
            graph_def: GraphDef {
                node,
                library: Some(library),
                versions: None,
            },
            ..MetaGraphDef::default()
        };
        Ok(Self {
            found: Found::new(Format::Web, model.files.remove(0)),
            blob: Blob::default(),
            meta_graphs: vec![meta_graph],
            checkpoint: None,
            warning: None,
            shards: model.files,
            constants: model.weights.into_iter().collect(),
        })
    }

    /// The value of a Const node, which is the weight of its name.
    pub(crate) fn web_constant(&self, node: &NodeDef) -> Result<Constant> {
        let find = |name: &str| self.constants.get(name);
        let weight = find(&node.name).or_else(|| find(node.name.strip_prefix(INITIALISER)?));
        let Some(weight) = weight else {
            let cause = "the weights manifest in model.json has no value for this constant";
            let advice = "Convert the model with tensorflowjs_converter again.";
            return Err(Finding::new(Code::MissingWeights, cause, advice));
        };
        let declared = node
            .attr("dtype")
            .and_then(|value| value.r#type)
            .map(DataType);
        // TensorFlow.js stores every number in 32 bits.
        let tensor: Tensor = match declared.and_then(DataType::plain) {
            Some(dtype) if dtype != DType::Str && weight.dtype() != DType::Str => {
                weight.cast(dtype)
            }
            _ => weight.clone(),
        };
        let complex = declared.is_some_and(|own| own.complex_part().is_some());
        Ok(Constant { tensor, complex })
    }
}
