//! A model as one HTML page that needs nothing else.

mod cuts;
mod drawing;
mod marks;
mod offers;

use std::path::Path;

use serde::Serialize;
use unmoor_model::Finding;
use unmoor_options::{Error, Options, Recording, Request};

use crate::analysis::Analysis;
use crate::call::{self, Refusal};
use crate::destination::Destination;
use crate::inspect::{Report, examine_with, findings};
use crate::open_model::OpenModel;

/// The modules of the script, each after those that it imports.
const MODULES: &[&str] = &[
    include_str!("script/data.js"),
    include_str!("script/dom.js"),
    include_str!("script/text.js"),
    include_str!("script/boxes.js"),
    include_str!("script/captions.js"),
    include_str!("script/wires.js"),
    include_str!("script/rows.js"),
    include_str!("script/columns.js"),
    include_str!("script/legs.js"),
    include_str!("script/grid.js"),
    include_str!("script/routes.js"),
    include_str!("script/layout.js"),
    include_str!("script/draw.js"),
    include_str!("script/viewport.js"),
    include_str!("script/gestures.js"),
    include_str!("script/view.js"),
    include_str!("script/options.js"),
    include_str!("script/copying.js"),
    include_str!("script/panel.js"),
    include_str!("script/links.js"),
    include_str!("script/details.js"),
    include_str!("script/summary.js"),
    include_str!("script/search.js"),
    include_str!("script/keyboard.js"),
    include_str!("script/main.js"),
];

/// What the script reads. `script/data.js` has the same types.
#[derive(Serialize)]
struct Data<'a> {
    report: &'a Report,
    #[serde(flatten)]
    drawing: drawing::Drawing<'a>,
    /// For each finding, the nodes that it is about.
    marks: &'a [Vec<usize>],
    cuts: cuts::Cuts,
    /// What to say of the other ends, when a tensor is made an input.
    kept: offers::Kept,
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

/// The modules as one. They import whole names, on one line each, so they can share a scope.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let kept = lines.filter(|line| !line.starts_with("import "));
    Vec::from_iter(kept).join("\n")
}

fn write(model: &OpenModel, output: &Path, request: &Request) -> Result<Report, Refusal> {
    let output = Destination::new(output, model, request)?;
    let analysis = Analysis::new(&*model.source, request, Recording::Attributes);
    request.adopt(&analysis.reads);
    let (errors, warnings) = findings(model, &analysis, request);
    let report = examine_with(model, &analysis, request, &errors, &warnings)?;

    let outline = &analysis.outline.drawn;
    let all: Vec<&Finding> = errors.iter().chain(&warnings).collect();
    let marks = marks::of(outline, &all);
    let refused = marks[..errors.len()].concat();
    let offers = offers::Offers::new(outline, &report, &refused);
    let kept = offers.kept(request.peek());
    let finder = cuts::Finder::new(model, request.peek(), &offers, &kept);
    let data = Data {
        report: &report,
        drawing: drawing::Drawing::new(outline, &offers),
        marks: &marks,
        cuts: finder.find(&refused, &report.likely_outputs),
        kept,
    };
    let data = serde_json::to_string(&data).expect("plain data serialises");
    let page = format!(
        include_str!("page.html"),
        style = [include_str!("page.css"), include_str!("graph.css")].concat(),
        script = script(),
        // With no '<' left in it, a name cannot end the script element.
        data = data.replace('<', "\\u003c"),
    );
    model.check_unchanged()?;
    output.write(page.into_bytes())?;
    Ok(report)
}
