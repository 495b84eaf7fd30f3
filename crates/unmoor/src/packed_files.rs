//! The files of a model that lies in an archive or a pickle, where its own library cannot reach.

use unmoor_formats::Location;
use unmoor_graph::Blob;
use unmoor_options::{Error, Options};

use crate::open_model::OpenModel;

impl OpenModel {
    /// The model's files and assets, the main one first, each by its path from the main one's
    /// folder. There are none if the model is not packed. It may change in any release.
    #[doc(hidden)]
    pub fn packed_files(&self, options: &Options) -> Result<Vec<(String, Blob)>, Error> {
        self.call(options, |_| {
            let mut files = self.source.files();
            let folder = files[0].parent();
            if folder.container().is_none() {
                return Ok(Vec::new());
            }
            if let Some(assets) = folder.child("assets") {
                let entries = assets.list()?.into_iter().map(|entry| entry.location);
                files.extend(entries.filter(Location::is_file));
            }
            let prefix = folder.to_string();
            let mut packed = Vec::new();
            for file in files {
                if let Some(path) = file.to_string().strip_prefix(&prefix) {
                    let path = path.replace('\\', "/");
                    packed.push((path.trim_start_matches('/').to_owned(), file.read()?));
                }
            }
            Ok(packed)
        })
    }
}
