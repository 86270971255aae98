//! Unpacking a stream.

use std::borrow::Cow;

use memchr::memmem;
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};

use super::document::Document;
use super::syntax::{Value, is_space};

/// Of setting a filter up, in bytes read.
const WORK_A_FILTER: usize = 512;

pub enum Filter {
    Flate,
    Ascii85,
}

/// `None` if one is unknown, or the data is in another file.
pub fn of(document: &Document, stream: &Value) -> Option<Vec<Filter>> {
    let filter = |item| match document.resolve(item)? {
        [name] if name.is_name("FlateDecode") || name.is_name("Fl") => Some(Filter::Flate),
        [name] if name.is_name("ASCII85Decode") || name.is_name("A85") => Some(Filter::Ascii85),
        _ => None,
    };
    match document.get(stream, "Filter")?[..] {
        _ if stream.values_of("F").next().is_some() => None,
        [] => Some(Vec::new()),
        [list] => list.items().iter().map(filter).collect(),
        _ => None,
    }
}

/// A filter finds its own end, so `Length` can only make a stream longer.
pub fn unpack(document: &Document, stream: &Value, limit: usize) -> Option<Vec<u8>> {
    let (rest, filters) = (document.file.get(stream.stream_start()?..)?, of(document, stream)?);
    let stated = document.get(stream, "Length")?.iter().filter_map(|length| length.integer()).max().unwrap_or(0);
    let after = rest.get(stated..).unwrap_or_default();
    let is_empty = stated == 0 && after[..after.len().min(16)].trim_ascii_start().starts_with(b"endstream");
    if filters.is_empty() || is_empty {
        let length = rest.len() - after.len() + memmem::find(after, b"endstream").unwrap_or(after.len());
        document.spend(length)?;
        // Where `Length` is right, a line's end before the keyword is no part of the data.
        let is_right = rest.get(stated..length).is_some_and(|gap| gap.trim_ascii().is_empty());
        return (length <= limit).then(|| rest[..if is_right { stated } else { length }].to_vec());
    }
    let mut data = Cow::Borrowed(rest);
    for filter in filters {
        let (read, unpacked) = match filter {
            Filter::Flate => flate(&data, limit)?,
            Filter::Ascii85 => ascii85(&data, limit)?,
        };
        document.spend(WORK_A_FILTER + read + unpacked.len())?;
        data = unpacked.into();
    }
    Some(data.into_owned())
}

/// Gives the number of bytes read, too. Readers don't mind a wrong checksum.
fn flate(packed: &[u8], limit: usize) -> Option<(usize, Vec<u8>)> {
    let mut state = InflateState::new_boxed(DataFormat::ZLibIgnoreChecksum);
    let (mut read, mut data, mut piece) = (0, Vec::new(), [0; 4096]);
    while data.len() <= limit {
        let step = inflate(&mut state, &packed[read..], &mut piece, MZFlush::None);
        read += step.bytes_consumed;
        data.extend_from_slice(&piece[..step.bytes_written]);
        if step.status.ok()? == MZStatus::StreamEnd {
            return Some((read, data));
        }
    }
    None
}

fn ascii85(packed: &[u8], limit: usize) -> Option<(usize, Vec<u8>)> {
    let read = memchr::memchr(b'~', packed)?;
    let (mut data, mut group, mut digits) = (Vec::new(), 0_u64, 0);
    for &byte in packed[..read].iter().filter(|&&byte| !is_space(byte)) {
        (group, digits) = match byte {
            b'z' if digits == 0 => (0, 5),
            b'!'..=b'u' => (group * 85 + u64::from(byte - b'!'), digits + 1),
            _ => return None,
        };
        if digits == 5 {
            data.extend(u32::try_from(group).ok().filter(|_| data.len() < limit)?.to_be_bytes());
            (group, digits) = (0, 0);
        }
    }
    if digits > 0 {
        let padded = (digits..5).fold(group, |group, _| group * 85 + 84);
        data.extend(&u32::try_from(padded).ok()?.to_be_bytes()[..digits - 1]);
    }
    Some((read, data))
}
