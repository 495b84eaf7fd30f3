//! The model in its author's terms: the nodes or layers of the source, with the source's own edges.
//!
//! An importer tells a [`Recorder`] of each node as it runs it. `needed` then keeps those that the
//! outputs need, and `weights` says which of them use the weights.

mod built;
mod needed;
mod recorder;
mod weights;

pub use recorder::{Argument, Part, Recorder};
use unmoor_graph::{DType, Fact, Kind, Tensor};

use crate::Model;

/// One output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// The node's number.
    pub node: usize,
    /// The position among its outputs.
    pub output: usize,
}

impl Link {
    /// What stands for an input that is missing.
    pub const NONE: Self = Self::first_of(usize::MAX);

    /// The first output of a node.
    pub const fn first_of(node: usize) -> Self {
        Self { node, output: 0 }
    }
}

/// What `--inputs` must say to make a tensor an input.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Feeding {
    /// Its name.
    #[default]
    ByName,
    /// Its shape too, since what lies above the cut is not run.
    WithShape,
    /// Nothing will do, since only what lies above tells its type.
    Impossible,
}

/// What a node gives.
#[derive(Clone, Default)]
pub struct Given {
    /// What users call it.
    pub name: String,
    /// What is known of it, if it is one real value.
    pub fact: Option<Fact>,
    /// Its name as an input, if it is fed in place of being computed.
    pub fed_as: Option<String>,
    /// What it takes to feed it.
    pub feeding: Feeding,
}

impl Given {
    /// One that is not fed.
    pub fn new(name: impl Into<String>, fact: Option<Fact>) -> Self {
        Self {
            name: name.into(),
            fact,
            ..Self::default()
        }
    }

    /// Whether it is a value that cannot be converted.
    pub fn is_refused(&self) -> bool {
        self.has_kind(Kind::Refused)
    }

    /// Whether it is a tensor that converts.
    pub fn is_tensor(&self) -> bool {
        self.has_kind(Kind::Tensor)
    }

    fn has_kind(&self, kind: Kind) -> bool {
        self.fact.as_ref().is_some_and(|fact| fact.kind == kind)
    }
}

/// A stored tensor that counts among the parameters.
#[derive(Clone)]
pub struct Weight {
    /// The same wherever one weight is used.
    pub identity: String,
    /// The number of its elements.
    pub count: u64,
    /// Its size.
    pub bytes: u64,
    /// Whether it is a variable. Where there are any, constants do not count.
    pub is_variable: bool,
}

impl Weight {
    /// One that is stored as this tensor.
    pub fn of(identity: String, tensor: &Tensor, is_variable: bool) -> Self {
        Self {
            identity,
            count: tensor.len() as u64,
            bytes: tensor.byte_len() as u64,
            is_variable,
        }
    }
}

/// What a node is to the outline.
#[derive(Clone, Default)]
pub enum Role {
    /// An ordinary node.
    #[default]
    Computes,
    /// A constant or a variable.
    Stores(Option<Weight>),
    /// It gives its input as it is, and is left out if that is stored.
    Passes,
    /// An argument or a result of a function. It stands for the first of its inputs that exists.
    Forwards,
    /// A variable of a loop. Its second input comes from the round before.
    Carries,
}

/// Whether `--inputs` and `--outputs` reach a node by its name.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Naming {
    /// They do not.
    #[default]
    Never,
    /// They do unless another node has the name too.
    IfUnique,
    /// The same, but `--outputs` means this node even then.
    Preferred,
}

/// A node or a layer as the source has it.
#[derive(Clone, Default)]
pub struct SourceNode {
    /// Its name.
    pub name: String,
    /// Its op or class.
    pub op: String,
    /// Its attributes or options, as text.
    pub attributes: Vec<(String, String)>,
    /// What it reads.
    pub inputs: Vec<Link>,
    /// What it gives.
    pub outputs: Vec<Given>,
    /// What it is to the outline.
    pub role: Role,
    /// Whether options reach it.
    pub naming: Naming,
}

impl SourceNode {
    /// Another name for the first of these tensors that exists.
    pub fn forwarding(inputs: Vec<Link>) -> Self {
        Self {
            inputs,
            role: Role::Forwards,
            ..Self::default()
        }
    }

    /// An array of a layer. Floats and quantised integers count among the parameters.
    pub fn weight(name: String, identity: String, tensor: &Tensor) -> Self {
        let dtype = tensor.dtype();
        let counts = dtype.is_float() || matches!(dtype, DType::I8 | DType::U8);
        let weight = counts.then(|| Weight::of(identity, tensor, true));
        Self {
            outputs: vec![Given::new(&name, Some(Fact::of(tensor.clone())))],
            name,
            op: "weight".into(),
            role: Role::Stores(weight),
            ..Self::default()
        }
    }
}

/// A loop, a branch, or one part of either.
#[derive(Clone)]
pub struct Region {
    /// `loop` or `branch`; for a part, `part`.
    pub kind: &'static str,
    /// Its name in the source, or what the part is called.
    pub name: String,
    /// The region around it.
    pub parent: Option<usize>,
}

/// A node that the outputs need.
#[derive(Default)]
pub struct Block {
    /// The node. Its links count among the blocks.
    pub node: SourceNode,
    /// The innermost region around it.
    pub region: Option<usize>,
    /// Whether it is only a constant or a variable that others read.
    pub is_stored: bool,
    /// Whether it depends on more than what is stored.
    pub varies: bool,
    /// Whether no other node has its name.
    pub is_unique: bool,
    /// The stored blocks that it is the first to apply to data.
    pub weights: Vec<usize>,
    /// The number of elements in those.
    pub parameters: u64,
}

/// The part of the source that the outputs need.
#[derive(Default)]
pub struct Outline {
    /// Each after those that it reads, but for what a loop takes from the round before.
    pub blocks: Vec<Block>,
    /// The regions, each after the one around it.
    pub regions: Vec<Region>,
    /// The model's outputs.
    pub outputs: Vec<(String, Link)>,
    /// The number of elements and of bytes in the weights of all blocks, if that is known.
    pub parameters: Option<(u64, u64)>,
}

impl Outline {
    /// For each block, those that read it.
    pub fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.blocks.len()];
        for (reader, block) in self.blocks.iter().enumerate() {
            for link in &block.node.inputs {
                readers[link.node].push(reader);
            }
        }
        readers
    }

    /// For each block, whether it is one of these or depends on one.
    pub fn downstream_of(&self, blocks: impl IntoIterator<Item = usize>) -> Vec<bool> {
        let readers = self.readers();
        let mut is_reached = vec![false; self.blocks.len()];
        let mut pending = Vec::from_iter(blocks);
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block], true) {
                pending.extend(&readers[block]);
            }
        }
        is_reached
    }

    /// What flows along a link.
    pub fn given(&self, link: Link) -> &Given {
        &self.blocks[link.node].node.outputs[link.output]
    }
}

impl Model {
    /// The outline of a model that was just imported. It is empty if it would be too large.
    pub fn outline(&self) -> Outline {
        let mut outline = match self.builder.take_recorder() {
            None => built::outline(self),
            Some(recorder) if recorder.is_spent() => Outline::default(),
            Some(recorder) => needed::outline(recorder, self),
        };
        weights::credit(&mut outline);
        outline
    }
}
