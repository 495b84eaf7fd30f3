//! A model as one HTML page that needs nothing else.

use std::path::Path;

use serde::Serialize;
use unmoor_options::{Error, Options, Request};

use crate::call::{self, Refusal};
use crate::destination::Destination;
use crate::inspect::{Report, examine};
use crate::layers::Node;
use crate::open_model::OpenModel;

#[derive(Serialize)]
struct Data<'a> {
    report: &'a Report,
    nodes: &'a [Node],
}

/// Writes a self-contained page that draws the model, and gives the report that
/// [`inspect`](crate::inspect()) would.
///
/// ```
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_cnn");
/// # let folder = tempfile::tempdir()?;
/// let report = unmoor::write_html(model, folder.path().join("model.html"), &Default::default())?;
/// assert_eq!(report.layers.len(), 6);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_html(
    model: impl AsRef<Path>,
    output: impl AsRef<Path>,
    options: &Options,
) -> Result<Report, Error> {
    let path = model.as_ref();
    let output = output.as_ref();
    call::run(path, options, |request| {
        OpenModel::with(path, request, |model| write(model, output, request))
    })
}

impl OpenModel {
    /// Does what [`write_html`] does.
    pub fn write_html(&self, output: impl AsRef<Path>, options: &Options) -> Result<Report, Error> {
        let output = output.as_ref();
        self.call(options, |request| write(self, output, request))
    }
}

fn write(model: &OpenModel, output: &Path, request: &Request) -> Result<Report, Refusal> {
    let output = Destination::new(output, model, request)?;
    let analysis = model.analyse(request);
    let report = examine(model, &analysis, request)?;
    let data = Data {
        report: &report,
        nodes: &analysis.outline.nodes,
    };
    let data = serde_json::to_string(&data).expect("plain data serialises");
    let page = format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        layout = include_str!("layout.js"),
        view = include_str!("view.js"),
        // With no '<' left in it, a name cannot end the script element.
        data = data.replace('<', "\\u003c"),
    );
    output.write(page.into_bytes())?;
    Ok(report)
}
