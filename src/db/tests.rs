use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use futures_util::future::try_join_all;
use sqlx::migrate::{Migration, Migrator};
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgConnection};

use super::migrations::{CHECKSUMS_VERSION, POSTGRES, SQLITE};
use super::*;

#[tokio::test]
async fn a_new_folder_is_private_whatever_its_name() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("my data?#%41é");
    let db = Db::open_folder(&folder).await.unwrap();

    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&folder.join("spendgate.db-wal"))), (0o700, 0o600));
    let journal: String = query_scalar("PRAGMA journal_mode").fetch_one(db.pool()).await.unwrap();
    let page_size: i64 = query_scalar("PRAGMA page_size").fetch_one(db.pool()).await.unwrap();
    assert_eq!((journal.as_str(), page_size), ("wal", 8192));
}

#[tokio::test]
async fn many_may_open_and_write_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let open_and_write = async |_| {
        let db = Db::open_folder(folder.path()).await?;
        let mut transaction = db.write().await?;
        query("UPDATE last_change SET number = number + $1").bind(1_i64 << 40).execute(&mut *transaction).await?;
        transaction.commit().await?;
        anyhow::Ok(db)
    };
    let opened = try_join_all((0..6).map(open_and_write)).await.unwrap();
    let sum: i64 = query_scalar("SELECT number FROM last_change").fetch_one(opened[0].pool()).await.unwrap();
    assert_eq!(sum, 6 << 40);
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open_folder(folder.path()).await.unwrap();
    let from_the_future = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        VALUES (9999, '', 1, x'00', 0)";
    query(from_the_future).execute(db.pool()).await.unwrap();

    let error = Db::open_folder(folder.path()).await.unwrap_err();
    assert!(format!("{error:#}").contains("version 9999) is newer"), "{error:#}");
}

/// Creates an empty database on the server that `.ci/with-stores` starts, and returns its URL.
pub async fn new_postgres_database() -> String {
    let mut url = url::Url::parse(&std::env::var("SPENDGATE_TEST_POSTGRES").unwrap()).unwrap();
    let name = format!("test_{}", getrandom::u64().unwrap());
    let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
    connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
    url.set_path(&name);
    url.into()
}

async fn open_postgres(url: &str) -> Db {
    Db::new(postgres::open(url).await.unwrap())
}

/// Runs each check on SQLite, and again on Postgres.
macro_rules! on_both_databases {
    ($($check:ident),+) => {$(
        mod $check {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                super::$check(super::Db::open_folder(folder.path()).await.unwrap()).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres: run it under .ci/with-stores"]
            async fn postgres() {
                super::$check(super::open_postgres(&super::new_postgres_database().await).await).await;
            }
        }
    )+};
}

on_both_databases!(bulk_inserts_keep_every_value, snapshots_hide_later_commits, reports_leave_calls_their_connections);

async fn bulk_inserts_keep_every_value(db: Db) {
    static INSERT: LazyLock<BulkInsert> =
        LazyLock::new(|| BulkInsert::new(2, |_, rows| format!("INSERT INTO pairs (number, words) {rows}")));
    let texts = ["", "NULL", " a,b ", "\"},{\"", "\\", "'; --", "zoë\n\t"].map(Some);
    let texts = [None].into_iter().chain(texts).cycle().map(|text| text.map(str::to_owned));
    // Enough rows for each of SQLite's sizes of statement, twice over.
    let given: Vec<(i64, Option<String>)> = (i64::MIN..).zip(texts).take(2 * (256 + 16 + 1)).collect();

    let mut transaction = db.write().await.unwrap();
    query("CREATE TABLE pairs (number BIGINT, words TEXT)").execute(&mut *transaction).await.unwrap();
    for rows in [&given[..0], &given[..1], &given[1..]] {
        let inserted = INSERT.execute(&mut transaction, rows, |(number, words), values| {
            values.extend([(*number).into(), words.as_deref().into()]);
        });
        assert_eq!(inserted.await.unwrap(), rows.len() as u64);
    }
    transaction.commit().await.unwrap();
    let read = query_as::<(i64, Option<String>)>("SELECT number, words FROM pairs ORDER BY number");
    assert_eq!(read.fetch_all(db.pool()).await.unwrap(), given);
}

fn last_change() -> Query<i64> {
    query_scalar("SELECT number FROM last_change")
}

async fn set_last_change(db: &Db, number: i64) -> Transaction {
    let mut transaction = db.write().await.unwrap();
    query("UPDATE last_change SET number = $1").bind(number).execute(&mut *transaction).await.unwrap();
    transaction
}

async fn snapshots_hide_later_commits(db: Db) {
    let mut snapshot = db.snapshot().await.unwrap();
    if !db.is_postgres() {
        last_change().fetch_one(&mut *snapshot).await.unwrap();
    }
    set_last_change(&db, 1).await.commit().await.unwrap();
    set_last_change(&db, 2).await.rollback().await.unwrap();
    assert_eq!(last_change().fetch_one(&mut *snapshot).await.unwrap(), 0);
    assert_eq!(last_change().fetch_one(db.pool()).await.unwrap(), 1);
}

async fn reports_leave_calls_their_connections(db: Db) {
    let size = |pool: &Pool| match pool {
        Pool::Sqlite(pool) => pool.options().get_max_connections(),
        Pool::Postgres(pool) => pool.options().get_max_connections(),
    };
    let reports = db.for_reports();
    let _running = try_join_all((0..size(reports.pool())).map(|_| reports.snapshot())).await.unwrap();

    let mut calls = try_join_all((0..size(db.pool())).map(|_| db.pool().acquire())).await.unwrap();
    set_last_change(&db, 7).await.commit().await.unwrap();
    for connection in &mut calls {
        assert_eq!(last_change().fetch_one(connection).await.unwrap(), 7);
    }
}

#[test]
fn each_sqlite_migration_has_one_for_postgres() {
    let shared = |migrator: &Migrator| -> Vec<_> {
        let shared = migrator.iter().filter(|file| (1..1000).contains(&file.version));
        shared.map(|file| (file.version, file.description.clone())).collect()
    };
    assert_eq!(shared(&SQLITE), shared(&POSTGRES));
}

#[tokio::test]
#[ignore = "needs Postgres: run it under .ci/with-stores"]
async fn both_databases_have_the_same_shared_columns() {
    // The table, the column's position, its name, its type, and whether it is NOT NULL and has a default.
    type Columns = BTreeSet<(String, i64, String, String, bool, bool)>;
    let columns = async |db: Db, sql| Columns::from_iter(query_as(sql).fetch_all(db.pool()).await.unwrap());
    let folder = tempfile::tempdir().unwrap();
    let on_sqlite = r#"SELECT tables.name, cid + 1, columns.name, lower(columns.type), "notnull", dflt_value IS NOT NULL
        FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.type = 'table' AND tables.name <> '_sqlx_migrations'"#;
    let sqlite = columns(Db::open_folder(folder.path()).await.unwrap(), on_sqlite).await;
    // Text that doesn't sort by its bytes shows as another type.
    let on_postgres = "SELECT table_name::text, rank() OVER (PARTITION BY table_name ORDER BY ordinal_position),
            column_name::text,
            concat(replace(data_type, 'bytea', 'blob'), CASE WHEN data_type = 'text' AND collation_name IS DISTINCT FROM 'C' THEN ' (not C)' END),
            is_nullable = 'NO', column_default IS NOT NULL
        FROM information_schema.columns WHERE table_schema = 'public'
            AND table_name NOT IN ('_sqlx_migrations', 'fleet', 'replicas', 'missed_rows', 'unlogged_rows')
            AND table_name NOT LIKE 'counter%'";
    let postgres = columns(open_postgres(&new_postgres_database().await).await, on_postgres).await;

    assert!(sqlite.iter().any(|(table, ..)| table == "ledger"));
    assert_eq!(Vec::from_iter(sqlite.symmetric_difference(&postgres)), Vec::<&_>::new());
}

#[tokio::test]
#[ignore = "needs Postgres: run it under .ci/with-stores"]
async fn a_postgres_database_with_the_old_checksums_opens() {
    for last_shared_version in [8, 11] {
        let url = new_postgres_database().await;
        let old = POSTGRES.iter().filter(|file| file.version != CHECKSUMS_VERSION);
        let old = old.filter(|file| file.version <= last_shared_version || file.version == 1001);
        // The shared migrations were recorded under the checksums of SQLite's files, and 1001 under another of its own.
        let old = old.map(|file| {
            let source = SQLITE.iter().find(|source| source.version == file.version);
            Migration { checksum: source.map_or(vec![1; 48].into(), |it| it.checksum.clone()), ..file.clone() }
        });
        let mut connection = PgConnection::connect(&url).await.unwrap();
        Migrator::with_migrations(old.collect()).run(&mut connection).await.unwrap();
        connection.execute("UPDATE last_change SET number = 42").await.unwrap();

        // It is left alone while a replica of that release is running.
        connection.execute("INSERT INTO replicas VALUES ('old', 'postgres', now())").await.unwrap();
        let refusal = postgres::open(&url).await.unwrap_err().to_string();
        assert!(refusal.contains("Stop them all"), "{refusal}");
        let left_by_its_death = r#"UPDATE replicas SET seen_at = now() - interval '1 min'; INSERT INTO counter_entries
            VALUES ('1', true, '{user:ada,replica:old}', '{"row":{"user":"ada","cost_usd":0.5},"is_held":true,"slots":[]}')"#;
        connection.execute(left_by_its_death).await.unwrap();

        // Replicas may start together.
        let (db, _other) = tokio::join!(open_postgres(&url), open_postgres(&url));
        assert_eq!(last_change().fetch_one(db.pool()).await.unwrap(), 42);
        let holds = query_as::<(String, String)>(r#"SELECT replica, "user" FROM holds"#).fetch_all(db.pool()).await;
        assert_eq!(holds.unwrap(), [("old".to_owned(), "ada".to_owned())]);
        let recorded = query_as::<(i64, Vec<u8>)>("SELECT version, checksum FROM _sqlx_migrations ORDER BY version");
        let files: Vec<_> = POSTGRES.iter().map(|file| (file.version, file.checksum.to_vec())).collect();
        assert_eq!(recorded.fetch_all(db.pool()).await.unwrap(), files);
    }
}
