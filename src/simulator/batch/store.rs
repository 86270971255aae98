//! The batches and files that the simulator holds.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use crate::simulator::reply::{ErrorReply, Gate};

/// How long a batch says that it has to run. It expires only when a test says so.
pub(super) const WINDOW: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

/// What goes wrong with one request to create a batch.
#[derive(Clone, Debug)]
pub enum BatchFault {
    /// The batch is created, and then the connection closes with no reply.
    LoseReply,
    /// The connection closes, and nothing is created.
    LoseRequest,
    /// The batch is created, and the reply waits for the gate.
    Stall(Gate),
    /// The request is refused with this status.
    Status(u16),
    /// The batch is created, and then fails with this error code. It has no effect on a batch of Anthropic's.
    Fail(&'static str),
}

#[derive(Debug, Default)]
pub struct BatchStore {
    /// Every batch ever created, oldest first.
    pub(super) all: Vec<Batch>,
    pub(super) files: BTreeMap<String, File>,
    pub(super) faults: VecDeque<BatchFault>,
    pub(super) is_holding: bool,
    pub(super) is_absent: bool,
    file_count: usize,
}

impl BatchStore {
    /// Stores a file, and returns its id.
    pub(super) fn add_file(&mut self, name: String, purpose: &'static str, content: Bytes) -> String {
        let id = format!("file-{}", self.file_count);
        self.file_count += 1;
        self.files.insert(id.clone(), File { name, purpose, content, created_at: Timestamp::now() });
        id
    }

    /// The places in `all` of this vendor's batches, newest first. Deleted ones are left out.
    pub(super) fn listed(&self, vendor: Vendor) -> impl Iterator<Item = usize> {
        (0..self.all.len()).rev().filter(move |&place| self.all[place].vendor == vendor && !self.all[place].is_deleted)
    }

    pub(super) fn find(&self, vendor: Vendor, id: &str) -> Result<usize, ErrorReply> {
        self.listed(vendor).find(|&place| self.all[place].id == id).ok_or_else(|| vendor.not_found(id))
    }
}

#[derive(Debug)]
pub(super) struct File {
    pub name: String,
    pub purpose: &'static str,
    pub content: Bytes,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    OpenAi,
    Anthropic,
}

impl Vendor {
    pub fn not_found(self, name: &str) -> ErrorReply {
        let code = if self == Self::OpenAi { "invalid_request_error" } else { "not_found_error" };
        ErrorReply { status: StatusCode::NOT_FOUND, code, message: format!("`{name}` was not found.") }
    }
}

#[derive(Debug)]
pub(super) struct Batch {
    pub id: String,
    pub vendor: Vendor,
    /// The path that each line calls.
    pub endpoint: String,
    pub headers: HeaderMap,
    /// How many lines were sent. `lines` is empty if they were invalid.
    pub size: usize,
    pub lines: Vec<Line>,
    /// The outcomes of the lines that have run, which are the first ones.
    pub outcomes: Vec<Outcome>,
    pub created_at: Timestamp,
    pub ended: Option<(Ending, Timestamp)>,
    pub is_deleted: bool,
    /// The fields of OpenAI's batch object that Anthropic's has no match for, such as its files and its errors.
    pub details: Value,
}

impl Batch {
    pub fn new(id: String, vendor: Vendor, endpoint: &str, headers: &HeaderMap, lines: Vec<Line>) -> Self {
        Self {
            id,
            vendor,
            endpoint: endpoint.to_owned(),
            headers: headers.clone(),
            size: lines.len(),
            lines,
            outcomes: Vec::new(),
            created_at: Timestamp::now(),
            ended: None,
            is_deleted: false,
            details: Value::Null,
        }
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ended.map(|(ending, _)| ending)
    }

    pub fn ended_at(&self, ending: Ending) -> Option<Timestamp> {
        self.ended.filter(|ended| ended.0 == ending).map(|(_, at)| at)
    }

    pub fn succeeded(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.status.is_success()).count()
    }

    /// Each line, with its outcome if it ran. They come last first, since neither vendor keeps their order.
    pub fn results(&self) -> impl Iterator<Item = (&Line, Option<&Outcome>)> {
        self.lines.iter().enumerate().rev().map(|(place, line)| (line, self.outcomes.get(place)))
    }
}

#[derive(Debug)]
pub(super) struct Line {
    pub custom_id: String,
    /// The request's body, as it was written.
    pub raw: Bytes,
}

/// The reply to a line that ran.
#[derive(Debug)]
pub(super) struct Outcome {
    pub call_number: usize,
    pub status: StatusCode,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Completed,
    Failed,
    Expired,
    Cancelled,
}
