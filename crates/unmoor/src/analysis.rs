//! All that is learnt by importing a model and planning its ONNX file. It is plain data, so an
//! open model can keep it for the next call.

use unmoor_model::{Finding, Weights};
use unmoor_options::{Reads, Request};

use crate::call::Refusal;
use crate::layers::{Layer, Node};
use crate::plan::{OnnxPlan, Prepared};
use crate::sources::Source;
use crate::tensor::Ends;

pub(crate) struct Analysis {
    /// The options that it depends on.
    pub reads: Reads,
    pub outline: Outline,
    pub plan: Result<OnnxPlan, Refusal>,
}

/// The model as it was imported. It is empty if the import failed.
#[derive(Default)]
pub(crate) struct Outline {
    pub ends: Ends,
    /// The number of elements and of bytes in the variables that it reads, if it reads any.
    pub parameters: Option<(u64, u64)>,
    pub layers: Vec<Layer>,
    pub nodes: Vec<Node>,
    pub weights: Option<Weights>,
    pub warnings: Vec<Finding>,
}

impl Analysis {
    pub fn new(source: &dyn Source, request: &Request) -> Self {
        // A request of its own records only what this work reads.
        let request = Request::from(request.peek().clone());
        let mut outline = Outline::default();
        let imported = source.import(&request).map_err(Refusal::from);
        let plan = imported.and_then(|imported| {
            let blocks = imported.model.blocks();
            outline = Outline {
                ends: Ends::of(&imported.model),
                parameters: imported.parameters,
                layers: Layer::of_blocks(&blocks),
                nodes: blocks.into_iter().map(Node::of_block).collect(),
                weights: Some(imported.model.weights()),
                warnings: imported.warnings.clone(),
            };
            Prepared::new(imported, &request)?.into_onnx(&request)
        });
        Self {
            reads: request.reads(),
            outline,
            plan,
        }
    }
}

impl Outline {
    /// The warnings for weights that hold NaN or infinity. It reads those that were not written.
    pub fn check_finite(&self) -> Vec<Finding> {
        self.weights
            .iter()
            .flat_map(Weights::check_finite)
            .collect()
    }
}
