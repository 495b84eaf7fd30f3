use std::fmt;

use serde::Serialize;
use unmoor_model::Code;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The model is not converted.
    Error,
    /// The model is converted, but you should know this.
    Warning,
}

/// An error or a warning. Its texts may quote names from the model file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What kind it is, such as `missing-weights`. Codes are stable; the other texts are not.
    pub code: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// The node, file or option that it is about.
    pub place: String,
    /// What is the matter.
    pub cause: String,
    /// What to do next.
    pub advice: String,
}

impl Finding {
    pub(crate) fn all(severity: Severity, findings: Vec<unmoor_model::Finding>) -> Vec<Self> {
        let public = |unmoor_model::Finding {
                          code,
                          place,
                          cause,
                          advice,
                      }| Self {
            code: code.text(),
            severity,
            place,
            cause,
            advice,
        };
        findings.into_iter().map(public).collect()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "[{}] {}: {}. {}",
            self.code, self.place, self.cause, self.advice
        )
    }
}

/// Why a model was not read or not converted.
///
/// ```
/// let error = unmoor::inspect("no/such/model", &Default::default()).unwrap_err();
/// assert_eq!(error.findings()[0].code, "cannot-read");
/// ```
#[derive(Clone, Debug)]
pub struct Error(Vec<Finding>);

impl Error {
    /// Every reason, of which there is at least one.
    pub fn findings(&self) -> &[Finding] {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(Finding::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

impl std::error::Error for Error {}

/// Reasons for a refusal, inside this crate.
pub(crate) struct Refusal(pub Vec<unmoor_model::Finding>);

impl<T: Into<unmoor_model::Finding>> From<T> for Refusal {
    fn from(finding: T) -> Self {
        Self(vec![finding.into()])
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self(Finding::all(Severity::Error, refusal.0))
    }
}

/// Room for the deepest nesting that our limits allow, whatever stack the caller has.
const STACK_BYTES: usize = 32 << 20;

/// Does the work on a thread of its own, so that a fault of ours is a finding too.
pub(crate) fn guarded<T: Send>(
    place: &std::path::Path,
    work: impl FnOnce() -> Result<T, Refusal> + Send,
) -> Result<T, Error> {
    let fault = |cause: &str| {
        unmoor_model::Finding::new(
            Code::InternalError,
            cause,
            "Please report this, with the model if you can.",
        )
        .at(place.display())
    };
    let result = std::thread::scope(|scope| {
        let worker = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work);
        worker
            .map_err(|error| fault(&error.to_string()))?
            .join()
            .map_err(|_| fault("unmoor failed on this model"))?
    });
    result.map_err(Error::from)
}
