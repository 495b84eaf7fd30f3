//! What the author of a model says of it: a second flatbuffer, and a zip at the end of the file.

use unmoor_graph::Blob;

use super::Subgraph;
use super::flatbuffer::{Checked, Table};
use super::reader::Reader;
use crate::Location;
use crate::archive::zip_members;

const TEXTS: [(&str, usize); 5] = [
    ("name", 0),
    ("description", 1),
    ("version", 2),
    ("author", 4),
    ("license", 5),
];
const NORMALISATION: u8 = 1;

/// What an attached file is for, if a user of the model needs it.
fn purpose(file: &Table) -> Checked<Option<&'static str>> {
    Ok(match file.number(2, 0_u8)? {
        2 | 3 => Some("labels"),
        4 => Some("vocabulary"),
        _ => None,
    })
}

pub(super) fn read(
    reader: &Reader,
    root: &Table,
    graph: &Subgraph,
    place: &Location,
    blob: &Blob,
) -> Checked<Vec<(String, String)>> {
    let mut entries = Vec::new();
    for (key, slot) in TEXTS {
        entries.push((key.to_owned(), reader.text(root, slot)?));
    }
    // A model without attached files has no zip.
    let attached = zip_members(place, blob).unwrap_or_default();
    let described = reader.tables(root, 3)?.into_iter().next();
    let described = described.unwrap_or_default();
    for (side, slot, ends) in [("input", 2, &graph.inputs), ("output", 3, &graph.outputs)] {
        let tensors = reader.tables(&described, slot)?;
        for (number, tensor) in tensors.iter().take(ends.len()).enumerate() {
            let mut add = |key: &str, text| entries.push((format!("{side}{number}.{key}"), text));
            add("name", reader.text(tensor, 0)?);
            for step in reader.tables(tensor, 4)? {
                if step.number(0, 0)? == NORMALISATION {
                    let options = step.table(1)?;
                    add("mean", format!("{:?}", reader.numbers::<f32>(&options, 0)?));
                    add("std", format!("{:?}", reader.numbers::<f32>(&options, 1)?));
                }
            }
            for file in reader.tables(tensor, 6)? {
                let name = reader.text(&file, 0)?;
                reader.spend(attached.len())?;
                if let Some(purpose) = purpose(&file)?
                    && let Some((_, content)) = attached.iter().find(|(own, _)| *own == name)
                {
                    reader.spend(content.len())?;
                    add(purpose, String::from_utf8_lossy(content).into_owned());
                }
            }
        }
    }
    // Labels in further languages come after the first.
    let mut keys = std::collections::HashSet::new();
    entries.retain(|(key, text)| !text.is_empty() && keys.insert(key.clone()));
    Ok(entries)
}
