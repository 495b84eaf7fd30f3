//! A file that is being written, and that goes away unless it is given a name.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile, TempPath};

pub(super) const PREFIX: &str = ".unmoor-";

pub(super) struct Draft {
    pub file: File,
    /// `None` for a file with no name at all, which not even a kill leaves behind.
    hidden_name: Option<TempPath>,
}

fn beside<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Builder::new()
        .prefix(PREFIX)
        .make_in(folder, make)
        .map(NamedTempFile::into_parts)
}

impl Draft {
    pub fn new_in(folder: &Path) -> io::Result<Self> {
        if let Some(file) = unnamed::create(folder) {
            return Ok(Self {
                file,
                hidden_name: None,
            });
        }
        let (file, name) = beside(folder, |path| File::create_new(path))?;
        Ok(Self {
            file,
            hidden_name: Some(name),
        })
    }

    /// Moves it to `path` on the same disk, in place of any file there.
    pub fn name(self, path: &Path) -> io::Result<()> {
        let link = || {
            beside(super::make_parent(path)?, |name| {
                unnamed::link(&self.file, name)
            })
        };
        Ok(self
            .hidden_name
            .map_or_else(|| link().map(|((), name)| name), Ok)?
            .persist(path)?)
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::*;

    fn path_of(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// `None` on a file system that has no such files, and where they could not be named later.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        Path::new(&path_of(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(
            CWD,
            path_of(file),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use super::*;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
