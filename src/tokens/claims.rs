//! Reading a token's claims. No message quotes a claim's value, since a message may be logged.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::{ClaimNames, Person};
use crate::types::{Name, Time};

/// How far an issuer's clock may be from ours.
pub(super) const LEEWAY: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 256;
/// As seconds, such a time would make a token last for ever.
const SURELY_MILLISECONDS: f64 = 1e12;

#[derive(Debug, Default, Deserialize)]
pub(super) struct Claims(pub Map<String, Value>);

impl Claims {
    /// The claim of this name, or else the nested one that its dots lead to. Null counts as absent.
    pub fn get(&self, name: &str) -> Option<&Value> {
        find(&self.0, name).filter(|value| !value.is_null())
    }

    /// These claims, with those that only the userinfo endpoint gave. A word on whether an address is verified counts only
    /// for the address that it came with.
    pub fn with_user_info(mut self, mut info: Self) -> Self {
        match (self.get("email"), info.get("email")) {
            (None, _) => _ = self.0.remove("email_verified"),
            (Some(own), Some(other)) if own != other => _ = info.0.insert("email_verified".into(), false.into()),
            _ => {}
        }
        info.0.extend(self.0);
        info
    }

    /// Its `iss`, with no slash at the end.
    pub fn issuer(&self) -> Option<&str> {
        Some(self.get("iss")?.as_str()?.trim_end_matches('/'))
    }

    pub fn is_for_any(&self, audiences: &[Name]) -> bool {
        self.items("aud").iter().filter_map(Value::as_str).any(|it| audiences.iter().any(|ours| ours == it))
    }

    /// When the token stops working, if it works now.
    pub fn expiry(&self, now: Time) -> Result<Time, String> {
        let expiry = self.time("exp")?.ok_or("it has no `exp`")? + LEEWAY;
        if expiry <= now {
            return Err("it has expired".to_owned());
        }
        match self.time("nbf")? {
            Some(start) if start > now + LEEWAY => Err("it is not valid yet".to_owned()),
            _ => Ok(expiry),
        }
    }

    pub fn person(&self, names: &ClaimNames) -> Result<Person, String> {
        let id = self.name(&names.user)?.ok_or_else(|| format!("it has no `{}`", names.user))?;
        if self.is_unverified_email(&id) {
            return Err("its e-mail address is not verified".to_owned());
        }
        let user = names.user_prefix.clone() + &id;
        if user.len() > MAX_NAME_BYTES {
            return Err(not_a_name(&names.user));
        }
        if let Some(prefix) = names.foreign_prefixes.iter().find(|prefix| user.starts_with(prefix.as_str())) {
            return Err(format!("ids that start with `{prefix}` are not its issuer's to give"));
        }
        let optional = |claim: &Option<Name>| claim.as_ref().map_or(Ok(None), |claim| self.name(claim));
        Ok(Person { user, org: optional(&names.org)?, plan: optional(&names.plan)? })
    }

    /// Those items of a list that are names, and can be believed.
    pub fn groups(&self, claim: &str) -> Vec<Name> {
        self.items(claim).iter().filter_map(as_name).filter(|name| !self.is_unverified_email(name)).collect()
    }

    /// At many providers, anyone may type in another's address.
    fn is_unverified_email(&self, name: &str) -> bool {
        self.get("email_verified").is_some_and(|it| it != true && it != "true")
            && self.items("email").iter().filter_map(Value::as_str).any(|email| email.eq_ignore_ascii_case(name))
    }

    /// `None` if the claim is absent or empty. A list of one counts as its item.
    fn name(&self, claim: &str) -> Result<Option<Name>, String> {
        match self.items(claim) {
            [] => Ok(None),
            [only] if only == "" => Ok(None),
            [only] => as_name(only).map(Some).ok_or_else(|| not_a_name(claim)),
            _ => Err(not_a_name(claim)),
        }
    }

    /// A single value counts as a list of one.
    fn items(&self, claim: &str) -> &[Value] {
        match self.get(claim) {
            Some(Value::Array(items)) => items,
            other => other.map(std::slice::from_ref).unwrap_or_default(),
        }
    }

    fn time(&self, claim: &str) -> Result<Option<Time>, String> {
        let read = |value: &Value| {
            let seconds = value.as_f64().ok_or_else(|| format!("its `{claim}` is not a number"))?;
            if seconds >= SURELY_MILLISECONDS {
                return Err(format!("its `{claim}` is in milliseconds, and must be in seconds"));
            }
            Ok(Time::from_unix_ms(((seconds * 1000.0) as i64).clamp(0, Time::FAR_FUTURE.unix_ms())))
        };
        self.get(claim).map(read).transpose()
    }
}

/// A claim's own name may have dots, as Auth0's `https://example.com/plan` does, so each is tried as the separator.
fn find<'a>(object: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    let nested = |(dot, _): (usize, &str)| find(object.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
    object.get(path).or_else(|| path.match_indices('.').find_map(nested))
}

/// A number that is not whole, or too large to be read exactly, is no name: two ids could round to one.
fn as_name(value: &Value) -> Option<Name> {
    let name = match value {
        Value::String(text) => Name::from(text),
        Value::Number(number) if !number.is_f64() => number.to_string().into(),
        _ => return None,
    };
    (name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)).then_some(name)
}

fn not_a_name(claim: &str) -> String {
    format!("its `{claim}` must be one text or whole number, of at most {MAX_NAME_BYTES} bytes")
}
