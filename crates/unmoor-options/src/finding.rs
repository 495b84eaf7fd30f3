//! Findings as callers see them.

use std::fmt;

use serde::Serialize;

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

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: ", self.code, self.place)?;
        write!(f, "{}. {}", self.cause, self.advice)
    }
}

/// Why a model was not read or not converted.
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
        let lines: Vec<_> = self.0.iter().map(Finding::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Error {}

/// The public form of some findings.
pub fn to_findings(severity: Severity, findings: Vec<unmoor_model::Finding>) -> Vec<Finding> {
    let publish = |finding: unmoor_model::Finding| Finding {
        code: finding.code.text(),
        severity,
        place: finding.place,
        cause: finding.cause,
        advice: finding.advice,
    };
    findings.into_iter().map(publish).collect()
}

/// The error with these reasons.
pub fn to_error(reasons: Vec<unmoor_model::Finding>) -> Error {
    Error(to_findings(Severity::Error, reasons))
}
