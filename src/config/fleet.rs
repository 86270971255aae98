//! The settings that let several replicas share one set of limits.

use std::fmt;
use std::time::Duration;

use url::Url;

use super::file::ConfigFile;
use super::setting::{SecretUrl, Setting};
use super::value::{Environment, Value};
use crate::policy::{PolicyError as Fault, unknown_name};
use crate::types::Money;

const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);
/// The driver would ignore any other, and log its value.
const DATABASE_PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fleet {
    pub database: ServerUrl,
    pub redis: Option<ServerUrl>,
    pub lease: Duration,
    pub outage_allowance: Money,
}

/// It may hold a password, so it prints as its host and port alone.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerUrl(Url);

impl ServerUrl {
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }

    fn read(value: &Value<SecretUrl>, schemes: [&str; 2], environment: Environment) -> Result<Self, Fault> {
        let SecretUrl(text) = environment.read(value)?;
        let text = secrecy::ExposeSecret::expose_secret(&text);
        // What follows a space may be a password, which the server's errors would quote as part of another value.
        let url = Url::parse(text).ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_graphic()));
        // A bare `/`, `?` or `#` in a password would make the rest of it the host, which errors show.
        let is_sound = |url: &Url| !url[url::Position::BeforePath..].contains('@') && url.has_authority();
        url.filter(|url| schemes.contains(&url.scheme()) && is_sound(url)).map(Self).ok_or_else(|| {
            let form = format!("{}://USER:PASSWORD@HOST:PORT/DATABASE", schemes[0]);
            value.fault(format!("expected a URL such as {form}, with any space / ? # or @ in a value percent-encoded"))
        })
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0[url::Position::BeforeHost..url::Position::AfterPort])
    }
}

impl fmt::Debug for ServerUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// `None` for the embedded mode.
pub(super) fn read_fleet(file: &ConfigFile, environment: Environment) -> Result<Option<Fleet>, Fault> {
    fn without_database<T: Setting>(name: &str, value: &Option<Value<T>>) -> Result<(), Fault> {
        let message = format!("`{name}` needs `database`: replicas keep their ledger and accounts in Postgres");
        value.as_ref().map_or(Ok(()), |value| Err(value.fault(message)))
    }
    let Some(database) = &file.database else {
        without_database("redis", &file.redis)?;
        without_database("lease", &file.lease)?;
        return without_database("outage_allowance", &file.outage_allowance).map(|()| None);
    };
    let lease = environment.optional(&file.lease)?.unwrap_or(DEFAULT_LEASE);
    if let Some(written) = file.lease.as_ref().filter(|_| lease < SHORTEST_LEASE) {
        return Err(written.fault("`lease` must be at least 1s"));
    }
    let redis = file.redis.as_ref().map(|url| ServerUrl::read(url, ["redis", "rediss"], environment));
    let url = ServerUrl::read(database, ["postgres", "postgresql"], environment)?;
    if let Some((name, _)) = url.0.query_pairs().find(|(name, _)| !DATABASE_PARAMETERS.contains(&name.as_ref())) {
        return Err(database.fault(unknown_name("parameter", &name, DATABASE_PARAMETERS)));
    }
    Ok(Some(Fleet {
        database: url,
        redis: redis.transpose()?,
        lease,
        outage_allowance: environment.optional(&file.outage_allowance)?.unwrap_or_default(),
    }))
}
