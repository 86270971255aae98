//! Reading a `Content`: one turn of the conversation, the system instruction, or a text to embed.

use super::spelling::{each, members};
use crate::dialect::BadRequest;
use crate::dialect::json::{ByteRange, Cursor, Kind, Text};
use crate::dialect::media::longest_inline_audio_ms;
use crate::dialect::request::{Bound, InputTally, ItemRole, PieceKind};
use crate::facts::Feature;

pub(super) fn read_content(content: &mut Cursor, tally: &mut InputTally) -> Result<ItemRole, BadRequest> {
    if content.kind() != Kind::Object {
        tally.prose(content)?;
        return Ok(ItemRole::Unknown);
    }
    let (mut role, mut has_result) = (Text::EMPTY, false);
    members(content, ["role", "parts"], |value, key| match key {
        b"role" => Ok(tally.string(value, PieceKind::Data).map(|text| role = text)?),
        b"parts" => each(value, |part| read_part(part, tally).map(|is_result| has_result |= is_result)),
        _ => Ok(tally.data(value)?),
    })?;
    Ok(match &*role.bytes() {
        _ if has_result => ItemRole::ToolResult,
        b"" | b"user" => ItemRole::User,
        b"model" => ItemRole::Assistant,
        _ => ItemRole::Unknown,
    })
}

/// Reads one part, and returns whether it is a function's result.
fn read_part(part: &mut Cursor, tally: &mut InputTally) -> Result<bool, BadRequest> {
    tally.count(Bound::Parts)?;
    if part.kind() != Kind::Object {
        tally.prose(part)?;
        return Ok(false);
    }
    let (start, mut blob) = (part.position(), None);
    let [mut is_known, mut is_result, mut has_uri, mut has_other] = [false; 4];
    members(part, ["text", "inlineData", "fileData"], |value, key| {
        match key {
            b"text" => tally.prose(value)?,
            b"thoughtsignature" => tally.string(value, PieceKind::Sealed).map(drop)?,
            b"inlinedata" => blob = Some(Blob::read(value)?),
            b"functioncall" => read_function(value, tally).and_then(|name| tally.call(name))?,
            b"functionresponse" => read_function(value, tally).map(|name| tally.result(name))?,
            b"filedata" | b"executablecode" | b"codeexecutionresult" | b"toolcall" | b"toolresponse" => {
                tally.data(value)?;
            }
            _ => {
                has_other |= value.kind() != Kind::Other;
                return Ok(tally.data(value)?);
            }
        }
        is_known = true;
        is_result |= key == b"functionresponse";
        has_uri |= key == b"filedata";
        Ok(())
    })?;
    // Nothing holds a URI to its stated type or to its content, and a part of an unknown kind may point at anything.
    if has_uri || has_other && !is_known {
        tally.file(part.since(start));
        tally.never_known();
    }
    if let Some(blob) = blob {
        blob.add_to(tally, part.since(start));
    }
    Ok(is_result)
}

/// Reads a function's call or result, and returns its name. That is what pairs them, since their ids are optional.
fn read_function<'a>(function: &mut Cursor<'a>, tally: &mut InputTally) -> Result<Text<'a>, BadRequest> {
    let mut name = Text::EMPTY;
    members(function, ["name"], |value, key| {
        let start = value.position();
        match key {
            b"name" => name = tally.string(value, PieceKind::Data)?,
            b"parts" => each(value, |part| read_part(part, tally).map(drop))?,
            // The caller's own JSON, which is not searched for stored ids.
            b"args" | b"response" => value.skip().map(|()| tally.note(value.since(start), PieceKind::Data))?,
            _ => tally.data(value)?,
        }
        Ok(())
    })?;
    Ok(name)
}

/// Media that is in the request itself.
#[derive(Default)]
struct Blob<'a> {
    mime_type: Text<'a>,
    base64: Text<'a>,
}

impl<'a> Blob<'a> {
    fn read(object: &mut Cursor<'a>) -> Result<Self, BadRequest> {
        let mut blob = Self::default();
        members(object, ["mimeType", "data"], |value, key| {
            match key {
                b"mimetype" => blob.mime_type = value.text_or_empty()?,
                b"data" => blob.base64 = value.text_or_empty()?,
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(blob)
    }

    fn add_to(self, tally: &mut InputTally, part: ByteRange) {
        tally.other_bytes += self.base64.raw.len();
        let mime_type = self.mime_type.bytes();
        if mime_type.starts_with(b"image/") {
            tally.image(part);
            tally.images.auto += 1;
        } else if mime_type.starts_with(b"audio/") {
            tally.features.insert(Feature::Audio);
            tally.audio_ms += longest_inline_audio_ms(&self.base64.bytes());
        } else {
            tally.file(part);
        }
    }
}
