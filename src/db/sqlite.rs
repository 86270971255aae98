//! The embedded database: one SQLite file in `data_dir`.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyPool, ConnectOptions, Connection, Executor};
use url::Url;

use super::{COMMON_MIGRATIONS, Db, DbError, migrate, upkeep};

const MAX_READERS: u32 = 4;
const MAX_WAIT_FOR_CONNECTION: Duration = Duration::from_secs(10);

/// The page size comes before the journal mode, which fixes it.
const WRITER_SETTINGS: &str = "PRAGMA busy_timeout = 10000; PRAGMA page_size = 8192; PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 67108864;";
const READER_SETTINGS: &str = "PRAGMA busy_timeout = 10000;";

pub fn database_file(data_dir: &Path) -> PathBuf {
    data_dir.join("spendgate.db")
}

/// The failures of SQLite that a full disk can cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFault {
    CantGrow,
    CantCreate,
}

/// By SQLite's result code. Postgres's codes have five characters, so none is mistaken for one of these.
pub fn file_fault(error: &DbError) -> Option<FileFault> {
    match &*error.as_database_error()?.code()? {
        // FULL, then IOERR_WRITE, _FSYNC, _TRUNCATE, _SHMOPEN and _SHMSIZE.
        "13" | "778" | "1034" | "1546" | "4618" | "4874" => Some(FileFault::CantGrow),
        // CANTOPEN.
        "14" => Some(FileFault::CantCreate),
        _ => None,
    }
}

pub(super) async fn open(data_dir: &Path) -> anyhow::Result<Db> {
    let folder = data_dir.to_owned();
    let _setup_lock = tokio::task::spawn_blocking(move || lock_and_create(&folder)).await??;

    let file = database_file(&data_dir.canonicalize()?);
    let file_url = Url::from_file_path(&file).map_err(|()| anyhow!("its path is not absolute"))?;
    let url = format!("sqlite://{}", file_url.path());
    upkeep::adopt_if_backup(&url, &file).await?;
    let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();

    // A pool would try until its time is up, and then not say why it failed, as on a full disk.
    let mut connection = options.connect().await?;
    connection.execute(WRITER_SETTINGS).await?;
    migrate(&COMMON_MIGRATIONS, &mut connection).await?;
    let writer = connect(options.clone(), 1, WRITER_SETTINGS).await?;
    connection.close().await?;
    Ok(Db { readers: connect(options, MAX_READERS, READER_SETTINGS).await?, writer, is_postgres: false })
}

/// Neither SQLite's switch to WAL nor sqlx's migrator waits for another process doing the same, hence the lock.
pub(super) fn lock_and_create(data_dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let lock = File::options().append(true).create(true).mode(0o600).open(data_dir.join("setup.lock"))?;
    lock.lock()?;
    // An existing file is never opened here: closing it would drop the locks that SQLite holds in this process.
    match File::options().write(true).create_new(true).mode(0o600).open(database_file(data_dir)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(lock),
    }
}

async fn connect(options: AnyConnectOptions, connections: u32, settings: &'static str) -> Result<AnyPool, DbError> {
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(MAX_WAIT_FOR_CONNECTION)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(move |connection, _| Box::pin(async move { connection.execute(settings).await.map(drop) }))
        .connect_with(options)
        .await
}
