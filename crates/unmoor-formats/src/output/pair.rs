//! Commits a model together with the file of weights that it names.

use std::fs::{self, File};
use std::io;

use super::draft::PREFIX;
use super::{Staged, failed_at, make_parent};
use crate::Result;

impl Staged {
    /// Puts a model and its weights in their places, so that at no moment a model stands beside
    /// the weights of another.
    pub fn commit_with_weights(self, weights: Staged) -> Result<()> {
        let failed = failed_at(&self.destination);
        swap_pair(self, weights).map_err(failed)
    }
}

fn swap_pair(model: Staged, weights: Staged) -> io::Result<()> {
    model.sync_if_replacing()?;
    weights.sync_if_replacing()?;
    let folder = make_parent(&model.destination)?;

    // Two commits take turns. Windows and some network file systems cannot lock a folder.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));

    // The old model goes first, so that a crash leaves a pair that does not load.
    let aside = tempfile::Builder::new().prefix(PREFIX).tempdir_in(folder)?;
    let old_model = aside.path().join("old");
    if model.destination.exists() {
        fs::rename(&model.destination, &old_model)?;
    }
    if let Err(error) = weights.draft.name(&weights.destination) {
        if old_model.exists() && fs::rename(&old_model, &model.destination).is_err() {
            // That folder now holds the only copy of the old model.
            _ = aside.keep();
        }
        return Err(error);
    }
    model.draft.name(&model.destination)
}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::Piece;

    #[test]
    fn commits_at_once_leave_a_pair_that_matches() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["model", "weights"].map(|name| folder.path().join(name));
        let start = Barrier::new(4);
        let commit = |writer: u8| {
            let stage = |path| Staged::write(path, &[Piece::Bytes(vec![writer])]).unwrap();
            let [model, weights] = [stage(&paths[0]), stage(&paths[1])];
            start.wait();
            model.commit_with_weights(weights).unwrap();
        };
        for _ in 0..40 {
            std::thread::scope(|scope| {
                for writer in 0..4 {
                    scope.spawn(move || commit(writer));
                }
            });
            assert_eq!(fs::read(&paths[0]).unwrap(), fs::read(&paths[1]).unwrap());
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
        }
    }

    #[test]
    fn the_old_model_stays_if_the_weights_cannot_be_placed() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["model", "weights"].map(|name| folder.path().join(name));
        fs::write(&paths[0], "old").unwrap();
        let [model, weights] = paths
            .each_ref()
            .map(|path| Staged::write(path, &[]).unwrap());
        fs::create_dir(&paths[1]).unwrap();
        assert!(model.commit_with_weights(weights).is_err());
        assert_eq!(fs::read(&paths[0]).unwrap(), b"old");
    }
}
