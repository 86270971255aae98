//! Credentials for AWS, Google Cloud and Azure: finding them, keeping them fresh, and adding them to a request.

mod aws;
mod azure;
mod credentials;
mod environment;
mod error;
mod google;
mod logins;
mod refresher;
mod sigv4;
mod token_client;

pub use self::azure::names_entra_identity;
pub use self::error::LoginError;
pub use self::logins::{Cloud, Login, Logins};
