//! The outline as the page's script reads it. What is false, zero or empty is left out.

use std::collections::HashMap;

use serde::Serialize;
use unmoor_graph::{DType, Fact, Kind, Tensor};
use unmoor_model::outline::{Block, Feeding, Link, Naming, Outline};

use super::offers::Offers;
use crate::tensor::Dim;

/// The most elements of a constant that is spelt out, and the most characters of each.
const MAX_ELEMENTS: usize = 8;
const MAX_TEXT: usize = 60;

type Attributes<'a> = &'a [(String, String)];

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize)]
struct Output<'a> {
    /// It is left out if it is the node's name with `:0`.
    #[serde(skip_serializing_if = "is_default")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    dtype: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    shape: Option<Vec<Dim>>,
    #[serde(skip_serializing_if = "is_default")]
    value: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    input: Option<&'a str>,
    #[serde(skip_serializing_if = "is_default")]
    is_data: bool,
    #[serde(skip_serializing_if = "is_default")]
    as_output: bool,
    #[serde(skip_serializing_if = "is_default")]
    as_input: bool,
    #[serde(skip_serializing_if = "is_default")]
    needs_shape: bool,
}

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    op: &'a str,
    /// A position in the drawing's list, since many nodes have the same.
    attributes: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<(usize, usize)>,
    outputs: Vec<Output<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    region: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    is_stored: bool,
    #[serde(skip_serializing_if = "is_default")]
    is_unnamed: bool,
    #[serde(skip_serializing_if = "is_default")]
    weights: &'a [usize],
    #[serde(skip_serializing_if = "is_default")]
    parameters: u64,
}

#[derive(Serialize)]
struct Region<'a> {
    kind: &'a str,
    name: &'a str,
    parent: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Drawing<'a> {
    nodes: Vec<Node<'a>>,
    attributes: Vec<Attributes<'a>>,
    regions: Vec<Region<'a>>,
    /// The name of each output of the model, with its node and its position there.
    outputs: Vec<(&'a str, usize, usize)>,
}

fn elements(tensor: &Tensor) -> Vec<String> {
    let text = |bytes: &[u8]| {
        let start = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]);
        let rest = if bytes.len() > MAX_TEXT { "…" } else { "" };
        format!("\"{start}{rest}\"")
    };
    let float = |number: f64| match tensor.dtype() {
        DType::F64 => format!("{number:?}"),
        _ => format!("{:?}", number as f32),
    };
    let truth = |number: f64| (number != 0.0).to_string();
    match tensor.dtype() {
        DType::Str => tensor.strings().iter().map(|own| text(own)).collect(),
        DType::Bool => tensor.floats().into_iter().map(truth).collect(),
        dtype if dtype.is_float() => tensor.floats().into_iter().map(float).collect(),
        _ => tensor.wide_ints().iter().map(i128::to_string).collect(),
    }
}

/// A small constant as text.
fn value(fact: &Fact) -> Option<String> {
    let tensor = fact.constant.as_ref()?;
    match tensor.shape() {
        [] => Some(elements(tensor).concat()),
        [0..=MAX_ELEMENTS] => Some(format!("[{}]", elements(tensor).join(", "))),
        _ => None,
    }
}

fn dtype(fact: &Fact) -> Option<String> {
    match fact.kind {
        Kind::Tensor => Some(fact.dtype.to_string()),
        Kind::List { .. } => Some(format!("list of {}", fact.dtype)),
        Kind::Refused | Kind::Absent => None,
    }
}

fn output<'a>(offers: &Offers<'a>, block: &Block, link: Link) -> Output<'a> {
    let given = offers.outline.given(link);
    let fact = given.fact.as_ref();
    let is_usual = given.name.strip_suffix(":0") == Some(&block.node.name);
    let is_drawn = !block.is_stored;
    Output {
        name: Some(&*given.name).filter(|_| !is_usual),
        dtype: fact.and_then(dtype),
        shape: fact.and_then(Dim::all_of),
        value: fact.and_then(value),
        input: offers.input_name(given),
        is_data: offers.is_data(link),
        as_output: is_drawn && offers.can_be_output(link),
        as_input: is_drawn && offers.can_be_input(link),
        needs_shape: is_drawn && given.feeding == Feeding::WithShape,
    }
}

impl<'a> Drawing<'a> {
    pub fn new(outline: &'a Outline, offers: &Offers<'a>) -> Self {
        let mut attributes = Vec::new();
        let mut positions = HashMap::new();
        let mut nodes = Vec::new();
        for (position, block) in outline.blocks.iter().enumerate() {
            let node = &block.node;
            let own: Attributes = if block.is_stored {
                &[]
            } else {
                &node.attributes
            };
            let listed = *positions.entry(own).or_insert(attributes.len());
            if listed == attributes.len() {
                attributes.push(own);
            }
            let links = (0..node.outputs.len()).map(|output| Link {
                node: position,
                output,
            });
            let pair = |link: &Link| (link.node, link.output);
            nodes.push(Node {
                name: &node.name,
                op: &node.op,
                attributes: listed,
                inputs: node.inputs.iter().map(pair).collect(),
                outputs: links.map(|link| output(offers, block, link)).collect(),
                region: block.region.filter(|_| !block.is_stored),
                is_stored: block.is_stored,
                is_unnamed: !block.is_stored && node.naming == Naming::Never,
                weights: &block.weights,
                parameters: block.parameters,
            });
        }
        let regions = outline.regions.iter().map(|region| Region {
            kind: region.kind,
            name: &region.name,
            parent: region.parent,
        });
        let outputs = outline.outputs.iter();
        let outputs = outputs.map(|(name, link)| (&**name, link.node, link.output));
        Self {
            nodes,
            attributes,
            regions: regions.collect(),
            outputs: outputs.collect(),
        }
    }
}
