use std::fmt::Display;

use itertools::Itertools;
use unmoor_graph::Origin;

/// How deep branches and loops may nest.
pub const MAX_NESTING: usize = 30;

macro_rules! codes {
    ($($name:ident $text:literal,)*) => {
        /// What kind of finding something is. The texts are stable, and `docs/findings.md` lists
        /// them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $(#[doc = $text] $name,)*
        }

        impl Code {
            /// The code as users see it.
            pub fn text(self) -> &'static str {
                match self {
                    $(Code::$name => $text,)*
                }
            }
        }
    };
}

codes! {
    Cancelled "cancelled",
    CannotRead "cannot-read",
    CannotWrite "cannot-write",
    ChangedFile "changed-file",
    ChosenCheckpoint "chosen-checkpoint",
    ChosenOutputs "chosen-outputs",
    ConstantOutput "constant-output",
    CustomCode "custom-code",
    CustomOp "custom-op",
    DamagedFile "damaged-file",
    EmbeddedCode "embedded-code",
    DeniedWarnings "denied-warnings",
    EmptyGraph "empty-graph",
    EncodedInput "encoded-input",
    ExampleInputs "example-inputs",
    ExternalData "external-data",
    FreshState "fresh-state",
    InternalError "internal-error",
    InvalidGraph "invalid-graph",
    InvalidOption "invalid-option",
    LfsPointer "lfs-pointer",
    MisnamedOutput "misnamed-output",
    MissingGraph "missing-graph",
    MissingWeights "missing-weights",
    NeedsOpset "needs-opset",
    NeedsUnmoor "needs-unmoor",
    NewerFormat "newer-format",
    NewerKeras "newer-keras",
    NonFiniteWeights "non-finite-weights",
    NotPortable "not-portable",
    NotAModel "not-a-model",
    OutputIsPlaceholder "output-is-placeholder",
    PairedFiles "paired-files",
    Precision "precision",
    RandomOutput "random-output",
    RenamedOutput "renamed-output",
    SeveralChoices "several-choices",
    SeveralModels "several-models",
    StateInputs "state-inputs",
    TheanoKernels "theano-kernels",
    TooLarge "too-large",
    TrainingMode "training-mode",
    TrainingState "training-state",
    TrainingSwitch "training-switch",
    AssumedLayer "assumed-layer",
    ChangedLayer "changed-layer",
    UncertainRelease "uncertain-release",
    UnexpectedShape "unexpected-shape",
    UnfedInput "unfed-input",
    UnknownName "unknown-name",
    UnknownRank "unknown-rank",
    UnsupportedLayer "unsupported-layer",
    UnsupportedOp "unsupported-op",
    UnsupportedOption "unsupported-option",
    UntrainedWeights "untrained-weights",
    UnusedNormalisation "unused-normalisation",
    WeightsDoNotFit "weights-do-not-fit",
}

/// An error or a warning: what, where, why, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding {
    /// What kind it is.
    pub code: Code,
    /// The node, layer, file or option. Empty until someone who knows fills it in.
    pub place: String,
    /// What is the matter.
    pub cause: String,
    /// The way out.
    pub advice: String,
    /// Each place, if `place` stands for several.
    pub places: Vec<String>,
}

impl Finding {
    /// A finding with no place yet.
    pub fn new(code: Code, cause: impl Display, advice: impl Display) -> Self {
        Self {
            code,
            place: String::new(),
            cause: cause.to_string(),
            advice: advice.to_string(),
            places: Vec::new(),
        }
    }

    /// Something valid that we cannot convert exactly.
    pub fn unsupported(cause: impl Display) -> Self {
        let advice = "Convert only the part before this step with --outputs, or the part after it \
            with --inputs, or export the model without this step.";
        Self::new(Code::UnsupportedOp, cause, advice)
    }

    /// Something that the source's own library would reject.
    pub fn invalid(cause: impl Display) -> Self {
        let advice =
            "Check any shapes given with --inputs. If they are right, export the model again.";
        Self::new(Code::InvalidGraph, cause, advice)
    }

    /// An op that needs a rank which the file does not give.
    pub fn unknown_rank() -> Self {
        let advice = "Give the shapes of the model's inputs, as in --inputs 'NAME[-1,28,28,1]'.";
        Self::new(
            Code::UnknownRank,
            "the rank (number of axes) of this step's input must be known, and the file does not \
             give it",
            advice,
        )
    }

    /// Control flow past [`MAX_NESTING`].
    pub fn too_deep() -> Self {
        let cause = format!("branches and loops nest over {MAX_NESTING} deep");
        Self::new(
            Code::TooLarge,
            cause,
            "Export the model with flatter control flow.",
        )
    }

    /// Names the place, unless one is named already.
    pub fn at(mut self, place: impl Display) -> Self {
        if self.place.is_empty() {
            self.place = place.to_string();
        }
        self
    }

    /// Names several places, of which a message shows the first few.
    pub fn at_all(mut self, places: impl IntoIterator<Item = impl Display>) -> Self {
        self.places = places.into_iter().map(|own| own.to_string()).collect();
        self.place = list_names(&self.places);
        self
    }

    /// Names a node as the place, unless one is named already.
    pub fn at_node(self, origin: &Origin) -> Self {
        self.at(format_args!("{} ({})", origin.name, origin.kind))
    }

    /// Makes one finding of those that differ only in their place.
    pub fn merge(findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let mut merged: Vec<(Finding, Vec<String>)> = Vec::new();
        let mut positions = rustc_hash::FxHashMap::default();
        for finding in findings.into_iter().unique() {
            let key = Finding {
                place: String::new(),
                places: Vec::new(),
                ..finding.clone()
            };
            let position = *positions.entry(key).or_insert(merged.len());
            match merged.get_mut(position) {
                Some((_, more)) => more.push(finding.place),
                None => merged.push((finding, Vec::new())),
            }
        }
        let count_in = |(finding, more): (Finding, Vec<String>)| match more.len() {
            0 => finding,
            count => Finding {
                place: format!("{} and {count} more", finding.place),
                places: [vec![finding.place], more].concat(),
                ..finding
            },
        };
        merged.into_iter().map(count_in).collect()
    }
}

impl From<unmoor_formats::Error> for Finding {
    fn from(error: unmoor_formats::Error) -> Self {
        use unmoor_formats::Error::*;
        let (code, advice) = match &error {
            Io { .. } => (
                Code::CannotRead,
                "Check the path, and that you have permission to read it.",
            ),
            Damaged { .. } => (
                Code::DamagedFile,
                "Copy or download the model again, or export it again.",
            ),
            LfsPointer { .. } => (
                Code::LfsPointer,
                "Run `git lfs pull` in the repository, or download the file itself.",
            ),
            MissingShard { .. } => (
                Code::MissingWeights,
                "Copy all of the model's files, and keep their names.",
            ),
            TooLarge { advice, .. } => (Code::TooLarge, *advice),
        };
        Self::new(code, &error, advice).at(error.place())
    }
}

/// Names for a message: all of a short list, the start of a long one.
pub fn list_names(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(20).join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "Did you mean …? " if a candidate is close to what was typed, or else nothing.
pub fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let slack = 1 + typed.len() / 4;
        match lower.strip_suffix(&typed) {
            Some(scope) if scope.is_empty() || scope.ends_with('/') => {
                Some((scope.len().min(1), candidate))
            }
            _ if lower.len().abs_diff(typed.len()) > slack => None,
            _ => Some((strsim::osa_distance(&lower, &typed), candidate))
                .filter(|&(edits, _)| edits <= slack),
        }
    });
    scored
        .min_by_key(|&(edits, _)| edits)
        .map_or_else(String::new, |(_, name)| format!("Did you mean '{name}'? "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_findings_merge_and_keep_their_order() {
        let found = [("x", "a"), ("y", "b"), ("x", "c"), ("x", "a")]
            .map(|(why, at)| Finding::unsupported(why).at(at));
        let places: Vec<_> = Finding::merge(found)
            .into_iter()
            .map(|finding| finding.place)
            .collect();
        assert_eq!(places, ["a and 1 more", "b"]);
    }

    #[test]
    fn suggests_only_what_is_close() {
        let names = ["input/Ob", "output/Softmax"];
        assert_eq!(suggest("softmax", names), "Did you mean 'output/Softmax'? ");
        assert_eq!(suggest("inptu/Ob", names), "Did you mean 'input/Ob'? ");
        assert_eq!(suggest("logits", names), "");
    }
}
