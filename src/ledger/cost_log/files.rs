//! A cost log's files: the current one, and those that were rotated out as `NAME.20270131T093000.000Z`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::{Config, CostLog};
use crate::types::Time;

/// For a cost log in `data_dir`. One that is elsewhere is rotated only if the config gives a size.
const DEFAULT_MAX_BYTES: u64 = 100_000_000;
const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";
const STAMP_BYTES: usize = "20270131T093000.000Z".len();

#[derive(Clone, Debug)]
pub struct CostLogFiles {
    pub current: PathBuf,
    pub(super) data_dir: PathBuf,
}

impl CostLogFiles {
    /// `None` if the cost log is off, or goes to stdout.
    pub fn of(config: &Config) -> Option<Self> {
        Self::new(&config.cost_log, &config.data_dir)
    }

    pub fn new(target: &CostLog, data_dir: &Path) -> Option<Self> {
        let CostLog::File(path) = target else { return None };
        Some(Self { current: path.clone(), data_dir: data_dir.to_owned() })
    }

    /// Appending, rotating and rewriting take turns under this lock, in all processes, until its file is dropped.
    /// It is on `data_dir` itself, because the log's own file gets replaced.
    pub(super) fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.data_dir)?;
        folder.lock().map(|()| folder)
    }

    /// Blocks. Moves the current file aside if it has reached its size. The writer notices at its next write.
    pub fn rotate_if_full(&self, max_bytes: Option<u64>, now: Time) -> io::Result<()> {
        // A link, a pipe or a device is the operator's own arrangement.
        let Some(found) = if_found(self.current.symlink_metadata())?.filter(|found| found.is_file()) else {
            return Ok(());
        };
        if found.len() < max_bytes.unwrap_or(DEFAULT_MAX_BYTES) || (max_bytes.is_none() && !self.is_in_data_dir()?) {
            return Ok(());
        }
        let _lock = self.lock()?;
        // Names stay in order, and none is used twice, whatever the clock does.
        let earliest = self.rotated()?.pop().map_or(now, |(last, _)| last + Duration::from_millis(1));
        fs::rename(&self.current, self.rotated_path(now.max(earliest)))?;
        File::options().create(true).append(true).mode(found.permissions().mode()).open(&self.current)?;
        File::open(folder_of(&self.current))?.sync_all()
    }

    /// Blocks. Deletes the files that were rotated out before `cutoff`, and so hold only rows from before it.
    pub fn drop_rotated_before(&self, cutoff: Time) -> io::Result<()> {
        let mut old = self.rotated()?.into_iter().filter(|(time, _)| *time < cutoff);
        old.try_for_each(|(_, path)| if_found(fs::remove_file(path)).map(drop))
    }

    /// Oldest first, each with the time that it was rotated out. Files that another tool has named aren't among them.
    pub(super) fn rotated(&self) -> io::Result<Vec<(Time, PathBuf)>> {
        let mut rotated = Vec::new();
        for entry in if_found(fs::read_dir(folder_of(&self.current)))?.into_iter().flatten() {
            let name = entry?.file_name();
            let stamp = name.as_encoded_bytes().last_chunk::<STAMP_BYTES>();
            let time = stamp.and_then(|stamp| str::from_utf8(stamp).ok()?.parse::<jiff::Timestamp>().ok());
            let file = time.map(|time| (time.into(), self.rotated_path(time.into())));
            rotated.extend(file.filter(|(_, path)| path.file_name() == Some(&name)));
        }
        rotated.sort_unstable();
        Ok(rotated)
    }

    fn rotated_path(&self, time: Time) -> PathBuf {
        self.current.with_added_extension(time.timestamp().strftime(STAMP).to_string())
    }

    fn is_in_data_dir(&self) -> io::Result<bool> {
        Ok(folder_of(&self.current).canonicalize()?.starts_with(self.data_dir.canonicalize()?))
    }
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `None` in place of the error that there is no such file.
pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
