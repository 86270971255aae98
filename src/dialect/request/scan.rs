//! The pass over a request's top-level fields.

use std::sync::Arc;

use bytes::Bytes;

use super::bounds::Bound;
use super::parsed::KnownMember;
use super::values::{object_with_unique, required_name, short_name, text_under};
use super::{FieldKind, InputTally, PieceKind, Request, RequestDialect, content, options, tools};
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, Json, Kind, Text, unescape};
use crate::facts::{CallFacts, Feature, Route};
use crate::types::Name;

/// The most bytes kept of a user's name, since every clone of a request copies it. The gateway refuses names far
/// shorter than this.
const MAX_USER_BYTES: usize = 4096;
/// OpenAI's own limit on `n`.
pub const MAX_ANSWERS: u64 = 128;
/// The most known members in one request. No route knows this many, so only repeats can reach it.
const MAX_KNOWN_MEMBERS: usize = 100;
/// How Claude Code's first system block starts. The rest of that short line changes on every call.
pub const BILLING_LINE: &str = "x-anthropic-billing-header:";
const MAX_BILLING_LINE_BYTES: usize = 512;
const METADATA_RANK: u8 = u8::MAX;

pub fn read(
    route: Route,
    dialect: &'static dyn RequestDialect,
    body: Bytes,
    tally: &mut InputTally,
) -> Result<Request, BadRequest> {
    if simdutf8::basic::from_utf8(&body).is_err() {
        return Err(BadRequest::in_body("is not UTF-8"));
    }
    if body.starts_with("\u{feff}".as_bytes()) {
        return Err(BadRequest::in_body("starts with a byte-order mark, which JSON doesn't allow"));
    }
    if Cursor::new(&body).kind() != Kind::Object {
        return Err(BadRequest::in_body("must be a JSON object"));
    }
    let mut scan = Scan {
        dialect,
        body: &body,
        tally,
        facts: CallFacts { route, n: 1, ..CallFacts::default() },
        members: Vec::new(),
        user: None,
        asks_for_usage: false,
    };
    Cursor::whole(&body, |cursor| cursor.object(|value, key| scan.member(value, key)))?;

    let Scan { mut facts, members, user, asks_for_usage, .. } = scan;
    if facts.model.is_empty() {
        facts.model = dialect.default_model().ok_or_else(|| BadRequest::in_field("model", "is required"))?.into();
    }
    tally.known_tokens += tally.pairing.added_tokens();
    // Bytes bound tokens: a token is at least a byte, and the JSON around a message is longer than the tokens that
    // frame it.
    facts.text_bound = (body.len() - tally.other_bytes) as u64 + tally.known_tokens;
    facts.features = tally.features;
    if facts.features.has(Feature::StoredInput) && !tally.stores_more_than_reasoning {
        facts.features.insert(Feature::OnlyReasoningStored);
    }
    facts.images = tally.images;
    facts.units.audio_ms = tally.audio_ms;
    let user = user.map(|(_, user)| user);
    let layout = tally.layout.take().filter(|layout| !layout.turn_ends.is_empty());
    Ok(Request {
        layout: layout.map(|layout| Arc::new(layout.finish(&body))),
        body,
        facts,
        form: None,
        members,
        user,
        stored_ids: tally.take_stored_ids(),
        has_envelope: tally.has_envelope,
        longest_call_id: tally.longest_call_id,
        asks_for_usage,
        loads_tools: tally.loads_tools,
        may_name_ids: tally.may_name_ids,
        unseen_tokens: 0,
        repeated: None,
    })
}

struct Scan<'t, 'v> {
    dialect: &'static dyn RequestDialect,
    body: &'t [u8],
    tally: &'t mut InputTally<'v>,
    facts: CallFacts,
    members: Vec<KnownMember>,
    /// The best name for the end user so far, with the rank of its field.
    user: Option<(u8, Name)>,
    asks_for_usage: bool,
}

impl Scan<'_, '_> {
    fn member(&mut self, value: &mut Cursor, key: &[u8]) -> Result<(), BadRequest> {
        self.tally.count(Bound::Fields)?;
        let mut known = self.dialect.fields().iter().copied().flatten();
        let Some(&(name, field)) = known.find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(key)) else {
            return Ok(self.tally.data(value)?);
        };
        // The key differs in case. Servers written in Go would obey it and others wouldn't, so its effect can't be
        // known.
        if name.as_bytes() != key {
            if matches!(field, FieldKind::User { .. } | FieldKind::Metadata | FieldKind::Uses(Feature::Sampling)) {
                return Ok(self.tally.data(value)?);
            }
            return Err(BadRequest::in_field(
                name,
                if name.contains(char::is_uppercase) {
                    "must be written in just that case"
                } else {
                    "must be written in lower case"
                },
            ));
        }
        let is_repeat = self.members.iter().any(|member| member.name == name);
        if is_repeat && (!field.may_repeat() || self.members.len() >= MAX_KNOWN_MEMBERS) {
            return Err(BadRequest::repeated(name));
        }
        self.tally.counts.field = name;
        let (key_start, start) = (value.key_start(), value.position());
        if value.kind() == Kind::Null {
            value.skip()?;
        } else {
            self.field(name, field, value)?;
        }
        if field.is_beside_the_input() || name == "cache_control" {
            self.tally.ignore_member(value.since(key_start));
        }
        self.members.push(KnownMember { name, field, key_start, value: value.since(start) });
        Ok(())
    }

    fn field(&mut self, name: &str, field: FieldKind, value: &mut Cursor) -> Result<(), BadRequest> {
        let Self { facts, tally, .. } = self;
        let start = value.position();
        match field {
            FieldKind::Model => facts.model = required_name(name, value)?,
            FieldKind::ServiceTier => facts.service_tier = Some(required_name(name, value)?),
            FieldKind::Stream => facts.stream = boolean(name, value)?,
            FieldKind::StreamOptions => self.asks_for_usage = asks_for_usage(name, value)?,
            FieldKind::Cap => {
                let cap = positive_integer(name, value)?;
                facts.cap = Some(facts.cap.map_or(cap, |other| other.min(cap)));
            }
            FieldKind::Answers => {
                facts.n = facts.n.max(positive_integer(name, value)?);
                if facts.n > MAX_ANSWERS {
                    return Err(BadRequest::in_field(name, format_args!("must be at most {MAX_ANSWERS}")));
                }
            }
            FieldKind::Input => {
                self.dialect.read_input(value, tally)?;
                tally.layout.iter_mut().for_each(|layout| layout.input = value.since(start));
            }
            FieldKind::Instructions => {
                content::read_content(value, tally)?;
                self.ignore_billing_line(start);
            }
            FieldKind::Tools => tools::read_tools(value, tally)?,
            FieldKind::Vendor => {
                tally.may_name_ids = true;
                tools::read_vendor_fields(value, tally)?;
                tally.note(value.since(start), PieceKind::Data);
            }
            FieldKind::Truncation => {
                let mode = Json::take(value)?;
                if mode.is_on() && !mode.is("disabled") {
                    tally.never_known();
                }
            }
            FieldKind::ClientNotes => {
                tally.data(value)?;
                tally.layout.iter_mut().for_each(|layout| layout.billed_bytes += value.since(start).len());
            }
            FieldKind::ToolChoice => {
                let choice = Json::take(value)?;
                facts.forces_tool = !matches!(&*choice.get("type").or(choice).text().bytes(), b"auto" | b"none");
            }
            FieldKind::Effort => facts.effort = options::read_effort(value, tally)?,
            FieldKind::Reasoning => facts.effort = options::read_reasoning(value, tally)?,
            FieldKind::Format => options::read_format(value, tally)?,
            FieldKind::TextOptions => options::read_text_options(value, tally)?,
            FieldKind::CacheOptions => options::read_cache_options(value, tally)?,
            FieldKind::Extras => options::read_extras(value, tally)?,
            FieldKind::Prediction => {
                facts.predicted_tokens = value.raw()?.len() as u64;
                tally.features.insert(Feature::OutputControls);
            }
            FieldKind::PreviousResponse | FieldKind::Stored => {
                let id = value.text()?.and_then(short_name).filter(|_| field == FieldKind::PreviousResponse);
                if id.is_none() {
                    tally.never_known();
                }
                tally.stored(id);
                tally.hide_items();
            }
            FieldKind::User { rank } => self.offer_user(rank, value.text_or_empty()?),
            FieldKind::Metadata => self.offer_user(METADATA_RANK, text_under("user_id", value)?),
            FieldKind::Own => self.dialect.read_own(name, value, facts, tally)?,
            FieldKind::Uses(feature) => {
                if Json::take(value)?.is_on() {
                    tally.features.insert(feature);
                    // With its own tools the provider adds input, or edits what it was sent.
                    if feature == Feature::ServerTools {
                        tally.never_known();
                    }
                    tally.note(value.since(start), PieceKind::Data);
                }
            }
            FieldKind::Refused(reason) => {
                if Json::take(value)?.is_on() {
                    return Err(BadRequest::in_field(name, reason));
                }
            }
        }
        Ok(())
    }

    /// Leaves Claude Code's billing line out of the prompt's hash. `system` is where the system text's value starts.
    fn ignore_billing_line(&mut self, system: usize) {
        let Some(layout) = &mut self.tally.layout else { return };
        let nearby = &self.body[system..self.body.len().min(system + MAX_BILLING_LINE_BYTES)];
        let Some(start) =
            memchr::memmem::find(nearby, BILLING_LINE.as_bytes()).filter(|&at| nearby[..at].ends_with(b"\""))
        else {
            return;
        };
        // The line ends at its string's closing quote, or at the first escape.
        if let Some(length) = memchr::memchr2(b'"', b'\\', &nearby[start..]) {
            layout.billed_bytes += length;
            self.tally.ignore(system + start..system + start + length);
        }
    }

    fn offer_user(&mut self, rank: u8, user: Text) {
        if !user.raw.is_empty() && self.user.as_ref().is_none_or(|(best, _)| rank < *best) {
            self.user = Some((rank, unescape(&user.raw[..user.raw.len().min(MAX_USER_BYTES)]).into()));
        }
    }
}

fn positive_integer(name: &str, value: &mut Cursor) -> Result<u64, BadRequest> {
    let number = value.whole_number()?.filter(|&number| number > 0);
    number.ok_or_else(|| BadRequest::in_field(name, "must be a positive integer"))
}

fn boolean(name: &str, value: &mut Cursor) -> Result<bool, BadRequest> {
    match value.raw()? {
        b"true" => Ok(true),
        b"false" | b"null" => Ok(false),
        _ => Err(BadRequest::in_field(name, "must be true or false")),
    }
}

fn asks_for_usage(name: &str, options: &mut Cursor) -> Result<bool, BadRequest> {
    if options.kind() != Kind::Object {
        return Err(BadRequest::in_field(name, "must be an object"));
    }
    let mut asks = false;
    object_with_unique(options, ["include_usage"], |value, key| {
        match key {
            b"include_usage" => asks = boolean("stream_options.include_usage", value)?,
            _ => value.skip()?,
        }
        Ok(())
    })?;
    Ok(asks)
}
