//! Images, audio and files in a conversation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT as BASE64;
use memchr::memmem;

use crate::dialect::json::{Escaped, Json, JsonWriter, unescape};
use crate::types::Name;

const PDF: &str = "application/pdf";
/// How the base64 of each type of image starts.
const IMAGE_STARTS: [(&str, &str); 4] =
    [("/9j/", "image/jpeg"), ("iVBORw", "image/png"), ("R0lGOD", "image/gif"), ("UklGR", "image/webp")];
/// The most bytes of a data URL that are searched for the end of its media type.
const MAX_TYPE_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MediaKind {
    Image,
    Audio,
    Pdf,
    Other,
}

pub enum Source<'a> {
    /// Standard base64.
    Inline(Escaped<'a>),
    /// A public URL.
    Url(Json<'a>),
}

pub struct Media<'a> {
    /// Such as `image/png`. For a URL it may be a guess.
    pub media_type: Name,
    pub source: Source<'a>,
    pub filename: Json<'a>,
    /// The `detail` of an image.
    pub detail: Json<'a>,
    /// The caller's name for this type of part, for a refusal.
    pub part_type: &'static str,
}

impl<'a> Media<'a> {
    pub fn inline(part_type: &'static str, media_type: &str, base64: Escaped<'a>) -> Self {
        let media_type = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let base64 = standard(base64);
        // Anthropic refuses an image that isn't of its stated type, and apps often label every image alike.
        let start = unescape(&base64.raw()[..base64.raw().len().min(16)]);
        let media_type = match IMAGE_STARTS.iter().find(|(its, _)| start.starts_with(its)) {
            Some((_, found)) if media_type.starts_with("image/") => (*found).into(),
            _ if media_type == "image/jpg" => "image/jpeg".into(),
            _ => media_type.into(),
        };
        Self { media_type, source: Source::Inline(base64), filename: Json::NULL, detail: Json::NULL, part_type }
    }

    /// Reads a data URL or a web address. Returns `None` for any other, which the provider might fetch with our rights.
    pub fn at_url(part_type: &'static str, url: Json<'a>, usual_type: &str) -> Option<Self> {
        let raw = url.text().raw;
        if let Some(rest) = raw.strip_prefix(b"data:") {
            let end = memmem::find(&rest[..rest.len().min(MAX_TYPE_BYTES)], b";base64,")?;
            let (media_type, data) = (Escaped::borrowed(&rest[..end]), &rest[end + ";base64,".len()..]);
            return Some(Self::inline(part_type, &media_type.text().decode(), Escaped::borrowed(data)));
        }
        let text = url.text().decode();
        let extension = text.split(['?', '#']).next()?.rsplit('.').next()?.to_ascii_lowercase();
        let media_type = match &*extension {
            "png" | "gif" | "webp" if usual_type.starts_with("image/") => format!("image/{extension}").into(),
            _ => usual_type.into(),
        };
        let is_public = text.starts_with("https://") || text.starts_with("http://");
        let (filename, detail) = (Json::NULL, Json::NULL);
        is_public.then_some(Self { media_type, source: Source::Url(url), filename, detail, part_type })
    }

    pub fn image_at(part_type: &'static str, url: Json<'a>) -> Option<Self> {
        Self::at_url(part_type, url, "image/jpeg")?.if_image()
    }

    /// For a part that says it is an image. It was held as one, so it must not turn into a file or a text.
    pub fn if_image(self) -> Option<Self> {
        self.media_type.starts_with("image/").then_some(self)
    }

    pub fn file_at(part_type: &'static str, url: Json<'a>) -> Option<Self> {
        Self::at_url(part_type, url, PDF)
    }

    /// Reads OpenAI's `file_data`, which is a data URL or the bare base64 of a PDF.
    pub fn of_file_data(part_type: &'static str, data: Json<'a>) -> Option<Self> {
        let is_bare = data.has_text() && !data.text().raw.starts_with(b"data:");
        if is_bare { Some(Self::inline(part_type, PDF, data.escaped())) } else { Self::file_at(part_type, data) }
    }

    pub fn kind(&self) -> MediaKind {
        match self.media_type.as_str() {
            "image/jpeg" | "image/png" | "image/gif" | "image/webp" => MediaKind::Image,
            "audio/wav" | "audio/x-wav" | "audio/mp3" | "audio/mpeg" => MediaKind::Audio,
            PDF => MediaKind::Pdf,
            _ => MediaKind::Other,
        }
    }

    pub fn is_inline(&self) -> bool {
        matches!(self.source, Source::Inline(_))
    }

    /// Its base64, or its URL.
    pub fn bytes(&self) -> &[u8] {
        match &self.source {
            Source::Inline(data) => data.raw(),
            Source::Url(url) => url.raw(),
        }
    }

    /// Its text, if it is a text file.
    pub fn as_text(&self) -> Option<String> {
        let is_text = self.media_type.starts_with("text/") || self.media_type == "application/json";
        match &self.source {
            Source::Inline(base64) if is_text => String::from_utf8(BASE64.decode(base64.text().bytes()).ok()?).ok(),
            _ => None,
        }
    }

    /// Writes its address, or a data URL.
    pub fn write_url<'w>(&self, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        match &self.source {
            Source::Url(url) => out.raw(url.raw()),
            Source::Inline(data) => {
                out.string([b"data:", Escaped::encode(&self.media_type).raw(), b";base64,", data.raw()])
            }
        }
    }

    /// OpenAI needs a name with every inline file.
    pub fn filename(&self) -> Json<'a> {
        self.filename.or(Json::valid(br#""document.pdf""#))
    }
}

/// Google's SDKs write base64 in the alphabet for URLs, which only Google reads.
fn standard(base64: Escaped) -> Escaped {
    if memchr::memchr2(b'-', b'_', base64.raw()).is_none() {
        return base64;
    }
    let letter = |&byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        _ => byte,
    };
    Escaped::concat(&[&base64.raw().iter().map(letter).collect::<Vec<_>>()])
}
