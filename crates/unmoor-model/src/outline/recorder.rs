//! Takes down the nodes of a source while an importer runs them.
//!
//! A node is known by its position in one call of a graph. Loops and state make an importer run a
//! node several times, and then its last run counts.

use std::cell::RefMut;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Given, Link, Naming, Region, Role, SourceNode};
use crate::Builder;

/// How many bytes may be recorded for any model, since calls can make a small file a huge graph.
const FREE_BYTES: usize = 96 << 20;
/// How many more for each node that the file holds.
const BYTES_PER_NODE: usize = 8 << 10;
/// About what a node or a tensor takes besides its texts.
const FIXED_BYTES: usize = 256;
/// The most attributes of a node that are kept, and the most characters of each.
const MAX_ATTRIBUTES: usize = 64;
const MAX_TEXT: usize = 200;

/// What a graph is to the node that calls it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// It stands in the node's place.
    Call,
    /// The condition of a loop.
    Condition,
    /// The body of a loop.
    Body,
    /// The true side of a branch.
    Then,
    /// The false side.
    Else,
    /// One of several numbered sides.
    Case(usize),
}

impl Part {
    fn name(self) -> String {
        match self {
            Self::Call => "call".into(),
            Self::Condition => "condition".into(),
            Self::Body => "body".into(),
            Self::Then => "then".into(),
            Self::Else => "else".into(),
            Self::Case(number) => format!("case {number}"),
        }
    }

    fn is_of_loop(self) -> bool {
        matches!(self, Self::Condition | Self::Body)
    }
}

/// An argument of a graph that is called.
pub struct Argument {
    /// The position by which the graph's nodes read it.
    pub position: usize,
    /// Its name and value there.
    pub given: Given,
}

/// A node that has been run.
pub(super) struct Record {
    pub node: SourceNode,
    pub region: Option<usize>,
    /// Greater for a node that was finished later.
    pub order: usize,
    /// What the graphs that it calls give.
    pub results: BTreeMap<Part, Vec<Link>>,
}

/// One call of a graph: the calling node and what the graph is to it. The main graph has none.
type Frame = Option<(usize, Part)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Node(Frame, usize),
    /// A loop's node and the position of one of its variables.
    Carried(usize, usize),
}

#[derive(Clone, Copy, Default)]
struct Place {
    frame: Frame,
    region: Option<usize>,
}

/// A node that is begun and not yet ended.
struct Running {
    id: usize,
    place: Place,
    graphs: FxHashMap<String, Part>,
}

/// The record of one import.
#[derive(Default)]
pub struct Recorder {
    pub(super) records: Vec<Option<Record>>,
    pub(super) regions: Vec<Region>,
    pub(super) outputs: FxHashMap<String, Link>,
    pub(super) is_unnamed: bool,
    ids: FxHashMap<Key, usize>,
    region_ids: FxHashMap<(usize, Option<Part>), usize>,
    place: Place,
    running: Vec<Running>,
    finished: usize,
    bytes: usize,
    allowed_bytes: usize,
    keeps_attributes: bool,
}

impl Builder {
    /// Records the source's nodes from now on.
    pub fn start_recording(&self, keeps_attributes: bool) {
        *self.recorder.borrow_mut() = Some(Recorder {
            keeps_attributes,
            allowed_bytes: FREE_BYTES,
            ..Recorder::default()
        });
    }

    /// The recorder, while there is one and it has room.
    pub fn recorder(&self) -> Option<RefMut<'_, Recorder>> {
        let mut recorder = RefMut::filter_map(self.recorder.borrow_mut(), Option::as_mut).ok()?;
        if recorder.is_spent() {
            return None;
        }
        recorder.allowed_bytes = FREE_BYTES + BYTES_PER_NODE.saturating_mul(self.source_nodes());
        Some(recorder)
    }

    /// Does some work whose nodes are only the inside of the node in hand.
    pub fn unrecorded<T>(&self, work: impl FnOnce() -> T) -> T {
        let recorder = self.take_recorder();
        let result = work();
        *self.recorder.borrow_mut() = recorder;
        result
    }

    pub(super) fn take_recorder(&self) -> Option<Recorder> {
        self.recorder.borrow_mut().take()
    }
}

fn shorten(text: &mut String) {
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT) {
        text.replace_range(end.., "…");
        text.shrink_to_fit();
    }
}

fn bytes_of(outputs: &[Given]) -> usize {
    let bytes = |given: &Given| FIXED_BYTES + given.name.len();
    outputs.iter().map(bytes).sum()
}

impl Recorder {
    pub(super) fn is_spent(&self) -> bool {
        self.bytes > self.allowed_bytes
    }

    /// Whether it is worth spelling out attributes.
    pub fn keeps_attributes(&self) -> bool {
        self.keeps_attributes
    }

    /// Whether a node is begun and not yet ended.
    pub fn is_in_node(&self) -> bool {
        !self.running.is_empty()
    }

    fn id(&mut self, key: Key) -> usize {
        *self.ids.entry(key).or_insert_with(|| {
            self.records.push(None);
            self.records.len() - 1
        })
    }

    /// An output of the node at a position of the graph in hand, which may not have run yet.
    pub fn link(&mut self, position: usize, output: usize) -> Link {
        let node = self.id(Key::Node(self.place.frame, position));
        Link { node, output }
    }

    /// Whether the node at a position has been recorded.
    pub fn knows(&mut self, position: usize) -> bool {
        let link = self.link(position, 0);
        self.record(link.node).is_some()
    }

    pub(super) fn record(&self, id: usize) -> Option<&Record> {
        self.records.get(id)?.as_ref()
    }

    fn record_mut(&mut self, id: usize) -> Option<&mut Record> {
        self.records.get_mut(id)?.as_mut()
    }

    fn put(&mut self, id: usize, mut node: SourceNode) {
        self.bytes += 2 * FIXED_BYTES + node.name.len() + node.op.len();
        self.bytes += FIXED_BYTES / 4 * node.inputs.len() + bytes_of(&node.outputs);
        for (key, text) in &mut node.attributes {
            self.bytes += key.len() + text.len();
            shorten(key);
            shorten(text);
        }
        node.attributes.truncate(MAX_ATTRIBUTES);
        self.finished += 1;
        self.records[id] = Some(Record {
            node,
            region: self.place.region,
            order: self.finished,
            results: BTreeMap::new(),
        });
    }

    /// Records a node that calls no graph.
    pub fn add(&mut self, position: usize, node: SourceNode) -> Link {
        let link = self.link(position, 0);
        self.put(link.node, node);
        link
    }

    /// Records a node whose outputs are not known yet. `graphs` names the parts of a loop or
    /// branch.
    pub fn begin(&mut self, position: usize, node: SourceNode, graphs: Vec<(String, Part)>) {
        let id = self.add(position, node).node;
        self.bytes += FIXED_BYTES * graphs.len();
        self.running.push(Running {
            id,
            place: self.place,
            graphs: graphs.into_iter().collect(),
        });
    }

    /// Gives the node that was begun last its outputs.
    pub fn end(&mut self, outputs: Vec<Given>) {
        let Some(Running { id, place, .. }) = self.running.pop() else {
            return;
        };
        self.place = place;
        self.bytes += bytes_of(&outputs);
        self.finished += 1;
        let order = self.finished;
        if let Some(record) = self.record_mut(id) {
            record.node.outputs = outputs;
            record.order = order;
        }
    }

    /// Says which tensor an output of this name would be.
    pub fn name_output(&mut self, name: String, link: Link) {
        self.bytes += FIXED_BYTES + name.len();
        self.outputs.insert(name, link);
    }

    /// Notes that options reach none of the nodes.
    pub fn forbid_names(&mut self) {
        self.is_unnamed = true;
    }

    fn enter_region(&mut self, key: (usize, Option<Part>), kind: &'static str, name: String) {
        self.bytes += FIXED_BYTES + name.len();
        let parent = self.place.region;
        let id = *self.region_ids.entry(key).or_insert_with(|| {
            self.regions.push(Region { kind, name, parent });
            self.regions.len() - 1
        });
        self.place.region = Some(id);
    }

    /// Starts a loop or branch that is spelt with nodes of the graph in hand, such as the one at
    /// this position. The result is for [`close_region`](Self::close_region).
    pub fn open_region(
        &mut self,
        position: usize,
        kind: &'static str,
        name: &str,
    ) -> Option<usize> {
        let outer = self.place.region;
        let id = self.link(position, 0).node;
        self.enter_region((id, None), kind, name.to_owned());
        outer
    }

    /// Moves the node at a position into the innermost open region of a kind, where options do not
    /// reach it.
    pub fn move_into(&mut self, kind: &str, position: usize) {
        let mut around = std::iter::successors(self.place.region, |&at| self.regions[at].parent);
        let innermost = around.find(|&at| self.regions[at].kind == kind);
        let id = self.link(position, 0).node;
        if let (Some(record), Some(_)) = (self.record_mut(id), innermost) {
            record.region = innermost;
            record.node.naming = Naming::Never;
        }
    }

    /// Ends that loop or branch.
    pub fn close_region(&mut self, outer: Option<usize>) {
        self.place.region = outer;
    }

    /// Starts a graph that the node in hand calls.
    pub fn enter_graph(&mut self, graph: &str, arguments: Vec<Argument>) {
        let Some(running) = self.running.last() else {
            return;
        };
        let caller = running.id;
        let part = running.graphs.get(graph).copied().unwrap_or(Part::Call);
        self.place = Place {
            frame: Some((caller, part)),
            ..running.place
        };
        let Some(node) = self.record(caller).map(|record| &record.node) else {
            return;
        };
        // The first input of a branch is its condition.
        let skipped = usize::from(part != Part::Call && !part.is_of_loop());
        let passed = node.inputs.iter().copied().skip(skipped);
        let passed: Vec<Link> = passed.take(arguments.len()).collect();
        if part != Part::Call {
            self.enter_construct(caller, part);
        }
        for (number, (argument, passed)) in arguments.into_iter().zip(passed).enumerate() {
            let mut inputs = vec![passed];
            if part.is_of_loop() {
                let carried = self.id(Key::Carried(caller, number));
                inputs.insert(0, Link::first_of(carried));
                if part == Part::Body {
                    self.put(carried, loop_variable(argument.given, passed));
                }
            }
            self.add(argument.position, SourceNode::forwarding(inputs));
        }
        if part != Part::Call {
            self.enter_region((caller, Some(part)), "part", part.name());
        }
    }

    /// Enters the region of a loop or a branch, and puts its own node there.
    fn enter_construct(&mut self, caller: usize, part: Part) {
        let kind = if part.is_of_loop() { "loop" } else { "branch" };
        let name = self.record(caller).map(|record| record.node.name.clone());
        self.enter_region((caller, None), kind, name.unwrap_or_default());
        let region = self.place.region;
        if let Some(record) = self.record_mut(caller) {
            record.region = region;
        }
    }

    /// Ends the graph that was entered last.
    pub fn leave_graph(&mut self, results: Vec<Link>) {
        self.bytes += FIXED_BYTES / 4 * results.len();
        for result in &results {
            if let Some(record) = self.record_mut(result.node)
                && matches!(record.node.role, Role::Passes)
            {
                record.node.role = Role::Forwards;
            }
        }
        let (Some((caller, part)), Some(running)) = (self.place.frame, self.running.last()) else {
            return;
        };
        self.place = running.place;
        if part == Part::Body {
            for (number, &result) in results.iter().enumerate() {
                let carried = self.id(Key::Carried(caller, number));
                self.carry_on(carried, result);
            }
        }
        if let Some(record) = self.record_mut(caller) {
            record.results.insert(part, results);
        }
    }

    /// Gives a loop's variable its next value. One that never changes is just its first.
    fn carry_on(&mut self, carried: usize, next: Link) {
        let behind = |link: &Link| {
            let node = &self.record(link.node)?.node;
            let is_same = matches!(node.role, Role::Forwards | Role::Passes);
            node.inputs.first().copied().filter(|_| is_same)
        };
        let mut chain = std::iter::successors(Some(next), behind).take(8);
        let is_unchanged = chain.any(|link| link.node == carried);
        let Some(Record { node, .. }) = self.record_mut(carried) else {
            return;
        };
        if is_unchanged {
            node.role = Role::Forwards;
        } else {
            node.inputs.push(next);
        }
    }
}

fn loop_variable(given: Given, initial: Link) -> SourceNode {
    SourceNode {
        name: given.name.clone(),
        op: "loop variable".into(),
        inputs: vec![initial],
        outputs: vec![given],
        role: Role::Carries,
        ..SourceNode::default()
    }
}
