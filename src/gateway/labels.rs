//! What a request's headers say: its key, who is behind it, and how it wants to be treated.

use std::collections::BTreeMap;
use std::net::IpAddr;

use compact_str::ToCompactString;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::failure::Failure;
use crate::meter::CallerLabels;
use crate::tokens::MintedToken;
use crate::types::Name;

const MAX_LABEL_BYTES: usize = 256;
const MAX_TAGS: usize = 16;

const USER: &str = "x-spendgate-user";
const ORG: &str = "x-spendgate-org";
const PLAN: &str = "x-spendgate-plan";
const IP: &str = "x-spendgate-ip";
const TASK: &str = "x-spendgate-task";

/// Where Gemini's clients send their key.
pub(super) const GOOGLE_KEY: HeaderName = HeaderName::from_static("x-goog-api-key");
static OTHER_KEY_HEADERS: [HeaderName; 3] =
    [HeaderName::from_static("x-api-key"), HeaderName::from_static("api-key"), GOOGLE_KEY];

#[derive(Debug, Default)]
pub(super) struct Labels {
    pub named: CallerLabels,
    pub task: Option<Name>,
    pub tags: BTreeMap<Name, Name>,
    pub degrade_off: bool,
}

/// Each secret that the request offers. Some clients fill two headers, one of them with a placeholder.
pub(super) fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, secret) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(secret.trim_ascii())
    });
    bearer.into_iter().chain(OTHER_KEY_HEADERS.iter().filter_map(|name| headers.get(name)).map(HeaderValue::as_bytes))
}

impl Labels {
    /// Only an app key is trusted to say who is calling.
    pub fn read(headers: &HeaderMap, is_app_key: bool) -> Result<Self, Failure> {
        let mut labels = Self::default();
        let (mut degrade, mut agent_session, mut session) = (None, None, None);
        for (header, value) in headers {
            let header = header.as_str();
            let slot = match header {
                USER if is_app_key => &mut labels.named.user,
                ORG if is_app_key => &mut labels.named.org,
                PLAN if is_app_key => &mut labels.named.plan,
                TASK => &mut labels.task,
                "x-spendgate-run" => &mut labels.named.run,
                IP if is_app_key => &mut labels.named.ip,
                "x-spendgate-degrade" => &mut degrade,
                "x-claude-code-session-id" => &mut agent_session,
                "session-id" => &mut session,
                "x-spendgate-tags" => {
                    read_tags(text(header, value)?, &mut labels.tags)?;
                    continue;
                }
                _ => continue,
            };
            let label = label(header, text(header, value)?)?;
            if slot.is_some() && *slot != label {
                return Err(Failure::invalid(format!("The header {header} is given twice, with different values.")));
            }
            *slot = label;
        }
        labels.named.run = labels.named.run.or(agent_session).or(session);
        labels.named.ip = labels.named.ip.as_deref().map(address).transpose()?;
        labels.degrade_off = match degrade.map(|word| word.to_ascii_lowercase()).as_deref() {
            None | Some("on") => false,
            Some("off") => true,
            Some(_) => return Err(Failure::invalid("The header x-spendgate-degrade must be `on` or `off`.")),
        };
        Ok(labels)
    }
}

/// Makes the headers say what a minted token does. Its call goes on as one from the app key that minted it, so every
/// header that only an app key is trusted with is replaced or removed.
pub(super) fn impose(headers: &mut HeaderMap, token: &MintedToken) -> Result<(), Failure> {
    let MintedToken { person, task, .. } = token;
    let trusted = [(USER, Some(&person.user)), (ORG, person.org.as_ref()), (PLAN, person.plan.as_ref()), (IP, None)];
    for (header, label) in trusted.into_iter().chain(task.as_ref().map(|task| (TASK, Some(task)))) {
        let unfit = |_| Failure::invalid("A token's user can't have a control character in its id.");
        match label {
            Some(label) => headers.insert(header, HeaderValue::from_bytes(label.as_bytes()).map_err(unfit)?),
            None => headers.remove(header),
        };
    }
    Ok(())
}

/// Whether `Labels::read` may read this header.
pub(super) fn is_label(header: &HeaderName) -> bool {
    header.as_str().starts_with("x-spendgate-") || matches!(header.as_str(), "x-claude-code-session-id" | "session-id")
}

/// For the row of a request whose other headers can't be read.
pub(super) fn user(headers: &HeaderMap) -> Option<Name> {
    label("", text("", headers.get(USER)?).ok()?).ok()?
}

/// `None` for an empty one. `source` names where it came from.
pub(super) fn label(source: &str, text: &str) -> Result<Option<Name>, Failure> {
    // Postgres can't store a NUL in text.
    if text.len() > MAX_LABEL_BYTES || text.contains('\0') {
        return Err(Failure::invalid(format!("`{source}` must be at most {MAX_LABEL_BYTES} bytes, with no NUL.")));
    }
    Ok((!text.is_empty()).then(|| text.into()))
}

fn text<'a>(header: &str, value: &'a HeaderValue) -> Result<&'a str, Failure> {
    str::from_utf8(value.as_bytes()).map_err(|_| Failure::invalid(format!("The header {header} is not UTF-8 text.")))
}

/// In one spelling, so that an address can't pass as two.
fn address(text: &str) -> Result<Name, Failure> {
    let address =
        text.parse::<IpAddr>().map_err(|_| Failure::invalid("The header x-spendgate-ip must be one IP address."))?;
    Ok(address.to_canonical().to_compact_string())
}

fn read_tags(text: &str, tags: &mut BTreeMap<Name, Name>) -> Result<(), Failure> {
    let expected = || {
        Failure::invalid(format!(
            "The header x-spendgate-tags must be at most {MAX_TAGS} pairs such as `feature=search,env=prod`."
        ))
    };
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (name, value) = pair.split_once('=').ok_or_else(expected)?;
        let part = |part: &str| label("x-spendgate-tags", part.trim());
        tags.insert(part(name)?.ok_or_else(expected)?, part(value)?.unwrap_or_default());
        if tags.len() > MAX_TAGS {
            return Err(expected());
        }
    }
    Ok(())
}
