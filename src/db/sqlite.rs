//! The embedded database: one SQLite file in `data_dir`.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Error as DbError, Executor};

use super::connection::{Pool, Pools};
use super::migrations::migrate_sqlite;
use super::query::{query, query_scalar};

const MAX_CALL_READERS: u32 = 4;
const MAX_REPORT_READERS: u32 = 4;
/// SQLite's `user_version` in a backup, until the backup is first opened.
const BACKUP_MARK: i64 = 1;
/// Each waits for readers as long as `busy_timeout` allows.
const CHECKPOINT_ATTEMPTS: u32 = 6;
const MAX_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(10);

/// The page size must be set first: it can't change once the journal mode is WAL. Freed pages are overwritten, since
/// they may hold a batch's prompts.
const WRITER_SETTINGS: &str = "PRAGMA busy_timeout = 10000; PRAGMA page_size = 8192; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 67108864;";
const WAIT_FOR_LOCKS: &str = "PRAGMA busy_timeout = 10000;";

pub fn database_file(data_dir: &Path) -> PathBuf {
    data_dir.join("spendgate.db")
}

/// The failures of SQLite that a full disk can cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFault {
    CantGrow,
    CantCreate,
}

/// Classifies an error by SQLite's result code. Postgres's codes have five characters, so none can match.
pub fn file_fault(error: &DbError) -> Option<FileFault> {
    match &*error.as_database_error()?.code()? {
        // FULL, then IOERR_WRITE, _FSYNC, _TRUNCATE, _SHMOPEN and _SHMSIZE.
        "13" | "778" | "1034" | "1546" | "4618" | "4874" => Some(FileFault::CantGrow),
        // CANTOPEN.
        "14" => Some(FileFault::CantCreate),
        _ => None,
    }
}

pub(super) async fn open(data_dir: &Path) -> anyhow::Result<Pools> {
    let folder = data_dir.to_owned();
    let _setup_lock = tokio::task::spawn_blocking(move || lock_and_create(&folder)).await??;

    let file = database_file(&data_dir.canonicalize()?);
    let options = SqliteConnectOptions::new().filename(&file).disable_statement_logging();
    adopt_if_backup(&options, &file).await?;

    // Connect without a pool first: a pool retries until it times out, and then doesn't report the cause.
    let mut connection = options.connect().await?;
    connection.execute(WRITER_SETTINGS).await?;
    migrate_sqlite(&mut connection).await?;
    let writes = pool(1, WRITER_SETTINGS).connect_with(options.clone()).await?;
    connection.close().await?;
    let calls = pool(MAX_CALL_READERS, WAIT_FOR_LOCKS).connect_with(options.clone()).await?;
    let reports = pool(MAX_REPORT_READERS, WAIT_FOR_LOCKS).connect_lazy_with(options);
    Ok(Pools { calls: Pool::Sqlite(calls), reports: Pool::Sqlite(reports), writes: Pool::Sqlite(writes) })
}

/// Creates the folder and an empty database file if need be, and returns a lock to hold during setup.
/// Neither SQLite's switch to WAL nor sqlx's migrator waits for another process doing the same, hence the lock.
fn lock_and_create(data_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let lock = File::options().append(true).create(true).mode(0o600).open(data_dir.join("setup.lock"))?;
    lock.lock()?;
    // An existing file is never opened here: closing it would drop the locks that SQLite holds in this process.
    match File::options().write(true).create_new(true).mode(0o600).open(database_file(data_dir)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(lock),
    }
}

fn pool(connections: u32, settings: &'static str) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(MAX_WAIT_FOR_CONNECTION)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(move |connection, _| Box::pin(async move { connection.execute(settings).await.map(drop) }))
}

/// Writes a copy of the database into another folder.
pub(super) async fn copy_to(readers: &Pool, data_dir: &Path) -> anyhow::Result<()> {
    // SQLite fills an empty file, which then keeps its private mode.
    drop(lock_and_create(data_dir)?);
    let file = database_file(data_dir);
    query("VACUUM INTO $1").bind(file.to_str().context("the path is not UTF-8")?).execute(readers).await?;
    Ok(())
}

/// Moves the write-ahead log into the main file, and truncates it.
pub(super) async fn empty_log(writer: &Pool) -> anyhow::Result<()> {
    for _ in 0..CHECKPOINT_ATTEMPTS {
        let is_busy: i64 = query_scalar("PRAGMA wal_checkpoint(TRUNCATE)").fetch_one(writer).await?;
        if is_busy == 0 {
            return Ok(());
        }
    }
    bail!("a long read, such as a backup, keeps SQLite's log in use")
}

/// The same with hardly any wait for readers, since other writers wait meanwhile. Returns whether it was emptied.
pub(super) async fn try_emptying_log(writer: &Pool) -> Result<bool, DbError> {
    let statements = "PRAGMA busy_timeout = 50; PRAGMA wal_checkpoint(TRUNCATE)";
    let mut connection = writer.acquire().await?;
    let answers = query_scalar::<i64>(statements).persistent(false).fetch_all(&mut connection).await;
    query(WAIT_FOR_LOCKS).execute(&mut connection).await?;
    Ok(answers?.last() == Some(&0))
}

/// Marks the file for `adopt_if_backup`, and stops it needing a write-ahead log. No reader may be open.
pub(super) async fn mark_as_backup(writer: &Pool) -> Result<(), DbError> {
    let statements = format!("PRAGMA user_version = {BACKUP_MARK}; PRAGMA journal_mode = DELETE");
    query(AssertSqlSafe(statements)).persistent(false).execute(writer).await.map(drop)
}

/// If the file is a restored backup, deletes the write-ahead log beside it and clears its mark.
/// That log belongs to the database that the backup replaced, and would corrupt it.
async fn adopt_if_backup(options: &SqliteConnectOptions, file: &Path) -> anyhow::Result<()> {
    // `immutable` reads the file without its log. That can fail only on a database in use, which is no backup.
    let mut without_log = options.clone().immutable(true).connect().await?;
    let mark: Result<i64, _> = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut without_log).await;
    without_log.close().await?;
    if mark.is_ok_and(|mark| mark == BACKUP_MARK) {
        for log in ["db-wal", "db-shm"].map(|extension| file.with_extension(extension)) {
            if log.try_exists()? {
                std::fs::remove_file(log)?;
            }
        }
        let mut connection = options.connect().await?;
        connection.execute("PRAGMA user_version = 0").await?;
        connection.close().await?;
    }
    Ok(())
}
