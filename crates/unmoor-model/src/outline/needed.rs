//! From all nodes that were run to those that the outputs need, with calls written out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::recorder::Record;
use super::{Block, Given, Link, Naming, Outline, Part, Recorder, Role};
use crate::Model;

/// Looks through calls, arguments, results and the reads of stored tensors.
struct Resolver<'r> {
    recorder: &'r Recorder,
    known: FxHashMap<Link, Option<Link>>,
}

fn is_fed(record: &Record, output: usize) -> bool {
    let given = record.node.outputs.get(output);
    given.is_some_and(|given| given.fed_as.is_some())
}

fn is_stored(record: &Record) -> bool {
    matches!(record.node.role, Role::Stores(_)) && !is_fed(record, 0)
}

impl Resolver<'_> {
    /// The tensor that a link may only stand for.
    fn behind(&self, link: Link) -> Option<Link> {
        let record = self.recorder.record(link.node)?;
        if is_fed(record, link.output) {
            return None;
        }
        if let Some(results) = record.results.get(&Part::Call) {
            return results.get(link.output).copied();
        }
        let mut inputs = record.node.inputs.iter().copied();
        match record.node.role {
            Role::Forwards | Role::Passes => {
                inputs.find(|input| self.recorder.record(input.node).is_some())
            }
            _ => None,
        }
    }

    /// The tensor of the outline that a link means, if it was run.
    fn resolve(&mut self, start: Link) -> Option<Link> {
        let mut chain = Vec::new();
        let mut next = Some(start);
        let mut found = None;
        while let Some(link) = next {
            if let Some(&known) = self.known.get(&link) {
                found = known;
                break;
            }
            // A damaged file may lead back here.
            self.known.insert(link, None);
            chain.push(link);
            next = self.behind(link);
        }
        for link in chain.into_iter().rev() {
            if self.stays(link, found) {
                found = Some(link);
            }
            self.known.insert(link, found);
        }
        found
    }

    /// Whether a link is in the outline itself, given what lies behind it.
    fn stays(&self, link: Link, behind: Option<Link>) -> bool {
        let Some(record) = self.recorder.record(link.node) else {
            return false;
        };
        match (&record.node.role, behind) {
            (Role::Forwards, None) => is_fed(record, link.output),
            (_, None) => true,
            (Role::Passes, Some(source)) => {
                !self.recorder.record(source.node).is_some_and(is_stored)
            }
            _ => false,
        }
    }

    /// What a node reads. A loop or a branch also reads what its parts give.
    fn inputs(&mut self, record: &Record) -> Vec<Link> {
        let own = record.node.inputs.iter();
        let mut inputs = own.filter_map(|&link| self.resolve(link)).collect_vec();
        let mut is_listed: FxHashSet<Link> = inputs.iter().copied().collect();
        for &result in record.results.values().flatten() {
            if let Some(link) = self.resolve(result)
                && is_listed.insert(link)
            {
                inputs.push(link);
            }
        }
        inputs
    }
}

/// The nodes that options may reach.
fn nameable(recorder: &Recorder) -> impl Iterator<Item = (usize, &Record)> {
    let all = (0..recorder.records.len()).filter_map(|id| Some((id, recorder.record(id)?)));
    all.filter(|(_, record)| record.node.naming != Naming::Never)
}

/// The tensor of each output of the model. Where the importer has not said, its name tells.
fn outputs(recorder: &Recorder, model: &Model) -> Vec<(String, Link)> {
    let mut by_name = FxHashMap::default();
    for (node, record) in nameable(recorder).sorted_by_key(|(_, record)| record.order) {
        for (output, given) in record.node.outputs.iter().enumerate() {
            by_name.insert(&*given.name, Link { node, output });
        }
    }
    let find = |name: &str| recorder.outputs.get(name).or(by_name.get(name)).copied();
    let names = model.outputs.iter().map(|port| &port.name);
    let found = names.filter_map(|name| Some((name.clone(), find(name)?)));
    found.collect()
}

/// The tensors that are inputs of the model, which are drawn even if nothing reads them.
fn inputs(recorder: &Recorder, model: &Model) -> Vec<Link> {
    let names: FxHashSet<&String> = model.inputs.iter().map(|port| &port.name).collect();
    let mut links = Vec::new();
    for (node, record) in recorder.records.iter().enumerate() {
        let outputs = record.iter().flat_map(|record| &record.node.outputs);
        for (output, given) in outputs.enumerate() {
            if given.fed_as.as_ref().is_some_and(|own| names.contains(own)) {
                links.push(Link { node, output });
            }
        }
    }
    links
}

/// For each node that is needed, what it reads.
type Needs = FxHashMap<usize, Vec<Link>>;

fn walk(resolver: &mut Resolver, mut pending: Vec<Link>) -> Needs {
    let recorder = resolver.recorder;
    let mut needs = Needs::default();
    let mut is_computed = FxHashSet::default();
    while let Some(link) = pending.pop() {
        let Some(record) = recorder.record(link.node) else {
            continue;
        };
        let inputs = needs.entry(link.node).or_default();
        if !is_fed(record, link.output) && is_computed.insert(link.node) {
            *inputs = resolver.inputs(record);
            pending.extend(inputs.iter());
        }
    }
    needs
}

/// The nodes in the order in which they ran, but each after those that it reads.
fn in_order(recorder: &Recorder, needs: &Needs) -> Vec<usize> {
    let rank = |id: usize| (recorder.record(id).map_or(0, |record| record.order), id);
    let mut readers: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    let mut waiting = FxHashMap::default();
    let mut ready = BinaryHeap::new();
    for (&id, inputs) in needs {
        let role = recorder.record(id).map(|record| &record.node.role);
        let forward = match role {
            Some(Role::Carries) => &inputs[..inputs.len().min(1)],
            _ => inputs,
        };
        for link in forward {
            readers.entry(link.node).or_default().push(id);
        }
        match forward.len() {
            0 => ready.push(Reverse(rank(id))),
            count => _ = waiting.insert(id, count),
        }
    }
    let mut order = Vec::with_capacity(needs.len());
    while let Some(Reverse((_, id))) = ready.pop() {
        order.push(id);
        for reader in readers.remove(&id).unwrap_or_default() {
            let count = waiting.entry(reader).or_default();
            *count -= 1;
            if *count == 0 {
                waiting.remove(&reader);
                ready.push(Reverse(rank(reader)));
            }
        }
    }
    // Only a damaged file leaves any.
    order.extend(waiting.into_keys().sorted_by_key(|&id| rank(id)));
    order
}

/// The nodes whose name an option could take for that of another.
fn namesakes(recorder: &Recorder) -> FxHashSet<usize> {
    let mut owners = FxHashMap::default();
    let mut namesakes = FxHashSet::default();
    for (id, record) in nameable(recorder) {
        for Given { name, .. } in &record.node.outputs {
            let name = name.strip_suffix(":0").unwrap_or(name);
            let first = *owners.entry(name).or_insert(id);
            if first != id {
                namesakes.extend([first, id]);
            }
        }
    }
    namesakes
}

/// Makes links count among the blocks.
struct Renumbering {
    positions: FxHashMap<usize, usize>,
    unlisted: FxHashMap<Link, usize>,
}

impl Renumbering {
    /// A refused node does not know its outputs, so it gets those that are read.
    fn apply(&mut self, blocks: &mut [Block], listed: &[usize], link: Link) -> Link {
        let position = self.positions[&link.node];
        let node = &mut blocks[position].node;
        let mut output = link.output;
        if output >= listed[position] {
            output = *self.unlisted.entry(link).or_insert_with(|| {
                let first = node.outputs.first().filter(|first| first.is_refused());
                let fact = first.and_then(|first| first.fact.clone());
                let name = format!("{:.1000}:{output}", node.name);
                node.outputs.push(Given::new(name, fact));
                node.outputs.len() - 1
            });
        }
        Link {
            node: position,
            output,
        }
    }
}

pub(super) fn outline(mut recorder: Recorder, model: &Model) -> Outline {
    let mut resolver = Resolver {
        recorder: &recorder,
        known: FxHashMap::default(),
    };
    let mut outputs = outputs(&recorder, model);
    outputs.retain_mut(|(_, link)| resolver.resolve(*link).map(|own| *link = own).is_some());
    let mut roots = inputs(&recorder, model);
    roots.extend(outputs.iter().map(|(_, link)| link));
    let mut needs = walk(&mut resolver, roots);
    let order = in_order(&recorder, &needs);
    let namesakes = namesakes(&recorder);

    let mut blocks = Vec::with_capacity(order.len());
    for &id in &order {
        let mut record = recorder.records[id].take().expect("it is needed");
        if recorder.is_unnamed {
            record.node.naming = Naming::Never;
        }
        blocks.push(Block {
            is_stored: is_stored(&record),
            is_unique: !namesakes.contains(&id),
            region: record.region,
            node: record.node,
            ..Block::default()
        });
    }
    let listed = Vec::from_iter(blocks.iter().map(|block| block.node.outputs.len()));
    let mut renumbering = Renumbering {
        positions: order.iter().copied().zip(0..).collect(),
        unlisted: FxHashMap::default(),
    };
    for (position, id) in order.iter().enumerate() {
        let inputs = needs.remove(id).unwrap_or_default().into_iter();
        let inputs = inputs.map(|link| renumbering.apply(&mut blocks, &listed, link));
        blocks[position].node.inputs = inputs.collect();
    }
    for (_, link) in &mut outputs {
        *link = renumbering.apply(&mut blocks, &listed, *link);
        blocks[link.node].is_stored = false;
    }
    Outline {
        blocks,
        regions: recorder.regions,
        outputs,
        parameters: None,
    }
}
