use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use unmoor_graph::Blob;

use crate::budget::Budget;
use crate::stamp::Stamp;
use crate::{Error, Result};

/// The files of an unpacked archive, by their path inside it.
pub(crate) struct Members {
    pub archive: Location,
    pub files: BTreeMap<PathBuf, Blob>,
    pub budget: Budget,
}

/// A file or folder, on disk or inside an archive.
#[derive(Clone)]
pub struct Location {
    path: PathBuf,
    members: Option<Arc<Members>>,
    /// For a file on disk, its state when it was first read.
    first_seen: Arc<OnceLock<Stamp>>,
}

/// One item of a folder.
#[derive(Clone)]
pub struct Entry {
    /// Its name in the folder.
    pub name: String,
    /// Where it is.
    pub location: Location,
}

/// What macOS adds to folders and archives.
pub(crate) fn is_clutter(name: &str) -> bool {
    name == "__MACOSX" || name == ".DS_Store" || name.starts_with("._")
}

impl Location {
    /// A place on disk, which need not exist.
    pub fn on_disk(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            members: None,
            first_seen: Arc::default(),
        }
    }

    /// A file that lies inside another, such as a pickle, under a name for messages.
    pub fn inside(outer: &Location, name: &str, blob: Blob) -> Self {
        let budget = outer.budget(&blob);
        let files = BTreeMap::from([(PathBuf::from(name), blob)]);
        Self::root_of(Members {
            archive: outer.clone(),
            files,
            budget,
        })
        .at(name.into())
    }

    pub(crate) fn root_of(members: Members) -> Self {
        Self {
            path: PathBuf::new(),
            members: Some(Arc::new(members)),
            first_seen: Arc::default(),
        }
    }

    /// What this file, which holds `content`, may unpack to.
    pub(crate) fn budget(&self, content: &Blob) -> Budget {
        self.members.as_ref().map_or_else(
            || Budget::of(content.len()),
            |members| members.budget.clone(),
        )
    }

    fn at(&self, path: PathBuf) -> Self {
        Self {
            path,
            members: self.members.clone(),
            first_seen: Arc::default(),
        }
    }

    /// The archive or other file that this lies inside.
    pub fn container(&self) -> Option<&Location> {
        self.members.as_ref().map(|members| &members.archive)
    }

    /// The place on disk that this is, or that it lies inside.
    pub fn outermost(&self) -> &Location {
        self.container().map_or(self, Location::outermost)
    }

    /// Whether the file on disk was written to since it was first read, or first asked this.
    pub fn was_rewritten(&self) -> bool {
        let file = self.outermost();
        match fs::metadata(&file.path) {
            Ok(metadata) if metadata.is_file() => {
                let now = Stamp::of(&metadata);
                now.is_rewrite_of(*file.first_seen.get_or_init(|| now))
            }
            _ => false,
        }
    }

    /// The path on disk, unless this is inside an archive.
    pub fn disk_path(&self) -> Option<&Path> {
        self.members.is_none().then_some(&self.path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// The folder that holds it.
    pub fn parent(&self) -> Self {
        match self.path.parent() {
            Some(parent) if self.path.file_name().is_some() => self.at(parent.to_owned()),
            _ if self.members.is_some() => self.clone(),
            _ => self.at(self.path.join("..")),
        }
    }

    /// What a relative path names inside this folder, in any letter case. The path may come from a
    /// model file, so one that leads out of the folder names nothing.
    pub fn child(&self, relative: &str) -> Option<Self> {
        Path::new(&relative.replace('\\', "/"))
            .components()
            .try_fold(self.clone(), |folder, part| {
                let Component::Normal(name) = part else {
                    return (part == Component::CurDir).then_some(folder);
                };
                let exact = folder.at(folder.path.join(name));
                if exact.is_file() || exact.is_folder() {
                    return Some(exact);
                }
                let alike = folder
                    .list()
                    .ok()?
                    .into_iter()
                    .find(|entry| name.eq_ignore_ascii_case(&entry.name));
                alike.map(|entry| entry.location)
            })
    }

    fn system_path(&self) -> &Path {
        if self.path.as_os_str().is_empty() {
            Path::new(".")
        } else {
            &self.path
        }
    }

    /// The names in this folder of an archive, without a walk through the folders below.
    fn names_in<'a>(&'a self, members: &'a Members) -> impl Iterator<Item = &'a OsStr> {
        // With a zero after it, a name sorts after itself and all that it holds.
        let after = |name: &OsStr| {
            let (path, _) = members
                .files
                .range(self.path.join([name, "\0".as_ref()].join("".as_ref()))..)
                .next()?;
            path.strip_prefix(&self.path).ok()?.iter().next()
        };
        std::iter::successors(after("".as_ref()), move |name| after(name))
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        match &self.members {
            Some(members) => members.files.contains_key(&self.path),
            None => self.path.is_file(),
        }
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        match &self.members {
            Some(members) => self.names_in(members).next().is_some(),
            None => self.system_path().is_dir(),
        }
    }

    /// What this folder holds, sorted by name and without clutter.
    pub fn list(&self) -> Result<Vec<Entry>> {
        let mut names: Vec<_> = match &self.members {
            Some(members) => self.names_in(members).map(OsStr::to_owned).collect(),
            None => fs::read_dir(self.system_path())
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
                .map_err(|source| self.failure(source))?,
        };
        names.sort();
        let entry = |name| self.at(self.path.join(name));
        let entries = names.into_iter().map(entry).map(|location| Entry {
            name: location.name(),
            location,
        });
        Ok(entries.filter(|entry| !is_clutter(&entry.name)).collect())
    }

    /// The bytes of this file.
    pub fn read(&self) -> Result<Blob> {
        let blob = match &self.members {
            Some(members) => members
                .files
                .get(&self.path)
                .cloned()
                .ok_or(io::ErrorKind::NotFound.into()),
            None => self.map(),
        };
        let blob = blob.map_err(|source| self.failure(source))?;
        if blob.len() < 1024 && blob.starts_with(b"version https://git-lfs") {
            return Err(Error::LfsPointer {
                place: self.to_string(),
            });
        }
        Ok(blob)
    }

    fn map(&self) -> io::Result<Blob> {
        let metadata = fs::metadata(&self.path)?;
        // Opening a pipe would wait for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        self.first_seen.get_or_init(|| Stamp::of(&metadata));
        Blob::map(&File::open(&self.path)?)
    }

    fn failure(&self, source: io::Error) -> Error {
        Error::Io {
            place: self.to_string(),
            source,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.members {
            Some(members) if self.path.as_os_str().is_empty() => members.archive.fmt(f),
            Some(members) => write!(f, "{}/{}", members.archive, self.path.display()),
            None => self.system_path().display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_a_file_cannot_leave_its_folder() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("model/Assets")).unwrap();
        fs::write(top.path().join("model/Assets/words.txt"), "a").unwrap();
        let secret = top.path().join("secret");
        fs::write(&secret, "b").unwrap();

        let model = Location::on_disk(top.path().join("model"));
        assert_eq!(
            &*model.child("assets\\words.txt").unwrap().read().unwrap(),
            b"a"
        );
        for name in [
            "../secret",
            "Assets/../../secret",
            "..\\secret",
            secret.to_str().unwrap(),
        ] {
            assert!(model.child(name).is_none(), "{name}");
        }
    }
}
