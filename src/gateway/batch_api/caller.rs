//! Who is calling a route of batches, and what is theirs.

use std::time::Duration;

use serde::Serialize;

use crate::batches::{Batch, BatchError, Batches, Maker, Submission, TokenHolder, Upload, Viewer, parse_id};
use crate::config::{BatchStorage, SecretHash};
use crate::facts::Route;
use crate::gateway::context::RequestContext;
use crate::gateway::failure::Failure;
use crate::gateway::labels::is_label;
use crate::gateway::ownership::claim_user;
use crate::gateway::reply::{self, Response};
use crate::meter::{Identity, Proof};
use crate::provider::{check_forwarded_headers, is_option};
use crate::shares::{Share, pool_size_for};
use crate::types::{Money, Name, Time};
use crate::vendors::BatchApi;

/// The bound on the memory of all uploads under way, unless four of `max_body` are more.
const MAX_BYTES_OF_UPLOADS: usize = 256 << 20;
const MAX_BYTES_OF_KEPT_HEADERS: usize = 16 << 10;

pub(super) struct BatchCaller<'a> {
    pub context: &'a RequestContext,
    identity: Identity,
    pub maker: Maker,
    pub viewer: Viewer,
}

/// A vendor's batch object, with our own addition to it.
#[derive(Serialize)]
pub(super) struct BatchObject<'a> {
    #[serde(flatten)]
    fields: serde_json::Value,
    spendgate: Outlook<'a>,
}

#[derive(Serialize)]
struct Outlook<'a> {
    cost_usd: Money,
    waiting_for: Option<&'a str>,
    estimated_finish: Option<Time>,
}

impl<'a> BatchObject<'a> {
    pub fn new(fields: serde_json::Value, Batch { progress, .. }: &'a Batch) -> Self {
        let waiting_for = progress.waiting_for.as_ref().map(|wait| &*wait.text);
        let cost_usd = progress.cost + progress.markup;
        Self { fields, spendgate: Outlook { cost_usd, waiting_for, estimated_finish: progress.estimated_end } }
    }
}

impl<'a> BatchCaller<'a> {
    /// Even a blocked user may cancel and delete, which `only_stops`.
    pub async fn identify(context: &'a mut RequestContext, only_stops: bool) -> Result<Self, Failure> {
        let identity = context.identify(None).await?;
        if identity.caller.is_blocked() && !only_stops {
            return Err(Failure::blocked());
        }
        context.take_lookup("Requests about files and batches")?;
        let (user, key) = (Name::from(context.user()), &context.key);
        let viewer = Viewer { user: user.clone(), only_org: key.org.clone().filter(|_| key.is_pinned_app_key()) };
        Ok(Self { maker: Maker { user, org: identity.caller.org.clone() }, viewer, identity, context })
    }

    pub fn batches(&self) -> &'a Batches {
        &self.context.gateway.batches
    }

    pub fn storage(&self) -> BatchStorage {
        self.context.settings.config.batches
    }

    pub fn ok(&self, value: &impl Serialize) -> Result<Response, Failure> {
        Ok(reply::ok(value, self.context.gateway.clock.new_id()))
    }

    /// The same 404 for another user's batch as for one that never was.
    pub async fn find_batch(&self, api: BatchApi, id: &str, cancels: bool) -> Result<Batch, Failure> {
        let not_found = || Failure::not_found("This user has no batch with that id.");
        let (id, filter) = (parse_id(id).ok_or_else(not_found)?, self.viewer.filter(api));
        let find = async || self.batches().find(&filter, id).await.map_err(Failure::store)?.ok_or_else(not_found);
        let batch = find().await?;
        if !cancels {
            return Ok(batch);
        }
        self.batches().cancel(id).await.map_err(Failure::store)?;
        find().await
    }

    /// Refuses an upload that has no room, before any of it is read.
    pub async fn begin_upload(&self, declared_bytes: usize) -> Result<(Upload<'_>, Share), Failure> {
        let mut share = self.context.gateway.batch_uploads.share(self.context.principal());
        self.grow(&mut share, 2 * Upload::BUFFER_BYTES)?;
        claim_user(self.context, &self.identity.caller).await?;
        Ok((Upload::begin(self.batches(), &self.maker, declared_bytes, self.storage()).await?, share))
    }

    /// Raises an upload's share of memory to `bytes`.
    pub fn grow(&self, share: &mut Share, bytes: usize) -> Result<(), Failure> {
        let pool_size = pool_size_for(MAX_BYTES_OF_UPLOADS, self.context.settings.config.max_body);
        let has_room = share.grow(bytes.saturating_sub(share.amount()), pool_size);
        has_room
            .then_some(())
            .ok_or_else(|| Failure::overloaded("Too many uploads are under way for this user or key."))
    }

    /// Passes a result on, and deletes the upload's file if that is a failure.
    pub async fn keep_if_ok<T>(&self, upload: &Upload<'_>, result: Result<T, Failure>) -> Result<T, Failure> {
        if result.is_err() {
            // If this fails too, the file expires.
            let _ = self.batches().delete_file(&upload.file.id).await;
        }
        result
    }

    /// What a new batch keeps of this call.
    pub fn submission(&self, route: Route, endpoint: &str, results_kept_for: Duration) -> Result<Submission, Failure> {
        let RequestContext { headers, key, settings, .. } = self.context;
        check_forwarded_headers(headers).map_err(Failure::invalid)?;
        let kept = headers.iter().filter(|(name, _)| is_label(name) || is_option(name));
        let headers = Vec::from_iter(
            kept.map(|(name, value)| (Name::from(name.as_str()), Name::from_utf8_lossy(value.as_bytes()))),
        );
        if headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES_OF_KEPT_HEADERS {
            return Err(Failure::invalid(format!(
                "A batch's `x-spendgate-` headers may take {MAX_BYTES_OF_KEPT_HEADERS} bytes."
            )));
        }
        // A minted token's batch is its minting key's, for the user that the headers name.
        let (key_hash, token) = match &self.identity.credential.proof {
            Proof::Key(key_hash) | Proof::Minted { key_hash, .. } => (key_hash.0, None),
            Proof::Token(token) => {
                let holder = TokenHolder { issuer: token.issuer.name.clone(), person: token.person.clone() };
                (<_>::default(), Some(holder.into()))
            }
            Proof::PastToken(holder) => (<_>::default(), Some(holder.clone())),
        };
        Ok(Submission {
            route,
            endpoint: endpoint.into(),
            key_hash,
            token,
            key: key.name.clone(),
            is_key_configured: settings.config.keys.iter().any(|it| it.hash == SecretHash(key_hash)),
            task: self.identity.task.name.clone(),
            headers,
            address: self.identity.caller.ip.clone().unwrap_or_default(),
            metadata: None,
            kept_for: self.storage().retention,
            results_kept_for,
        })
    }

    /// How long a file is kept whose owner asked for so many seconds, or for nothing.
    pub fn kept_for(&self, seconds: Option<u64>) -> Result<Duration, Failure> {
        match seconds.map(Duration::from_secs) {
            Some(asked) if asked < Duration::from_hours(1) => {
                Err(Failure::invalid("An expiry must be at least 3600 seconds."))
            }
            asked => Ok(asked.unwrap_or(Duration::MAX).min(self.storage().retention)),
        }
    }
}

impl From<BatchError> for Failure {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::Full(message) => Self::new(413, "storage_full", message),
            BatchError::TooMany(message) => Self::new(429, "too_many_batches", message),
            BatchError::Gone => Self::not_found("The file has expired or been deleted."),
            BatchError::Store(error) => Self::store(error),
        }
    }
}
