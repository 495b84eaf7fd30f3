//! Puts the model's inputs in place of the tensors that are fed. What lies above a cut is still run, for the
//! type and shape that it tells; nothing needs it afterwards, so its refusals do no harm.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_graph::{DType, Dim, Fact};
use unmoor_model::{Code, Expr, Finding, Live, Port, list_names};

use super::state::Ports;
use super::{Importer, Item, Outputs, Result};
use crate::ends::{End, Ends};

struct Slot<'b> {
    end: End,
    /// The input, once the node has been reached.
    value: Option<Expr<'b>>,
    default: Option<Expr<'b>>,
    is_feature: bool,
}

#[derive(Default)]
pub struct Feeds<'b> {
    slots: Vec<Slot<'b>>,
    by_node: FxHashMap<String, Vec<usize>>,
    constants: FxHashMap<String, Expr<'b>>,
    features: FxHashMap<String, Expr<'b>>,
    /// What the nodes inside functions gave that are outputs.
    taps: FxHashMap<String, Option<Outputs<'b>>>,
    is_open: bool,
    /// A decoder stood in a branch or loop, so the place to cut is where that ends.
    decoder_inside: Option<String>,
}

impl<'b> Feeds<'b> {
    fn add(&mut self, end: End, value: Option<Expr<'b>>) {
        self.by_node
            .entry(end.node.clone())
            .or_default()
            .push(self.slots.len());
        self.slots.push(Slot {
            end,
            value,
            default: None,
            is_feature: value.is_some(),
        });
    }
}

/// The type and the shape that a node's attributes give one of its outputs.
fn declared_by(
    node: &NodeDef,
    index: usize,
    producer: i32,
) -> (Option<DataType>, Option<Vec<i64>>) {
    let list = |name: &str| node.attr(name).and_then(|value| value.list.as_deref());
    let listed = ["output_types", "component_types", "Tout"]
        .into_iter()
        .find_map(|name| list(name)?.r#type.get(index).copied());
    let single = ["out_type", "DstT", "dtype", "element_dtype", "T"]
        .into_iter()
        .find_map(|name| node.attr(name)?.r#type);
    let decoded = super::rules::decoded_outputs(node)
        .and_then(|mut outputs| (index < outputs.len()).then(|| outputs.swap_remove(index)));
    let own_shape = node
        .attr("shape")
        .filter(|_| node.op.starts_with("Placeholder"))
        .and_then(|value| value.shape.as_ref()?.sizes());
    // Old graphs wrote an unknown shape as that of a scalar.
    let own_shape =
        own_shape.filter(|sizes| !sizes.is_empty() || producer > 21 || node.op != "Placeholder");
    let recorded = ["output_shapes", "_output_shapes"]
        .into_iter()
        .find_map(|name| list(name)?.shape.get(index)?.sizes());
    match decoded {
        Some((dtype, shape)) => (Some(dtype), recorded.or(shape)),
        None => (listed.or(single).map(DataType), own_shape.or(recorded)),
    }
}

impl<'b> Importer<'_, 'b> {
    pub fn new_input(&self, data_type: DataType, sizes: Option<&[i64]>) -> Expr<'b> {
        let advice = "Export the model with real tensors as its inputs, or cut it further down with --inputs.";
        let refuse = || {
            self.b.refuse(Finding::new(
                Code::UnsupportedOp,
                format!("ONNX runtimes take no {data_type} inputs"),
                advice,
            ))
        };
        data_type
            .plain()
            .map_or_else(refuse, |dtype| self.b.input(dtype, sizes))
    }

    pub(super) fn feed_constant(&self, node: &str, value: Expr<'b>) {
        self.feeds
            .borrow_mut()
            .constants
            .insert(node.to_owned(), value);
    }

    pub(super) fn open_feeds(&self, ends: &Ends) {
        let mut feeds = self.feeds.borrow_mut();
        feeds.is_open = ends.is_open;
        feeds.taps = ends
            .outputs
            .iter()
            .filter(|end| self.graph.position(&end.node).is_none())
            .map(|end| (end.node.clone(), None))
            .collect();
        ends.inputs
            .iter()
            .for_each(|end| feeds.add(end.clone(), None));
    }

    pub(super) fn tapped(&self, node: &str) -> Option<Outputs<'b>> {
        self.feeds.borrow().taps.get(node)?.clone()
    }

    /// What a node gives that stands for data from outside, of which it has `count` tensors.
    pub fn placeholder(&self, node: &NodeDef, count: usize) -> Outputs<'b> {
        let mut feeds = self.feeds.borrow_mut();
        if feeds.is_open && !feeds.by_node.contains_key(&node.name) {
            (0..count).for_each(|index| {
                feeds.add(
                    End {
                        is_optional: true,
                        ..End::tensor(&format!("{}:{index}", node.name))
                    },
                    None,
                )
            });
        }
        let advice = format!(
            "Add it to the inputs, as in --inputs {}:0, or choose outputs that do not need it.",
            node.name
        );
        vec![
            self.b
                .refuse(Finding::new(
                    Code::UnfedInput,
                    "the outputs need this placeholder, but it is not among the inputs",
                    advice
                ))
                .into();
            count
        ]
        .into()
    }

    /// Whether a value is an input of the model, but for its shape.
    pub fn is_fed(&self, value: Expr<'b>) -> bool {
        let source = if value.op().is_some_and(|op| op.is_reshape()) {
            value.input(0)
        } else {
            value
        };
        self.feeds
            .borrow()
            .slots
            .iter()
            .any(|slot| slot.value == Some(source))
    }

    /// The input that stands for a parsed feature.
    pub fn feature(&self, name: &str, dtype: DType, shape: Vec<Dim>) -> Expr<'b> {
        let mut feeds = self.feeds.borrow_mut();
        feeds.features.get(name).copied().unwrap_or_else(|| {
            let input = self.b.input_like(Fact::new(dtype, shape));
            feeds.features.insert(name.to_owned(), input);
            feeds.add(
                End {
                    name: name.to_owned(),
                    is_optional: true,
                    ..End::default()
                },
                Some(input),
            );
            input
        })
    }

    /// The refusal of a node that decodes a file, with the `--inputs` that cut after it.
    pub fn undecodable(&self, node: &NodeDef, decoder: &str) -> Finding {
        if self.nesting.get() > 0 {
            self.feeds.borrow_mut().decoder_inside = Some(decoder.to_owned());
        }
        let count = super::rules::decoded_outputs(node).map_or(1, |outputs| outputs.len());
        let names = (0..count)
            .map(|index| format!("{}:{index}", self.b.origin().name))
            .join(",");
        let advice =
            format!("Decode it yourself, and cut the model after this step with --inputs {names}");
        Finding::new(
            Code::EncodedInput,
            format!("the model decodes its input with {decoder}, which ONNX cannot do"),
            advice,
        )
    }

    /// Replaces those outputs of a node that are fed.
    pub(super) fn cut(&self, node: &NodeDef, outputs: &mut Outputs<'b>) {
        let is_top = self.is_at_top();
        let ends_construct = matches!(
            &*node.op,
            "TensorListStack" | "TensorArrayGatherV3" | "If" | "StatelessIf" | "Merge"
        );
        if self.nesting.get() == 0
            && ends_construct
            && outputs
                .get(None, 0)
                .is_some_and(|item| item.refusal().is_some())
        {
            let decoder = self.feeds.borrow_mut().decoder_inside.take();
            decoder.into_iter().for_each(|decoder| {
                *outputs = Outputs::refused(self.b.refuse(self.undecodable(node, &decoder)))
            });
        }
        let feeds = &mut *self.feeds.borrow_mut();
        if let Some(&constant) = feeds.constants.get(&node.name).filter(|_| is_top) {
            *outputs = constant.into();
        }
        let name = &self.b.origin().name;
        if let Some(tapped) = feeds.taps.get_mut(name).filter(|_| self.nesting.get() == 0) {
            *tapped = Some(outputs.clone());
        }
        let Some(slots) = feeds
            .by_node
            .get(name)
            .filter(|_| is_top || self.graph.position(name).is_none())
        else {
            return;
        };
        for &slot in slots {
            let Slot {
                end,
                value,
                default,
                ..
            } = &mut feeds.slots[slot];
            let computed = outputs
                .get(None, end.index)
                .map(|item| self.dereferenced(item));
            let computed = computed.and_then(|item| {
                if let Item::Value(value) = item {
                    Some(value)
                } else {
                    None
                }
            });
            if node.op == "PlaceholderWithDefault"
                && !self
                    .request
                    .ignore_default()
                    .iter()
                    .any(|name| End::tensor(name).node == end.node || *name == end.name)
            {
                *default = computed.filter(|value| value.constant().is_some());
            }
            let input = match computed.filter(|value| !value.is_refused()) {
                _ if self.nesting.get() > 0 => self.b.refuse(Finding::unsupported(
                    "a tensor inside a branch or loop cannot be an input",
                )),
                computed => *value.get_or_insert_with(|| self.input_for(node, end, computed)),
            };
            let filler = outputs
                .rest
                .filter(|_| end.index < 1 << 16)
                .map(Item::Value);
            outputs.items.extend(
                filler
                    .into_iter()
                    .cycle()
                    .take((end.index + 1).saturating_sub(outputs.items.len())),
            );
            match outputs.items.get_mut(end.index) {
                Some(item) => *item = input.into(),
                None => *value = None,
            }
            outputs.name_as(super::rules::decoded_names(node));
        }
    }

    fn input_for(&self, node: &NodeDef, end: &End, computed: Option<Expr<'b>>) -> Expr<'b> {
        let (own_type, own_shape) = declared_by(node, end.index, self.producer);
        let (signed_type, signed_shape) = end
            .declared
            .clone()
            .map_or((None, None), |(dtype, shape)| (Some(dtype), shape));
        let inferred = computed
            .filter(|_| node.op != "PlaceholderWithDefault")
            .and_then(|value| value.dims());
        let inferred = inferred.map(|dims| {
            dims.into_iter()
                .map(|dim| dim.known().unwrap_or(-1))
                .collect_vec()
        });
        // A signature can disagree with its tensor, and it is the tensor that TensorFlow goes by.
        let shape = inferred
            .or(own_shape)
            .or(signed_shape.filter(|sizes| !sizes.is_empty()));
        if let Some((given, own)) = end
            .given_shape
            .as_ref()
            .zip(shape.as_ref())
            .filter(|(given, own)| given.len() != own.len() && !own.is_empty())
        {
            let cause = format!(
                "the shape given has {} axes, but the tensor has {}",
                given.len(),
                own.len()
            );
            return self.b.refuse(
                Finding::new(
                    Code::InvalidOption,
                    cause,
                    "Give a size for each axis, or -1 to leave one open.",
                )
                .at(&end.name),
            );
        }
        match computed
            .map(|value| value.dtype().into())
            .or(own_type)
            .or(signed_type)
        {
            Some(data_type) => {
                self.new_input(data_type, end.given_shape.as_deref().or(shape.as_deref()))
            }
            None => self.b.refuse(Finding::new(
                Code::InvalidOption,
                "the file does not tell this tensor's type",
                "Cut at the next tensor.",
            )),
        }
    }

    /// Lists the inputs before those for state.
    pub(super) fn close_feeds(&self, ports: &mut Ports) -> Result<()> {
        let live = Live::of(ports.outputs.iter().map(|port| self.b.expr(port.value)));
        let mut feeds = self.feeds.take();
        if feeds.is_open {
            feeds
                .slots
                .sort_by_key(|slot| self.graph.position(&slot.end.node).unwrap_or(usize::MAX));
        }
        let is_live = |slot: &Slot| slot.value.is_some_and(|value| live.uses(value.id()) > 0);
        let features = feeds
            .slots
            .iter()
            .filter(|slot| slot.is_feature && is_live(slot))
            .map(|slot| &slot.end.name)
            .collect_vec();
        let has_refusal = |id| {
            self.b
                .applied(id)
                .outputs()
                .iter()
                .any(|value| value.is_refused())
        };
        let is_refused = std::cell::LazyCell::new(|| live.nodes().any(has_refusal));
        let mut inputs = Vec::new();
        for slot in &feeds.slots {
            let was_parsed =
                !features.is_empty() && slot.value.is_some_and(|value| value.dtype() == DType::Str);
            match slot.value {
                _ if (slot.end.is_optional || was_parsed) && !is_live(slot) => {}
                Some(value) if value.is_refused() => {}
                Some(value) => {
                    inputs.push(Port::new(&slot.end.name, value));
                    let fits = |default: &Expr| {
                        default
                            .dims()
                            .zip(value.dims())
                            .is_none_or(|(own, wanted)| {
                                own.len() == wanted.len()
                                    && own.iter().zip(wanted).all(|(own, wanted)| {
                                        wanted.known().is_none() || *own == wanted
                                    })
                            })
                    };
                    ports.defaults.extend(
                        slot.default
                            .filter(fits)
                            .map(|default| (value.id(), default.id())),
                    );
                }
                None if *is_refused => {}
                None => {
                    let cause = format!("the outputs come from no tensor '{}'", slot.end.name);
                    return Err(Finding::new(
                        Code::UnknownName,
                        cause,
                        "Check the number after the colon, and the signature.",
                    )
                    .at("--inputs"));
                }
            }
        }
        if !features.is_empty() {
            let cause = "the model takes serialised tf.Example records, which ONNX cannot parse, so their features are the inputs";
            ports.warnings.push(
                Finding::new(
                    Code::ExampleInputs,
                    cause,
                    "Feed each feature as a tensor, with its default where it is absent.",
                )
                .at(list_names(features)),
            );
        }
        ports.inputs.splice(..0, inputs);
        Ok(())
    }
}
