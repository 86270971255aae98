//! Edits that leave every other byte of a body as it was.

use bytes::Bytes;

use super::{Cursor, Malformed, Span};

/// A few replacements of spans that don't overlap, given in any order.
#[derive(Default)]
pub struct Splices(Vec<(Span, Vec<u8>)>);

impl Splices {
    pub fn replace(&mut self, span: Span, json: impl Into<Vec<u8>>) {
        self.0.push((span, json.into()));
    }

    pub fn insert(&mut self, at: usize, json: impl Into<Vec<u8>>) {
        self.replace(at..at, json);
    }

    /// Removes a member or element together with one comma: the one on the side of `survivor`,
    /// the position of a sibling that stays. No two removals then claim the same comma.
    pub fn remove_entry(&mut self, body: &[u8], entry: Span, survivor: usize) {
        let span = if entry.start < survivor {
            entry.start..memchr::memchr(b',', &body[entry.end..]).map_or(entry.end, |gap| entry.end + gap + 1)
        } else {
            memchr::memrchr(b',', &body[..entry.start]).unwrap_or(entry.start)..entry.end
        };
        self.replace(span, []);
    }

    /// With nothing to splice, nothing is copied.
    pub fn apply(mut self, body: &Bytes) -> Bytes {
        self.0.sort_by_key(|(span, _)| (span.start, span.end));
        let spliced = rewrite(body, |replace| self.0.iter().for_each(|(span, json)| replace(span.clone(), json)));
        spliced.unwrap_or_else(|| body.clone())
    }
}

/// Puts bytes in the place of a span. Each span must start at or after the end of the last.
pub type Replace<'a> = &'a mut dyn FnMut(Span, &[u8]);

/// `body` with the replacements that `edit` makes, or `None` if it makes none.
///
/// `edit` runs twice, first to find the result's size. So no number of edits takes more memory than the result.
pub fn rewrite(body: &[u8], edit: impl Fn(Replace)) -> Option<Bytes> {
    let mut size = None;
    edit(&mut |span, json| size = Some(size.unwrap_or(body.len()) + json.len() - span.len()));
    let (mut edited, mut copied) = (Vec::with_capacity(size?), 0);
    edit(&mut |span, json| {
        edited.extend_from_slice(&body[copied..span.start]);
        edited.extend_from_slice(json);
        copied = span.end;
    });
    edited.extend_from_slice(&body[copied..]);
    Some(edited.into())
}

/// `object` with only the members whose keys are wanted. At least one must be.
pub fn retain_members(object: &Bytes, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Bytes, Malformed> {
    let (mut unwanted, mut survivor) = (Vec::new(), 0);
    Cursor::new(object).object(|value, key| {
        let start = value.key_start();
        value.skip()?;
        if is_wanted(key) {
            survivor = start;
        } else {
            unwanted.push(value.since(start));
        }
        Ok::<_, Malformed>(())
    })?;
    let mut splices = Splices::default();
    unwanted.into_iter().for_each(|member| splices.remove_entry(object, member, survivor));
    Ok(splices.apply(object))
}
