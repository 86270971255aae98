//! How long the files of batches are kept, and how much of them.

use std::time::Duration;

use super::file::BatchesEntry;
use super::setting::ByteSize;
use super::value::Environment;
use crate::policy::PolicyError as Fault;

const DEFAULT_RETENTION: Duration = Duration::from_hours(30 * 24);
const DEFAULT_MAX_BYTES_PER_USER: i64 = 1_000_000_000;
const DEFAULT_MAX_BYTES: i64 = 20_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct BatchStorage {
    pub retention: Duration,
    pub max_bytes_per_user: i64,
    pub max_bytes: i64,
}

pub(super) fn read_batch_storage(entry: &BatchesEntry, environment: Environment) -> Result<BatchStorage, Fault> {
    let bytes = |ByteSize(bytes)| i64::try_from(bytes).unwrap_or(i64::MAX);
    Ok(BatchStorage {
        retention: environment.above_zero(&entry.retention)?.unwrap_or(DEFAULT_RETENTION),
        max_bytes_per_user: environment.optional(&entry.max_stored_per_user)?.map_or(DEFAULT_MAX_BYTES_PER_USER, bytes),
        max_bytes: environment.optional(&entry.max_stored)?.map_or(DEFAULT_MAX_BYTES, bytes),
    })
}
