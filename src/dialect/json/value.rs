//! Looking into valid JSON without copying or converting its values.

use std::borrow::Cow;
use std::fmt::{self, Display};

use super::{ByteRange, Cursor, Escaped, Malformed, Text};

/// The bytes of one valid JSON value. Looking up an absent member, or a member of a non-object, gives null.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    pub const NULL: Self = Self(b"null");

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Cursor::whole(bytes, Self::take)
    }

    /// Wraps bytes that are known to be one valid value: a constant, or a part of a body that has been read.
    pub const fn valid(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn take(value: &mut Cursor<'a>) -> Result<Self, Malformed> {
        value.raw().map(Self)
    }

    /// The members of these names, found in one pass.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        self.pick_spelled(names, exactly)
    }

    pub fn pick_spelled<const N: usize>(self, names: [&str; N], spelling: impl Spelling) -> [Self; N] {
        self.walk(|object| take_members(object, names, spelling, Self::take))
    }

    /// Like `pick_spelled`, but steps over the members whose values are in `known` without reading them again.
    pub fn pick_around<const N: usize>(self, known: &[Self], names: [&str; N], spelling: impl Spelling) -> [Self; N] {
        let take = |value: &mut Cursor<'a>| match known.iter().find(|it| it.0.as_ptr() == value.rest().as_ptr()) {
            Some(&known) => {
                value.step_over(known.0.len());
                Ok(known)
            }
            None => Self::take(value),
        };
        self.walk(|object| take_members(object, names, spelling, take))
    }

    /// `parse` and `pick` in one pass.
    pub fn parse_members<const N: usize>(bytes: &'a [u8], names: [&str; N]) -> Result<[Self; N], Malformed> {
        Cursor::whole(bytes, |object| take_members(object, names, exactly, Self::take))
    }

    /// For each element of an array, its members of these names. It takes one pass, where `items` and `pick` take two.
    pub fn each<const N: usize>(self, names: [&'static str; N]) -> impl Iterator<Item = [Self; N]> + Clone {
        self.each_spelled(names, exactly)
    }

    pub fn each_spelled<const N: usize>(
        self,
        names: [&'static str; N],
        spelling: impl Spelling,
    ) -> impl Iterator<Item = [Self; N]> + Clone {
        self.elements(move |object| take_members(object, names, spelling, Self::take))
    }

    pub fn get(self, name: &str) -> Self {
        self.pick([name])[0]
    }

    /// The elements of an array. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        self.elements(Self::take)
    }

    fn elements<T>(
        self,
        read: impl Fn(&mut Cursor<'a>) -> Result<T, Malformed> + Clone,
    ) -> impl Iterator<Item = T> + Clone {
        let mut rest = self.0.strip_prefix(b"[").unwrap_or_default();
        std::iter::from_fn(move || {
            let mut cursor = Cursor::new(rest);
            let item = read(&mut cursor).ok()?;
            // Step past the comma or the closing bracket.
            rest = &rest[cursor.position()..].trim_ascii_start()[1..];
            Some(item)
        })
    }

    /// The value if it is a string, or else the empty string.
    pub fn text(self) -> Text<'a> {
        match self.0 {
            [b'"', raw @ .., b'"'] => Text::of_escaped(raw),
            _ => Text::EMPTY,
        }
    }

    /// The value if it is a string, or else its JSON as a string. Null gives the empty string.
    pub fn escaped(self) -> Escaped<'a> {
        match self.0 {
            [b'"', raw @ .., b'"'] => Escaped::borrowed(raw),
            b"null" => Escaped::default(),
            _ => Escaped::encode(&self.as_str()),
        }
    }

    pub fn whole_number(self) -> Option<u64> {
        self.walk(Cursor::whole_number)
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// The value's JSON text. A string keeps its quotes and escapes.
    pub fn as_str(self) -> Cow<'a, str> {
        super::string::to_text(self.0)
    }

    /// The value's position in `whole`. `None` if it is not a slice of `whole`, as for the null of an absent member.
    pub fn span_in(self, whole: &[u8]) -> Option<ByteRange> {
        whole.element_offset(self.0.first()?).map(|start| start..start + self.0.len())
    }

    pub fn is(self, text: &str) -> bool {
        *self.text().bytes() == *text.as_bytes()
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn has_text(self) -> bool {
        self.is_string() && self.0.len() > 2
    }

    /// Whether the value switches an option on: anything but `false`, `null` and `[]`. An empty object does, since
    /// `web_search_options: {}` searches with the defaults.
    pub fn is_on(self) -> bool {
        match self.0 {
            [b'[', inside @ .., b']'] => !inside.trim_ascii().is_empty(),
            json => !matches!(json, b"false" | b"null"),
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    fn walk<T>(self, read: impl FnOnce(&mut Cursor<'a>) -> Result<T, Malformed>) -> T {
        read(&mut Cursor::new(self.0)).expect("this value has been read before")
    }
}

impl Default for Json<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

/// Says whether a key is a way to write a member's name.
pub trait Spelling: Fn(&str, &[u8]) -> bool + Copy {}

impl<T: Fn(&str, &[u8]) -> bool + Copy> Spelling for T {}

pub fn exactly(name: &str, key: &[u8]) -> bool {
    name.as_bytes() == key
}

/// Matches a name in camelCase, and the same name in snake_case.
pub fn in_either_case(name: &str, key: &[u8]) -> bool {
    let mut key = key.iter().copied();
    let has_letter = |letter: u8| match key.next() {
        Some(b'_') if letter.is_ascii_uppercase() => key.next() == Some(letter.to_ascii_lowercase()),
        next => next == Some(letter),
    };
    name.bytes().all(has_letter) && key.next().is_none()
}

#[inline]
fn take_members<'a, const N: usize>(
    object: &mut Cursor<'a>,
    names: [&str; N],
    spelling: impl Spelling,
    take: impl Fn(&mut Cursor<'a>) -> Result<Json<'a>, Malformed>,
) -> Result<[Json<'a>; N], Malformed> {
    let mut found = [Json::NULL; N];
    object.object(|value, key| {
        let json = take(value)?;
        if let Some(index) = names.iter().position(|name| spelling(name, key)) {
            found[index] = json;
        }
        Ok::<_, Malformed>(())
    })?;
    Ok(found)
}

impl Display for Json<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.as_str())
    }
}
