//! What a caller gives and gets back: options, progress and findings.
//!
//! Each option is declared once, in `options.rs`. The command and the Python package are built
//! from [`DECLARATIONS`], and importers and writers read options through a [`Request`].
//! The types that the `unmoor` crate exports again are public interface.

mod declaration;
mod finding;
mod input;
mod keywords;
mod options;
mod progress;
mod value;

pub use declaration::{Declaration, Group, Situation};
pub use finding::{Error, Finding, Severity, to_error, to_findings};
pub use input::Input;
pub use keywords::in_keywords;
pub use options::{DECLARATIONS, OptionDeclaration, Options, Reads, Recording, Request};
pub use progress::{Progress, meter_of};
pub use value::{Kind, Target, Value, parse_domain_version};
