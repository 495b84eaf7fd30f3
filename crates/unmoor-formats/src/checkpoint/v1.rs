//! V1 checkpoints: each file is a table whose first row lists the tensors and whose other rows hold
//! slices.

use prost::Message;
use unmoor_graph::Blob;

use super::{Checkpoint, Variable, table};
use crate::proto::tensorflow::SavedTensorSlices;
use crate::proto::{Constant, DataType};
use crate::{Error, Location, Result};

pub(super) fn read(files: Vec<Location>) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::default();
    for file in &files {
        add_table(&mut checkpoint, &file.read()?).map_err(|cause| Error::damaged(file, cause))?;
    }
    Ok(Checkpoint {
        files,
        ..checkpoint
    })
}

fn add_table(checkpoint: &mut Checkpoint, file: &Blob) -> std::result::Result<(), String> {
    for (_, row) in table::rows(&file.bytes())? {
        let row = SavedTensorSlices::decode(row).map_err(|error| error.to_string())?;
        for listed in row.meta.into_iter().flat_map(|meta| meta.tensor) {
            let shape = listed
                .shape
                .stored_sizes()
                .ok_or_else(|| format!("'{}' has an invalid shape", listed.name))?;
            let variable = Variable {
                data_type: DataType(listed.r#type),
                shape,
                slices: Vec::new(),
            };
            checkpoint.variables.entry(listed.name).or_insert(variable);
        }
        let Some(slice) = row.data else { continue };
        let misfit = || {
            format!(
                "a saved slice of '{}' does not fit that variable's shape",
                slice.name
            )
        };
        let variable = checkpoint
            .variables
            .get_mut(&slice.name)
            .ok_or_else(misfit)?;
        let bounds = variable.bounds(&slice.slice).ok_or_else(misfit)?;
        let shape: Vec<_> = bounds.iter().map(|range| range.len()).collect();
        if Constant::layout(variable.data_type, shape.clone()).is_ok() {
            let constant = slice.data.constant_as(variable.data_type, shape, file)?;
            variable.slices.push((bounds, constant.tensor));
        }
    }
    Ok(())
}
