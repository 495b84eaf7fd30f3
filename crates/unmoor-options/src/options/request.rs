//! Reads options, and keeps a record of those that were read.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use unmoor_model::{Builder, Code, Finding};

use super::{DECLARATIONS, OptionDeclaration, Options};
use crate::{Situation, Value};

/// The domain of a kept op for which none is named. It is tf2onnx's.
const CUSTOM_DOMAIN: &str = "ai.onnx.converters.tensorflow";

/// The options of one call. It has a method for each, which marks the option as read. So read an
/// option only where it has an effect: one that was given and never read is reported.
#[derive(Debug)]
pub struct Request {
    options: Options,
    was_read: Vec<AtomicBool>,
    /// How much the importer is to record of the source's own nodes.
    pub recording: Recording,
}

/// How much an importer records for the outline. Converting needs none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recording {
    /// Nothing.
    Off,
    /// The nodes and their edges.
    Nodes,
    /// Their attributes too.
    Attributes,
}

impl Recording {
    /// Makes a builder record that much from now on.
    pub fn start(self, b: &Builder) {
        if self != Self::Off {
            b.start_recording(self == Self::Attributes);
        }
    }
}

/// The options on which some finished work depends, by position, with the values that they had.
#[derive(Clone, Debug)]
pub struct Reads(Vec<(usize, Option<Value>)>);

impl From<Options> for Request {
    fn from(options: Options) -> Self {
        let was_read = DECLARATIONS.iter().map(|_| false.into()).collect();
        Self {
            options,
            was_read,
            recording: Recording::Off,
        }
    }
}

impl Default for Request {
    fn default() -> Self {
        Options::default().into()
    }
}

impl Request {
    pub(super) fn read(&self, position: usize) -> &Options {
        self.was_read[position].store(true, Relaxed);
        &self.options
    }

    fn value(&self, position: usize) -> Option<Value> {
        (DECLARATIONS[position].get)(&self.options)
    }

    /// The options, for a check that does not count as reading them.
    pub fn peek(&self) -> &Options {
        &self.options
    }

    /// The names of the inputs, each with any shape. A size that stays open is -1.
    pub fn shaped_inputs(&self) -> Vec<(String, Option<Vec<i64>>)> {
        let size = |size: &Option<u64>| size.map_or(-1, |size| size.try_into().unwrap_or(i64::MAX));
        let sizes = |shape: &Vec<_>| shape.iter().map(size).collect();
        self.inputs()
            .iter()
            .map(|input| (input.name.clone(), input.shape.as_ref().map(sizes)))
            .collect()
    }

    /// The ONNX domain in which to keep an op, if it is named among the custom ops.
    pub fn custom_domain(&self, op: &str) -> Option<&str> {
        self.custom_ops().iter().find_map(|custom| {
            let (name, domain) = custom.split_once(':').unwrap_or((custom, CUSTOM_DOMAIN));
            (name == op).then_some(domain)
        })
    }

    /// The ONNX domain in which to keep unknown ops, unless they are to be refused.
    pub fn domain_of_unknown_ops(&self) -> Option<&str> {
        self.keep_unknown_ops().then_some(CUSTOM_DOMAIN)
    }

    /// Refuses the first option that is given, and is declared as refused in this situation.
    pub fn refuse_for(&self, situation: Situation) -> Result<(), Finding> {
        let when = match situation {
            Situation::Graph => "to a TensorFlow graph",
            Situation::KerasModel => "to a Keras model",
            Situation::Agent => "to a Stable Baselines agent",
            Situation::KerasOutput => "when a .keras file is written",
        };
        for (position, option) in DECLARATIONS.iter().enumerate() {
            if option.refused.contains(&situation) && (option.get)(self.read(position)).is_some() {
                return Err(does_not_apply(option, when));
            }
        }
        Ok(())
    }

    /// A warning for each option among those `wanted` that was given, and that nothing has read.
    pub fn unread(&self, wanted: fn(&OptionDeclaration) -> bool) -> Vec<Finding> {
        let mut warnings = Vec::new();
        for (option, was_read) in DECLARATIONS.iter().zip(&self.was_read) {
            let is_given = (option.get)(&self.options).is_some();
            if wanted(option) && is_given && !was_read.load(Relaxed) {
                let when = "to this model and this output format, so it changed nothing";
                warnings.push(does_not_apply(option, when));
            }
        }
        warnings
    }

    /// What has been read so far.
    pub fn reads(&self) -> Reads {
        let positions = (0..DECLARATIONS.len()).filter(|&at| self.was_read[at].load(Relaxed));
        Reads(positions.map(|at| (at, self.value(at))).collect())
    }

    /// Whether work that made these reads would come out the same with this request.
    pub fn agrees_with(&self, reads: &Reads) -> bool {
        reads.0.iter().all(|(at, value)| self.value(*at) == *value)
    }

    /// The first option that is given here, and had another value in these reads.
    pub fn contradiction(&self, reads: &Reads) -> Option<&'static OptionDeclaration> {
        let differs = |(at, old): &&(usize, Option<Value>)| {
            let new = self.value(*at);
            new.is_some() && new != *old
        };
        reads
            .0
            .iter()
            .find(differs)
            .map(|(at, _)| &DECLARATIONS[*at])
    }

    /// Counts the reads of earlier work as this request's own.
    pub fn adopt(&self, reads: &Reads) {
        for (position, _) in &reads.0 {
            self.read(*position);
        }
    }
}

fn does_not_apply(option: &OptionDeclaration, when: &str) -> Finding {
    let cause = format!("this option does not apply {when}");
    Finding::new(Code::UnsupportedOption, cause, "Leave it out.").at(option.flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn half_precision() -> Request {
        Request::from(Options {
            float16: true,
            opset: Some(13),
            ..Options::default()
        })
    }

    #[test]
    fn only_what_was_given_and_not_read_is_reported() {
        let request = half_precision();
        request.opset();
        let warnings = request.unread(|_| true);
        let places: Vec<_> = warnings.iter().map(|warning| &warning.place).collect();
        assert_eq!(places, ["--float16"]);
    }

    #[test]
    fn work_holds_for_a_request_that_differs_only_in_what_it_did_not_read() {
        let plain = Request::default();
        plain.outputs();
        assert!(half_precision().agrees_with(&plain.reads()));
        plain.float16();
        assert!(!half_precision().agrees_with(&plain.reads()));
    }
}
