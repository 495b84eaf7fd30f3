//! From an imported model to what a writer takes.

use unmoor_model::{Code, Finding, Imported, Model};
use unmoor_onnx::{OPSETS, Onnx};
use unmoor_options::Request;

use crate::call::Refusal;
use crate::tensor::Ends;
use crate::{input_shapes, ports};

/// The model as every writer takes it, with the warnings so far.
pub(crate) struct Prepared {
    pub model: Model,
    pub warnings: Vec<Finding>,
    metadata: Vec<(String, String)>,
}

/// An ONNX file that is ready to be written. Its weights are not read yet.
pub(crate) struct OnnxPlan {
    pub onnx: Onnx,
    pub ends: Ends,
    pub warnings: Vec<Finding>,
}

impl Prepared {
    pub fn new(imported: Imported, request: &Request) -> Result<Self, Refusal> {
        let mut model = imported.model;
        let mut refusals = model.refusals();
        if !refusals.is_empty() {
            refusals.extend(imported.hint);
            return Err(Refusal(refusals));
        }
        let mut warnings = imported.warnings;
        warnings.extend(model.diagnose());
        input_shapes::infer_ranks(&mut model);
        if let Some(batch) = *request.batch() {
            input_shapes::fix_batch(&mut model, batch)?;
        }
        warnings.extend(ports::adjust(&mut model, request)?);
        if *request.dequantize() {
            unmoor_model::simplify::dequantise(&mut model);
        }
        unmoor_model::simplify::simplify(&mut model);
        let refusals = model.refusals();
        if !refusals.is_empty() {
            return Err(Refusal(refusals));
        }
        Ok(Self {
            model,
            warnings,
            metadata: imported.metadata,
        })
    }

    pub fn into_onnx(mut self, request: &Request) -> Result<OnnxPlan, Refusal> {
        check_opset(*request.opset())?;
        let (mut onnx, notices) = unmoor_onnx::export(&mut self.model, request).map_err(Refusal)?;
        self.warnings.extend(notices);
        onnx.metadata = self.metadata;
        self.warnings.extend(self.model.take_warnings());
        self.warnings
            .extend(input_shapes::warn_of_unranked(&self.model));
        Ok(OnnxPlan {
            onnx,
            ends: Ends::of(&self.model),
            warnings: self.warnings,
        })
    }
}

pub(crate) fn check_opset(opset: Option<u32>) -> Result<(), Finding> {
    match opset {
        Some(opset) if !OPSETS.contains(&opset.into()) => {
            let (first, last) = OPSETS.into_inner();
            let cause = format!("unmoor does not write opset {opset}");
            let advice = format!("Pass one from {first} to {last}, or leave --opset out.");
            Err(Finding::new(Code::UnsupportedOption, cause, advice).at("--opset"))
        }
        _ => Ok(()),
    }
}
