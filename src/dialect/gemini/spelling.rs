//! What protobuf's JSON allows: names in camelCase or snake_case, numbers as strings, and one value for a list of one.

use crate::dialect::BadRequest;
use crate::dialect::ids::plain_key;
use crate::dialect::json::{Cursor, Json, JsonWriter, Kind, Malformed};

/// Walks an object like [`Cursor::object`], with each key in lower case and without underscores. Null members are
/// skipped. A name in `unique` may appear only once, in any spelling.
pub(super) fn members<'a, const N: usize>(
    object: &mut Cursor<'a>,
    unique: [&'static str; N],
    mut visit: impl FnMut(&mut Cursor<'a>, &[u8]) -> Result<(), BadRequest>,
) -> Result<(), BadRequest> {
    let mut seen = [false; N];
    object.object(|value, key| {
        let key = plain_key(key);
        if let Some(index) = unique.iter().position(|name| name.as_bytes().eq_ignore_ascii_case(&key))
            && std::mem::replace(&mut seen[index], true)
        {
            return Err(BadRequest::repeated(unique[index]));
        }
        if value.kind() == Kind::Null { Ok(value.skip()?) } else { visit(value, &key) }
    })
}

/// Calls `visit` with each element of a list, or with a value that stands for a list of one.
pub(super) fn each<'a>(
    list: &mut Cursor<'a>,
    mut visit: impl FnMut(&mut Cursor<'a>) -> Result<(), BadRequest>,
) -> Result<(), BadRequest> {
    if list.kind() == Kind::Array { list.array(visit) } else { visit(list) }
}

/// The value as an integer, which may be in quotes or end in `.0`.
pub(super) fn integer(value: Json) -> Option<i64> {
    let digits = if value.is_string() { value.text().decode() } else { value.as_str() };
    digits.strip_suffix(".0").unwrap_or(&digits).parse().ok()
}

/// The member with this camelCase name, in any spelling.
pub(super) fn member<'a>(object: &'a [u8], name: &str) -> Result<Json<'a>, Malformed> {
    let mut found = Json::NULL;
    Cursor::new(object).object(|value, key| {
        let json = Json::take(value)?;
        if is_named(key, name) {
            found = json;
        }
        Ok::<_, Malformed>(())
    })?;
    Ok(found)
}

/// Returns `object` without the members in `removed`, in any spelling, and with `added` last.
pub(super) fn replace_members(
    object: &[u8],
    removed: &[&str],
    added: Option<(&str, &[u8])>,
) -> Result<Vec<u8>, BadRequest> {
    let mut out = JsonWriter::for_request(object.len());
    out.begin_object();
    Cursor::new(object).object(|value, key| {
        let start = value.key_start();
        value.skip()?;
        if !removed.iter().chain(added.iter().map(|(name, _)| name)).any(|name| is_named(key, name)) {
            out.raw(&object[value.since(start)]);
        }
        Ok::<_, Malformed>(())
    })?;
    if let Some((name, json)) = added {
        out.key(name).raw(json);
    }
    out.end_object();
    Ok(out.finish().into())
}

fn is_named(key: &[u8], name: &str) -> bool {
    name.as_bytes().eq_ignore_ascii_case(&plain_key(key))
}
