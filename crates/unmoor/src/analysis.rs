//! All that is learnt by importing a model and planning its ONNX file. It is plain data, so an
//! open model can keep it for the next call.

use unmoor_model::{Finding, Weights, outline};
use unmoor_options::{Reads, Recording, Request};

use crate::call::Refusal;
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
    /// The number of elements and of bytes in the weights that it uses, if that is known.
    pub parameters: Option<(u64, u64)>,
    /// The source's own nodes.
    pub drawn: outline::Outline,
    pub weights: Option<Weights>,
    pub warnings: Vec<Finding>,
}

impl Analysis {
    pub fn new(source: &dyn Source, request: &Request, recording: Recording) -> Self {
        // A request of its own records only what this work reads.
        let mut request = Request::from(request.peek().clone());
        request.recording = recording;
        let mut outline = Outline::default();
        let imported = source.import(&request).map_err(Refusal::from);
        let plan = imported.and_then(|imported| {
            let drawn = imported.model.outline();
            outline = Outline {
                ends: Ends::of(&imported.model),
                parameters: drawn.parameters.or(imported.parameters),
                drawn,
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
