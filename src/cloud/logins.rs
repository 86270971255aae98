//! The logins that are in use, and adding one's credentials to a request.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;

use super::aws::AwsChain;
use super::azure::AzureChain;
use super::credentials::Credentials;
use super::error::LoginError;
use super::google::GoogleChain;
use super::refresher::Refresher;
use super::sigv4;
use crate::crypto::use_ring_for_tls;
use crate::types::Name;

/// Anything shorter is a placeholder, and blanking it would garble ordinary words.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cloud {
    /// `service` is SigV4's name for it: `bedrock` or `bedrock-mantle`.
    Aws {
        region: Name,
        service: &'static str,
    },
    Google,
    Azure,
}

/// How a provider without an API key gets its credentials.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Login {
    pub cloud: Cloud,
    /// Whether the machine's own identity may be asked for at a metadata server.
    pub may_use_metadata: bool,
}

/// The credentials of each login. A process has one.
#[derive(Debug, Default)]
pub struct Logins {
    running: ArcSwap<Vec<(Login, Arc<Refresher>)>>,
    /// Held while `running` is replaced, so that no login is started twice.
    changing: Mutex<()>,
}

impl Logins {
    /// Starts fetching and refreshing these in tasks on the current runtime, and drops any others.
    pub fn keep_fresh<'a>(&self, logins: impl IntoIterator<Item = &'a Login>) {
        let _changing = self.changing.lock();
        let mut wanted: Vec<(Login, Arc<Refresher>)> = Vec::new();
        for login in logins {
            if wanted.iter().all(|(other, _)| other != login) {
                wanted.push((login.clone(), self.find(login).unwrap_or_else(|| start(login))));
            }
        }
        self.running.store(Arc::new(wanted));
    }

    /// Adds the signature or the token to a finished request, whose URI is absolute. Call it for each attempt.
    ///
    /// It waits, for up to 10 s, only if there are no valid credentials and no fetch has failed.
    pub async fn authorize(&self, login: &Login, request: &mut http::Request<Bytes>) -> Result<(), LoginError> {
        let credentials = match self.find(login).and_then(|refresher| refresher.current()) {
            Some(outcome) => outcome?,
            None => Box::pin(self.find_or_start(login).wait()).await?,
        };
        match (&*credentials, &login.cloud) {
            (Credentials::AwsKeys(keys), Cloud::Aws { region, service }) => {
                sigv4::sign(request, keys, region, service).await
            }
            (Credentials::AwsKeys(_), _) => Err(LoginError::new("AWS's keys sign only requests to AWS.")),
            (Credentials::Token { authorization, quota_project }, _) => {
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
                if let Some(project) = quota_project {
                    request.headers_mut().entry("x-goog-user-project").or_insert_with(|| project.clone());
                }
                Ok(())
            }
        }
    }

    /// Fetches new credentials early, because the provider refused these. It does so at most once in 10 s.
    pub fn refresh_soon(&self, login: &Login) {
        if let Some(refresher) = self.find(login) {
            refresher.refresh_soon();
        }
    }

    /// Blanks this login's secrets in text from the provider that a caller will see.
    pub fn blank_secrets(&self, login: &Login, text: Bytes) -> Bytes {
        let recent: Vec<_> = self.find(login).into_iter().flat_map(|refresher| refresher.recent()).collect();
        recent.iter().flat_map(|credentials| credentials.secrets()).fold(text, blank)
    }

    fn find(&self, login: &Login) -> Option<Arc<Refresher>> {
        self.running.load().iter().find(|(other, _)| other == login).map(|(_, refresher)| refresher.clone())
    }

    fn find_or_start(&self, login: &Login) -> Arc<Refresher> {
        let _changing = self.changing.lock();
        self.find(login).unwrap_or_else(|| {
            let (refresher, mut running) = (start(login), Vec::clone(&self.running.load()));
            running.push((login.clone(), refresher.clone()));
            self.running.store(Arc::new(running));
            refresher
        })
    }
}

fn start(&Login { ref cloud, may_use_metadata }: &Login) -> Arc<Refresher> {
    use_ring_for_tls();
    Arc::new(match cloud {
        Cloud::Aws { region, .. } => Refresher::start(AwsChain { region: region.clone(), may_use_metadata }),
        Cloud::Google => Refresher::start(GoogleChain::new(may_use_metadata)),
        Cloud::Azure => Refresher::start(AzureChain::new(may_use_metadata)),
    })
}

/// A session token has slashes, which some writers of JSON escape.
fn blank(text: Bytes, secret: &str) -> Bytes {
    [secret, &secret.replace('/', "\\/")].into_iter().fold(text, |text, spelling| {
        match secret.len() >= MIN_SECRET_BYTES && memchr::memmem::find(&text, spelling.as_bytes()).is_some() {
            true => String::from_utf8_lossy(&text).replace(spelling, "[redacted]").into(),
            false => text,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_blanked_in_both_of_jsons_spellings() {
        assert_eq!(blank(r"abc/def or abc\/def".into(), "abc/def"), "[redacted] or [redacted]");
        assert_eq!(blank("a test".into(), "test"), "a test");
    }
}
