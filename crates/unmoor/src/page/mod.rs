//! A model as one HTML page that needs nothing else.

use std::path::Path;

use serde::Serialize;
use unmoor_formats::{Piece, Staged};

use crate::error::guarded;
use crate::{Dim, Error, Options, Report, convert, inspect, layers, open};

#[derive(Serialize)]
struct Node<'a> {
    name: &'a str,
    kind: &'a str,
    shape: Option<Vec<Dim>>,
    inputs: &'a [usize],
    parameters: u64,
    is_input: bool,
    outputs: &'a [String],
}

#[derive(Serialize)]
struct Data<'a> {
    report: &'a Report,
    nodes: Vec<Node<'a>>,
}

/// Writes a self-contained page that draws the model, and gives the report that [`inspect`](crate::inspect()) would.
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
    let (model, output) = (model.as_ref(), output.as_ref());
    guarded(model, || {
        let source = open::open(model, options)?;
        convert::check_is_no_input(output, model, &*source)?;
        let (report, blocks) = inspect::examine(&*source, options);
        let nodes = blocks.iter().map(|block| Node {
            name: &block.origin.name,
            kind: &block.origin.kind,
            shape: layers::shape_of(block),
            inputs: &block.inputs,
            parameters: block.parameters,
            is_input: block.is_input,
            outputs: &block.outputs,
        });
        let data = serde_json::to_string(&Data {
            report: &report,
            nodes: nodes.collect(),
        })
        .expect("plain data serialises");
        // With no '<' left in it, a name cannot end the script element.
        let page = format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            layout = include_str!("layout.js"),
            view = include_str!("view.js"),
            data = data.replace('<', "\\u003c"),
        );
        Staged::write(output, &[Piece::Bytes(page.into_bytes())])
            .and_then(Staged::commit)
            .map_err(convert::cannot_write)?;
        Ok(report)
    })
}
