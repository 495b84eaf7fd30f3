//! Which tensors `convert` takes after `--outputs` and `--inputs`.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;
use unmoor_model::outline::{Block, Feeding, Given, Link, Naming, Outline};
use unmoor_options::Options;

use crate::inspect::Report;

/// The outline cuts longer names short.
const MAX_NAME: usize = 1000;

/// The ends of the model, as options spell them.
#[derive(Serialize)]
pub(super) struct Kept {
    /// Each input, with any shape that the user gave it.
    pub inputs: BTreeMap<String, String>,
    /// The outputs, if they were guessed and other inputs could change the guess.
    pub outputs: Vec<String>,
}

pub(super) struct Offers<'a> {
    pub outline: &'a Outline,
    report: &'a Report,
    inputs: HashSet<&'a str>,
    outputs: HashMap<&'a str, Link>,
    /// For each block, whether it is refused or depends on one that is.
    is_spoilt: Vec<bool>,
}

/// Whether a name comes through a list of names as it is.
pub(super) fn is_spellable(name: &str) -> bool {
    let is_syntax = |own: char| matches!(own, ',' | '[' | ']') || own.is_control();
    !name.is_empty() && name.len() < MAX_NAME && name.trim() == name && !name.contains(is_syntax)
}

/// An item of `--inputs`.
pub(super) fn shaped(name: &str, sizes: impl IntoIterator<Item = Option<u64>>) -> String {
    let spell = |size: Option<u64>| size.map_or("-1".to_owned(), |size| size.to_string());
    let sizes = Vec::from_iter(sizes.into_iter().map(spell));
    format!("{name}[{}]", sizes.join(","))
}

impl<'a> Offers<'a> {
    pub fn new(outline: &'a Outline, report: &'a Report, refused: &[usize]) -> Self {
        let outputs = outline.outputs.iter();
        Self {
            outline,
            report,
            inputs: report.inputs.iter().map(|input| &*input.name).collect(),
            outputs: outputs.map(|(name, link)| (&**name, *link)).collect(),
            is_spoilt: outline.downstream_of(refused.iter().copied()),
        }
    }

    fn block(&self, link: Link) -> &Block {
        &self.outline.blocks[link.node]
    }

    /// Its name as an input of the model, if it is one.
    pub fn input_name(&self, given: &'a Given) -> Option<&'a str> {
        let name = given.fed_as.as_deref();
        name.filter(|name| self.inputs.contains(name))
    }

    /// Whether it flows from the inputs, and is more than their sizes.
    pub fn is_data(&self, link: Link) -> bool {
        let fact = self.outline.given(link).fact.as_ref();
        let is_known = fact.is_some_and(|fact| fact.constant.is_some() || fact.sizes.is_some());
        self.block(link).varies && !is_known
    }

    fn is_named(&self, link: Link) -> bool {
        let name = &*self.outline.given(link).name;
        let means_another = |output: &Link| output.node != link.node;
        self.block(link).node.naming != Naming::Never
            && is_spellable(name)
            && !self.outputs.get(name).is_some_and(means_another)
    }

    /// Whether `--outputs` takes it.
    pub fn can_be_output(&self, link: Link) -> bool {
        let block = self.block(link);
        let given = self.outline.given(link);
        self.is_named(link)
            && (block.is_unique || block.node.naming == Naming::Preferred)
            && given.is_tensor()
            && given.fed_as.is_none()
            && !self.is_spoilt[link.node]
    }

    /// Whether `--inputs` would mean just this tensor, whatever then becomes of the model.
    pub fn can_be_cut(&self, link: Link) -> bool {
        let block = self.block(link);
        let given = self.outline.given(link);
        // The outputs of a Keras layer share its name.
        let shares_name = matches!(&block.node.outputs[..], [a, b, ..] if a.name == b.name);
        self.is_named(link)
            && block.is_unique
            && !shares_name
            && given.feeding != Feeding::Impossible
            && (given.is_tensor() || given.is_refused())
    }

    /// Whether `--inputs` takes it.
    pub fn can_be_input(&self, link: Link) -> bool {
        let given = self.outline.given(link);
        if let Some(name) = self.input_name(given) {
            return self.report.converts && self.is_named(link) && is_spellable(name);
        }
        let has_rank = given.fact.as_ref().is_some_and(|fact| fact.shape.is_some());
        self.report.converts && self.can_be_cut(link) && self.is_data(link) && has_rank
    }

    /// The names of the outputs that `--outputs` can ask for, which those for state are not.
    pub fn output_names(&self) -> Vec<String> {
        let is_value = |link: Link| self.outline.given(link).fact.is_some();
        let outputs = self.outline.outputs.iter();
        let named = outputs.filter(|(_, link)| is_value(*link));
        named.map(|(name, _)| name.clone()).collect()
    }

    pub fn kept(&self, options: &Options) -> Kept {
        let mut inputs = BTreeMap::new();
        for &name in &self.inputs {
            inputs.insert(name.to_owned(), name.to_owned());
        }
        for input in &options.inputs {
            let Some(shape) = &input.shape else { continue };
            let bare = input.name.strip_suffix(":0").unwrap_or(&input.name);
            for name in [bare.to_owned(), format!("{bare}:0")] {
                if let Some(spelt) = inputs.get_mut(&name) {
                    *spelt = shaped(&name, shape.iter().copied());
                }
            }
        }
        let is_guessed = options.outputs.is_empty() && !self.report.likely_outputs.is_empty();
        let outputs = if is_guessed {
            self.output_names()
        } else {
            Vec::new()
        };
        Kept { inputs, outputs }
    }
}
