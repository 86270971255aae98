//! Finding out whether a vendor has a slice, when the reply to its sending was lost or the gateway died.
//!
//! OpenAI's batches name their files. Anthropic's name nothing of ours, so any batch of the right size may be the slice,
//! until it ends and its results show whose it is.

use std::time::Duration;

use foldhash::HashSet;
use tokio_util::io::StreamReader;

use crate::batches::{Lines, Slice};
use crate::provider::{BatchClient, BatchFailure, MAX_REPLY_BYTES, VendorBatch, VendorResult};
use crate::types::{Name, Time};
use crate::vendors::BatchApi;

/// A vendor that was still making the batch has listed it by this long after its reply was lost.
const TIME_TO_APPEAR: Duration = Duration::from_secs(10);
/// The search goes back this far before the slice was made, as the vendor's clock may differ.
const CLOCK_MARGIN: Duration = Duration::from_mins(10);
const MAX_PAGES: usize = 100;

pub(super) struct Search {
    began: Time,
    /// Whether the list has been read since `TIME_TO_APPEAR`, so that no later batch can be the slice.
    has_all_candidates: bool,
    candidates: Vec<Name>,
    seen: HashSet<Name>,
}

pub(super) enum Finding {
    Found(Name),
    /// It is safe to send the slice.
    Absent,
    NotYetKnown,
}

impl Search {
    pub fn new(now: Time) -> Self {
        Self { began: now, has_all_candidates: false, candidates: Vec::new(), seen: HashSet::default() }
    }

    /// `others` are the vendors' ids of our other slices.
    pub async fn look(
        &mut self,
        client: BatchClient<'_>,
        slice: &Slice,
        others: &[String],
        now: Time,
    ) -> Result<Finding, BatchFailure> {
        // No batch is made on OpenAI's API before its file's id is stored.
        if slice.api == BatchApi::OpenAi && slice.vendor_file.is_none() {
            return Ok(Finding::Absent);
        }
        if !self.has_all_candidates {
            self.list_candidates(client, slice).await?;
            self.has_all_candidates = now.since(self.began) >= TIME_TO_APPEAR;
        }
        self.candidates.retain(|id| others.iter().all(|other| other != id));
        for id in self.candidates.clone() {
            match is_the_slice(client, slice, &id).await {
                Ok(Some(true)) => return Ok(Finding::Found(id)),
                Ok(Some(false)) | Err(BatchFailure::NotFound) => self.candidates.retain(|other| *other != id),
                Ok(None) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(if self.has_all_candidates && self.candidates.is_empty() { Finding::Absent } else { Finding::NotYetKnown })
    }

    async fn list_candidates(&mut self, client: BatchClient<'_>, slice: &Slice) -> Result<(), BatchFailure> {
        let may_be_it = |batch: &&VendorBatch| match slice.api {
            BatchApi::OpenAi => batch.input_file_id == slice.vendor_file,
            BatchApi::Anthropic => batch.line_count() == slice.lines.len() as u64,
        };
        let mut after = None;
        for _ in 0..MAX_PAGES {
            let (page, has_more) = match client.list(after.as_deref()).await {
                // A server with no list has no batch API.
                Err(BatchFailure::NotFound) => break,
                listed => listed?,
            };
            let ids = page.iter().filter(may_be_it).map(|batch| batch.id.clone());
            self.candidates.extend(ids.filter(|id| self.seen.insert(id.clone())));
            let is_recent =
                |last: &&VendorBatch| last.created_at().is_none_or(|at| at >= slice.created_at - CLOCK_MARGIN);
            after = page.last().filter(|_| has_more).filter(is_recent).map(|last| last.id.clone());
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// `None` if only its end can tell.
async fn is_the_slice(client: BatchClient<'_>, slice: &Slice, id: &str) -> Result<Option<bool>, BatchFailure> {
    if slice.api == BatchApi::OpenAi {
        return Ok(Some(true));
    }
    let batch = client.get(id).await?;
    let Some(path) = client.result_paths(&batch).pop().filter(|_| batch.end().is_some()) else { return Ok(None) };
    let mut results = Lines::new(StreamReader::new(client.download(&path).await?), MAX_REPLY_BYTES);
    let first = results.next().await.or(Err(BatchFailure::InDoubt))?;
    let custom_id = first.and_then(|line| VendorResult::parse(&line.bytes)?.custom_id);
    Ok(Some(slice.lines.iter().any(|line| Some(line.hold) == custom_id)))
}
