//! Finds the nearest cuts around refused nodes, and tries them: only one that converts is offered.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use unmoor_model::Finding;
use unmoor_model::outline::{Feeding, Link, Outline};
use unmoor_options::{Input, Options, Request};

use super::offers::{Kept, Offers, is_spellable, shaped};
use crate::call::Refusal;
use crate::inspect::Candidate;
use crate::open_model::OpenModel;
use crate::plan::Prepared;
use crate::tensor::Ends;

/// Each trial imports the model, so their number is fixed: so many steps away from a node, …
const MAX_STEPS: usize = 3;
/// … and so many trials of single cuts before nodes.
const MAX_TRIALS: usize = 8;
/// The most cuts before nodes that are tried together.
const MAX_CUTS: usize = 64;
/// The most tensors in a cut before a node, and in one after it.
const MAX_OUTPUTS: usize = 8;
const MAX_INPUTS: usize = 64;

/// What is known of the cut on one side of a node.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Cut {
    /// These options convert.
    Found {
        inputs: Vec<String>,
        outputs: Vec<String>,
    },
    /// None converts. If one was tried, this is why the nearest does not.
    None { reason: Option<String> },
    /// There were too many to try.
    Untried,
}

#[derive(Default, Serialize)]
pub(super) struct Cuts {
    /// The distinct cuts before nodes.
    before: Vec<Cut>,
    /// For each refused node, a position in `before`.
    of_node: BTreeMap<usize, usize>,
    /// Only a cut after all refused nodes can convert, so it is the same for each.
    after: Option<Cut>,
    /// Those of the likely outputs that convert.
    likely: Vec<String>,
}

pub(super) struct Finder<'a> {
    model: &'a OpenModel,
    options: &'a Options,
    offers: &'a Offers<'a>,
    outline: &'a Outline,
    kept: &'a Kept,
}

/// Tensors, by their nodes and their positions there.
type Tensors = BTreeSet<(usize, usize)>;

fn link_of(&(node, output): &(usize, usize)) -> Link {
    Link { node, output }
}

fn reason(Refusal(findings): Refusal) -> Option<String> {
    let Finding { cause, advice, .. } = findings.first()?;
    Some(format!("{cause}. {advice}"))
}

impl<'a> Finder<'a> {
    pub fn new(
        model: &'a OpenModel,
        options: &'a Options,
        offers: &'a Offers<'a>,
        kept: &'a Kept,
    ) -> Self {
        Self {
            model,
            options,
            offers,
            outline: offers.outline,
            kept,
        }
    }

    pub fn find(&self, refused: &[usize], likely: &[Candidate]) -> Cuts {
        Cuts {
            likely: self.converting(likely),
            ..self.around(refused)
        }
    }

    fn converting(&self, likely: &[Candidate]) -> Vec<String> {
        let names = likely.iter().take(MAX_TRIALS).map(|own| own.name.clone());
        let mut names = Vec::from_iter(names.filter(|name| is_spellable(name)));
        if !names.is_empty() && self.try_out(&[], &names).is_err() {
            names.retain(|name| self.try_out(&[], std::slice::from_ref(name)).is_ok());
        }
        names
    }

    fn around(&self, refused: &[usize]) -> Cuts {
        if refused.is_empty() {
            return Cuts::default();
        }
        let nearest = self.nearest_outputs();
        let mut distinct = Vec::new();
        let mut positions = BTreeMap::new();
        let mut of_node = BTreeMap::new();
        for &node in refused {
            let position = *positions.entry(&nearest[node]).or_insert(distinct.len());
            if position == distinct.len() {
                distinct.push(&nearest[node]);
            }
            of_node.insert(node, position);
        }
        Cuts {
            before: self.before(&distinct, &nearest),
            of_node,
            after: Some(self.after(refused)),
            likely: Vec::new(),
        }
    }

    /// Does all that `convert` does with these options, but for writing. Empty ones stay as given.
    fn try_out(&self, inputs: &[String], outputs: &[String]) -> Result<Ends, Refusal> {
        let mut options = self.options.clone();
        if !inputs.is_empty() {
            let parsed = Input::parse_list(&inputs.join(","));
            options.inputs = parsed.map_err(|_| Refusal(Vec::new()))?;
        }
        if !outputs.is_empty() {
            options.outputs = outputs.to_vec();
        }
        let request = Request::from(options);
        let imported = self.model.source.import(&request)?;
        let plan = Prepared::new(imported, &request)?.into_onnx(&request)?;
        Ok(plan.ends)
    }

    /// For each block, the nearest data before it that can be outputs.
    fn nearest_outputs(&self) -> Vec<Tensors> {
        let mut nearest: Vec<Tensors> = Vec::new();
        for block in &self.outline.blocks {
            let mut own = Tensors::new();
            for &link in &block.node.inputs {
                if self.offers.can_be_output(link) && self.offers.is_data(link) {
                    own.insert((link.node, link.output));
                } else {
                    own.extend(nearest.get(link.node).into_iter().flatten());
                }
            }
            nearest.push(own.into_iter().rev().take(MAX_OUTPUTS).collect());
        }
        nearest
    }

    fn names(&self, tensors: &Tensors) -> Vec<String> {
        let name = |tensor| self.outline.given(link_of(tensor)).name.clone();
        let mut names = Vec::from_iter(tensors.iter().map(name));
        names.dedup();
        names
    }

    fn before(&self, cuts: &[&Tensors], nearest: &[Tensors]) -> Vec<Cut> {
        // If all convert together, each does.
        let all: Tensors = cuts
            .iter()
            .take(MAX_CUTS)
            .flat_map(|&cut| cut)
            .copied()
            .collect();
        let all_convert = !all.is_empty() && self.try_out(&[], &self.names(&all)).is_ok();
        let mut trials_left = MAX_TRIALS;
        let mut settle = |(position, &cut): (usize, &&Tensors)| {
            if all_convert && position < MAX_CUTS && !cut.is_empty() {
                return Cut::Found {
                    inputs: Vec::new(),
                    outputs: self.names(cut),
                };
            }
            self.step_back(cut.clone(), nearest, &mut trials_left)
        };
        cuts.iter().enumerate().map(&mut settle).collect()
    }

    /// Tries a cut before a node, and then those before that.
    fn step_back(&self, mut cut: Tensors, nearest: &[Tensors], trials_left: &mut usize) -> Cut {
        let mut first_reason = None;
        for _ in 0..MAX_STEPS {
            if cut.is_empty() {
                break;
            }
            if *trials_left == 0 {
                return Cut::Untried;
            }
            *trials_left -= 1;
            let outputs = self.names(&cut);
            match self.try_out(&[], &outputs) {
                Ok(_) => {
                    let inputs = Vec::new();
                    return Cut::Found { inputs, outputs };
                }
                Err(refusal) => first_reason = first_reason.or(reason(refusal)),
            }
            let earlier = cut.iter().flat_map(|&(node, _)| &nearest[node]);
            cut = earlier.copied().collect();
        }
        Cut::None {
            reason: first_reason,
        }
    }

    fn after(&self, refused: &[usize]) -> Cut {
        let mut is_dropped = vec![false; self.outline.blocks.len()];
        for &node in refused {
            is_dropped[node] = true;
        }
        let mut first_reason = None;
        for _ in 0..MAX_STEPS {
            self.drop_uncuttable(&mut is_dropped);
            let Some((fed, readers)) = self.inputs_without(&is_dropped) else {
                break;
            };
            if fed.len() > MAX_INPUTS {
                return Cut::Untried;
            }
            let inputs = Vec::from_iter(fed.iter().map(|tensor| self.spelt(link_of(tensor))));
            match self.try_inputs(&inputs) {
                Ok(outputs) => return Cut::Found { inputs, outputs },
                Err(refusal) => first_reason = first_reason.or(reason(refusal)),
            }
            for reader in readers {
                is_dropped[reader] = true;
            }
        }
        Cut::None {
            reason: first_reason,
        }
    }

    /// The `--outputs` that these inputs need to give the model's own outputs, if they convert.
    fn try_inputs(&self, inputs: &[String]) -> Result<Vec<String>, Refusal> {
        let wanted = self.offers.output_names();
        let ends = self.try_out(inputs, &self.kept.outputs)?;
        let given: HashSet<&String> = ends.outputs.iter().map(|own| &own.name).collect();
        if wanted.len() > MAX_INPUTS || wanted.iter().all(|name| given.contains(name)) {
            return Ok(self.kept.outputs.clone());
        }
        self.try_out(inputs, &wanted)?;
        Ok(wanted)
    }

    /// What reads a dropped tensor that cannot be an input is dropped too.
    fn drop_uncuttable(&self, is_dropped: &mut [bool]) {
        // The second pass follows the edges from one round of a loop to the next.
        for _ in 0..2 {
            for (position, block) in self.outline.blocks.iter().enumerate() {
                let is_gone = |&link: &Link| is_dropped[link.node] && !self.offers.can_be_cut(link);
                let is_lost = block.node.inputs.iter().any(is_gone);
                is_dropped[position] |= is_lost;
            }
        }
    }

    /// What must be fed to give the outputs without the dropped blocks, and the blocks that read
    /// the dropped ones. There is nothing if an output is dropped itself.
    fn inputs_without(&self, is_dropped: &[bool]) -> Option<(Tensors, Vec<usize>)> {
        let outputs = self.outline.outputs.iter();
        let mut pending = Vec::from_iter(outputs.map(|(_, link)| link.node));
        if pending.iter().any(|&node| is_dropped[node]) {
            return None;
        }
        let mut is_seen = vec![false; is_dropped.len()];
        let mut fed = Tensors::new();
        let mut readers = Vec::new();
        while let Some(node) = pending.pop() {
            if std::mem::replace(&mut is_seen[node], true) {
                continue;
            }
            for &link in &self.outline.blocks[node].node.inputs {
                if self.offers.input_name(self.outline.given(link)).is_some() {
                    fed.insert((link.node, link.output));
                } else if is_dropped[link.node] {
                    fed.insert((link.node, link.output));
                    readers.push(node);
                } else {
                    pending.push(link.node);
                }
            }
        }
        (!readers.is_empty()).then_some((fed, readers))
    }

    /// A tensor as an item of `--inputs`. A refused node does not tell its shape, but its file may.
    fn spelt(&self, link: Link) -> String {
        let given = self.outline.given(link);
        let input = self.offers.input_name(given);
        if let Some(spelt) = input.and_then(|name| self.kept.inputs.get(name)) {
            return spelt.clone();
        }
        match given.fact.as_ref().and_then(|fact| fact.shape.as_ref()) {
            Some(dims) if given.is_refused() || given.feeding == Feeding::WithShape => {
                let sizes = dims.iter().map(|dim| dim.known()?.try_into().ok());
                shaped(&given.name, sizes)
            }
            _ => given.name.clone(),
        }
    }
}
