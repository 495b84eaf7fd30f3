//! The record of which tensors are fed, and the inputs of the model that come of them.

use std::cell::LazyCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::{Code, Expr, Finding, Live, Port};

use super::{Importer, Outputs, Ports, Result};
use crate::ends::{End, Ends, public_signatures};

/// One tensor that is fed.
pub struct Slot<'b> {
    pub end: End,
    /// What stands for the tensor, once its node has been reached.
    pub value: Option<Expr<'b>>,
    pub default: Option<Expr<'b>>,
    /// Whether it is a feature of a tf.Example.
    is_feature: bool,
}

#[derive(Default)]
pub struct Feeds<'b> {
    pub slots: Vec<Slot<'b>>,
    /// The positions of each node's slots.
    pub by_node: FxHashMap<String, Vec<usize>>,
    /// The names of the asset files, by the node that stands for each.
    pub constants: FxHashMap<String, Expr<'b>>,
    features: FxHashMap<String, Expr<'b>>,
    /// For each node inside a function that is an output, what it gave.
    pub taps: FxHashMap<String, Option<Outputs<'b>>>,
    /// Whether a placeholder that was not named becomes an input.
    is_open: bool,
    /// Whether a signature feeds the placeholders that are not named.
    pub has_signature: bool,
    /// A decoder stood in a branch or loop, so the place to cut is where that ends.
    pub decoder_inside: Option<String>,
    /// Why a value that the user gave does not fit its tensor.
    pub unfit_value: Option<Finding>,
}

impl<'b> Feeds<'b> {
    fn add(&mut self, end: End) -> &mut Slot<'b> {
        let position = self.slots.len();
        self.by_node
            .entry(end.node.clone())
            .or_default()
            .push(position);
        self.slots.push(Slot {
            end,
            value: None,
            default: None,
            is_feature: false,
        });
        &mut self.slots[position]
    }
}

/// Whether a default has a shape that its input allows.
fn fits(default: Expr, input: Expr) -> bool {
    let (Some(own), Some(allowed)) = (default.dims(), input.dims()) else {
        return true;
    };
    let size_fits = |(own, allowed): (&Dim, &Dim)| allowed.known().is_none() || own == allowed;
    own.len() == allowed.len() && own.iter().zip(&allowed).all(size_fits)
}

impl<'b> Importer<'_, 'b> {
    pub fn feed_constant(&self, node: &str, value: Expr<'b>) {
        self.feeds
            .borrow_mut()
            .constants
            .insert(node.to_owned(), value);
    }

    pub fn open_feeds(&self, ends: &Ends) {
        let mut feeds = self.feeds.borrow_mut();
        feeds.is_open = ends.is_open;
        feeds.has_signature = !public_signatures(self.meta_graph).is_empty();
        for end in &ends.outputs {
            if self.graph.position(&end.node).is_none() {
                feeds.taps.insert(end.node.clone(), None);
            }
        }
        for end in &ends.inputs {
            feeds.add(end.clone());
        }
    }

    pub fn tapped(&self, node: &str) -> Option<Outputs<'b>> {
        self.feeds.borrow().taps.get(node)?.clone()
    }

    /// What a node gives that stands for `count` tensors from outside. They are refused until
    /// [`cut`](Self::cut) replaces those that are fed.
    pub fn placeholder(&self, node: &NodeDef, count: usize) -> Outputs<'b> {
        let mut feeds = self.feeds.borrow_mut();
        if feeds.is_open && !feeds.by_node.contains_key(&node.name) {
            for index in 0..count {
                feeds.add(End::output_of(&node.name, index).optional());
            }
        }
        let cause = "the outputs need this placeholder, but it is not among the inputs";
        let advice = format!(
            "Add it to the inputs, as in --inputs {}:0, or choose outputs that do not need it.",
            node.name
        );
        let refusal = self.b.refuse(Finding::new(Code::UnfedInput, cause, advice));
        vec![refusal.into(); count].into()
    }

    /// Whether a value is an input of the model, but for its shape.
    pub fn is_fed(&self, value: Expr<'b>) -> bool {
        let is_reshaped = value.op().is_some_and(|op| op.is_reshape());
        let source = if is_reshaped { value.input(0) } else { value };
        let feeds = self.feeds.borrow();
        feeds.slots.iter().any(|slot| slot.value == Some(source))
    }

    /// The input that stands for a parsed feature.
    pub fn feature(&self, name: &str, dtype: DType, shape: Vec<Dim>) -> Expr<'b> {
        let mut feeds = self.feeds.borrow_mut();
        if let Some(&input) = feeds.features.get(name) {
            return input;
        }
        let input = self.b.input_like(Fact::new(dtype, shape));
        feeds.features.insert(name.to_owned(), input);
        let slot = feeds.add(End {
            name: name.to_owned(),
            is_optional: true,
            ..End::default()
        });
        slot.value = Some(input);
        slot.is_feature = true;
        input
    }

    /// Lists the inputs, before those for state, and gives their ends.
    pub fn close_feeds(&self, ports: &mut Ports) -> Result<Vec<End>> {
        let Feeds {
            mut slots,
            is_open,
            unfit_value,
            ..
        } = self.feeds.take();
        if let Some(finding) = unfit_value {
            return Err(finding);
        }
        if is_open {
            slots.sort_by_key(|slot| self.graph.position(&slot.end.node).unwrap_or(usize::MAX));
        }
        let live = Live::of(ports.outputs.iter().map(|port| self.b.expr(port.value)));
        let is_live = |slot: &Slot| slot.value.is_some_and(|value| live.uses(value.id()) > 0);
        let features = slots.iter().filter(|slot| slot.is_feature && is_live(slot));
        let features = features.map(|slot| slot.end.name.clone()).collect_vec();
        let has_refusal = |node| {
            self.b
                .applied(node)
                .outputs()
                .iter()
                .any(|value| value.is_refused())
        };
        let is_refused = LazyCell::new(|| live.nodes().any(has_refusal));

        let mut inputs = Vec::new();
        let mut ends = Vec::new();
        for slot in slots {
            let is_text = slot.value.is_some_and(|value| value.dtype() == DType::Str);
            let was_parsed = is_text && !features.is_empty();
            if (slot.end.is_optional || was_parsed) && !is_live(&slot) {
                continue;
            }
            let Some(value) = slot.value else {
                // A refusal may be why the tensor was never reached.
                if *is_refused {
                    continue;
                }
                return Err(never_reached(&slot.end));
            };
            if value.is_refused() || slot.end.given_value.is_some() {
                continue;
            }
            if let Some(default) = slot.default
                && fits(default, value)
            {
                ports.defaults.push((value.id(), default.id()));
            }
            inputs.push(Port::new(&slot.end.name, value));
            ends.push(slot.end);
        }
        if !features.is_empty() {
            let cause = "the model takes serialised tf.Example records, which ONNX cannot parse, \
                so their features are the inputs";
            let advice = "Feed each feature as a tensor, with its default where it is absent.";
            let warning = Finding::new(Code::ExampleInputs, cause, advice);
            ports.warnings.push(warning.at_all(features));
        }
        ports.inputs.splice(..0, inputs);
        Ok(ends)
    }
}

fn never_reached(end: &End) -> Finding {
    let cause = format!("the outputs do not depend on a tensor '{}'", end.name);
    let advice =
        "Check the number after the colon, and that the tensor belongs to the chosen signature.";
    let option = if end.given_value.is_some() {
        "--set"
    } else {
        "--inputs"
    };
    Finding::new(Code::UnknownName, cause, advice).at(option)
}
