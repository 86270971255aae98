//! Every object that a reader could find in a file, and the allowance for work on them.

use std::cell::Cell;
use std::collections::HashMap;

use memchr::memmem;

use super::syntax::{Lexer, Token, Value, integer, is_space};
use super::{BYTES_A_CHARACTER, TEXT_KEYS, filters, index};

/// A value takes up to 100 bytes of memory, and a packed file can have hundreds to the byte.
const FREE_VALUES: usize = 20_000;
const BYTES_A_VALUE: usize = 2;
const MAX_VALUES: usize = 500_000;
const MAX_UNPACKED_BYTES: usize = 8 << 20;
/// In bytes read.
const WORK_A_LOOKUP: usize = 32;
/// The number under which trailers are kept.
const TRAILER: usize = usize::MAX;

pub struct Document<'a> {
    pub file: &'a [u8],
    /// A file that was edited has several definitions of one number.
    objects: HashMap<usize, Vec<Value>>,
    work_left: &'a Cell<usize>,
}

impl<'a> Document<'a> {
    pub fn read(file: &'a [u8], work_left: &'a Cell<usize>) -> Option<Self> {
        let start = memmem::find(&file[..file.len().min(1024)], b"%PDF-")?;
        let mut document = Self { file, objects: HashMap::new(), work_left };
        let mut room = MAX_VALUES.min(FREE_VALUES + file.len() / BYTES_A_VALUE);
        // Also inside streams and strings, since the index can point anywhere.
        let mut places = index::Places { start, ..index::Places::default() };
        for at in memmem::find_iter(file, b"obj") {
            let (before, after) = (&file[..at], &file[at + 3..]);
            let is_keyword = before.last().is_some_and(|&byte| is_space(byte) || byte.is_ascii_digit());
            if is_keyword && !after.first().is_some_and(u8::is_ascii_alphabetic) {
                let (number, digits) = object_number(before)?;
                places.inside_numbers.extend(digits.skip(1));
                let value = document.parse(file, at + 3, &mut room)?;
                document.define(number, value);
            }
        }
        for at in memmem::find_iter(file, b"trailer") {
            let value = document.parse(file, at + 7, &mut room);
            value.into_iter().for_each(|value| document.define(TRAILER, value));
        }
        let mut unpacked = Vec::new();
        for (&number, object) in document.objects.iter().flat_map(|(n, all)| all.iter().map(move |it| (n, it))) {
            if object.stream_start().is_some() && object.values_of("First").next().is_some() {
                let members = document.unpack_objects(object, &mut room)?;
                places.packed.extend(members.iter().enumerate().map(|(place, member)| (number, place, member.0)));
                unpacked.extend(members);
            }
        }
        // What says how objects are packed can't itself be packed.
        let recipes = |document: &Self| {
            let packs = document.objects.values().flatten().filter(|object| object.values_of("First").next().is_some());
            let fields = packs.flat_map(|pack| ["First", "N", "Filter", "DecodeParms"].map(|key| (pack, key)));
            fields.map(|(pack, key)| Some(pack.stream_start().map_or(0, |_| 1) * document.get(pack, key)?.len())).sum()
        };
        let before: Option<usize> = recipes(&document);
        unpacked.into_iter().for_each(|(number, value)| document.define(number, value));
        (before? == recipes(&document)?).then_some(())?;
        document.check_is_ordinary()?;
        places.check(&document)?;
        Some(document)
    }

    fn define(&mut self, number: usize, value: Value) {
        self.objects.entry(number).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    fn parse(&self, bytes: &[u8], start: usize, room: &mut usize) -> Option<Value> {
        self.spend(WORK_A_LOOKUP)?;
        let mut lexer = Lexer::new(bytes, start);
        let value = lexer.value(room);
        self.spend(lexer.bytes_read_since(start)).and(value)
    }

    fn unpack_objects(&self, pack: &Value, room: &mut usize) -> Option<Vec<(usize, Value)>> {
        let (count, first) = (self.integer(pack, "N")?, self.integer(pack, "First")?);
        let data = self.data(pack)?;
        let mut header = Lexer::new(&data, 0);
        let mut next = || if let Token::Word(word) = header.token()? { integer(word) } else { None };
        let member = |_| {
            let (number, offset) = (next()?, next()?);
            let value = self.parse(&data, first.checked_add(offset)?, room)?;
            value.stream_start().is_none().then_some((number, value))
        };
        (0..count).map(member).collect()
    }

    fn check_is_ordinary(&self) -> Option<()> {
        for dictionary in self.dictionaries() {
            let has = |key| dictionary.values_of(key).next().is_some();
            // An XFA form makes its own pages, and a font set by a graphics state isn't followed.
            if has("Encrypt") || has("XFA") || self.get(dictionary, "Font")?.iter().any(|it| it.items().len() > 1) {
                return None;
            }
            if dictionary.stream_start().is_some() && !self.is_image(dictionary)? {
                filters::of(self, dictionary)?;
            }
        }
        Some(())
    }

    /// `None` once the allowance is used up, and from then on.
    pub fn spend(&self, work: usize) -> Option<()> {
        self.work_left.set(self.work_left.get().saturating_sub(work));
        (self.work_left.get() > 0).then_some(())
    }

    /// Also those inside other values.
    pub fn dictionaries(&self) -> Vec<&Value> {
        let (mut found, mut unseen) = (Vec::new(), Vec::from_iter(self.objects.values().flatten()));
        while let Some(value) = unseen.pop() {
            match value {
                Value::Array(items) => unseen.extend(items),
                Value::Dictionary { entries, .. } => {
                    found.push(value);
                    unseen.extend(entries.iter().map(|(_, value)| value));
                }
                _ => {}
            }
        }
        found
    }

    /// All that `value` may stand for.
    pub fn resolve<'b>(&'b self, value: &'b Value) -> Option<&'b [Value]> {
        let found = match value {
            Value::Reference(number) => self.objects.get(number).map_or(&[][..], Vec::as_slice),
            _ => std::slice::from_ref(value),
        };
        self.spend(WORK_A_LOOKUP * (1 + found.len()))?;
        (!found.iter().any(|it| matches!(it, Value::Reference(_)))).then_some(found)
    }

    /// All that a reader may take to be under `key`.
    pub fn get<'b>(&'b self, dictionary: &'b Value, key: impl AsRef<[u8]>) -> Option<Vec<&'b Value>> {
        self.spend(1 + dictionary.entries().len())?;
        let mut found = Vec::new();
        for value in dictionary.values_of(key) {
            found.extend(self.resolve(value)?.iter().filter(|value| !matches!(value, Value::Other)));
        }
        Some(found)
    }

    /// `None` unless there is exactly one.
    pub fn integer(&self, dictionary: &Value, key: &str) -> Option<usize> {
        if let [value] = self.get(dictionary, key)?[..] { value.integer() } else { None }
    }

    pub fn has_name(&self, dictionary: &Value, key: &str, name: &str) -> Option<bool> {
        Some(self.get(dictionary, key)?.iter().any(|value| value.is_name(name)))
    }

    /// Whether every reader finds one of these names under `key`.
    pub fn is_surely(&self, dictionary: &Value, key: &str, names: &[&str]) -> Option<bool> {
        let found = self.get(dictionary, key)?;
        Some(!found.is_empty() && found.iter().all(|value| names.iter().any(|name| value.is_name(name))))
    }

    /// A page's thumbnail has no `Subtype`.
    pub fn is_image(&self, stream: &Value) -> Option<bool> {
        let has = |key| stream.values_of(key).next().is_some();
        Some(self.is_surely(stream, "Subtype", &["Image"])? || !has("Subtype") && has("Width") && has("Height"))
    }

    /// The bytes of text under the dictionary's `TEXT_KEYS`. A signature's `Contents` is no text.
    pub fn undrawn_text(&self, dictionary: &Value) -> Option<u64> {
        let is_signature = dictionary.values_of("ByteRange").chain(dictionary.values_of("Filter")).count() == 2
            && dictionary.values_of("Subtype").next().is_none();
        let mut bytes = 0;
        for key in &TEXT_KEYS[usize::from(is_signature)..] {
            for value in self.get(dictionary, key)? {
                bytes += match value {
                    Value::String(length) => *length,
                    _ if *key != "Contents" && value.stream_start().is_some() => self.data(value)?.len(),
                    _ => 0,
                };
            }
        }
        Some(bytes as u64 * BYTES_A_CHARACTER)
    }

    /// A stream's data, unpacked. One with a predictor is refused.
    pub fn data(&self, stream: &Value) -> Option<Vec<u8>> {
        let has_predictor = self.parameter(stream, "Predictor")?.is_some_and(|predictor| predictor > 1);
        if has_predictor { None } else { self.predicted_data(stream) }
    }

    pub fn predicted_data(&self, stream: &Value) -> Option<Vec<u8>> {
        filters::unpack(self, stream, MAX_UNPACKED_BYTES.min(self.work_left.get()))
    }

    /// The largest that any of a stream's filters is given.
    pub fn parameter(&self, stream: &Value, name: &str) -> Option<Option<usize>> {
        let mut largest = None;
        for list in [self.get(stream, "DecodeParms")?, self.get(stream, "DP")?].concat() {
            for item in list.items() {
                for parameters in self.resolve(item)? {
                    largest = self.get(parameters, name)?.iter().map(|value| value.integer()).fold(largest, Ord::max);
                }
            }
        }
        Some(largest)
    }
}

/// The number in the `12 0 ` that ends `before`, and where its digits are. A comment could make it another.
fn object_number(before: &[u8]) -> Option<(usize, std::ops::Range<usize>)> {
    let back =
        |end: usize, is_part: fn(u8) -> bool| end - before[..end].iter().rev().take_while(|&&it| is_part(it)).count();
    let is_digit = |byte: u8| byte.is_ascii_digit();
    let end = back(back(back(before.len(), is_space), is_digit), is_space);
    let start = back(end, is_digit);
    let line = &before[..back(start, |byte| byte == b' ' || byte == b'\t')];
    let is_clear =
        line.ends_with(b"\n") || line.ends_with(b"\r") || !before[start..].iter().any(|it| b"\r\n".contains(it));
    Some((integer(&before[start..end]).filter(|_| is_clear && end - start <= 10)?, start..end))
}
