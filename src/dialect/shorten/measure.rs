//! The size of a request's text.

use std::ops::{AddAssign, Sub};

use crate::dialect::json::unescape;
use crate::dialect::request::{PieceKind, WalkEvent};
use crate::dialect::{Request, tokens};
use crate::pricing::Tokenizer;

/// The tokens that frame each message, not counting its role.
const FRAMING_TOKENS: u64 = 4;
/// The tokens that the provider adds to start the reply.
const PRIMING_TOKENS: u64 = 3;
/// The margin added to our count. Providers don't publish how they render tools and messages, so we may count fewer.
const MARGIN_PERCENT: u64 = 10;
/// For encrypted text: four bytes a token, and base64 takes four bytes for three. It is rounded to the safe side.
const SEALED_BYTES_PER_TOKEN: u64 = 5;

#[derive(Clone, Copy, Default)]
pub struct TextSize {
    /// Our best count.
    pub tokens: u64,
    /// The count if every decoded byte were a token.
    most_tokens: u64,
}

impl TextSize {
    const fn exactly(tokens: u64) -> Self {
        Self { tokens, most_tokens: tokens }
    }

    fn of(piece: &[u8], kind: PieceKind, tokenizer: Option<Tokenizer>) -> Self {
        let text = unescape(piece);
        let most_tokens = text.len() as u64;
        let tokens = match kind {
            PieceKind::Prose | PieceKind::Data => tokens::count(&text, tokenizer),
            PieceKind::Sealed => most_tokens.div_ceil(SEALED_BYTES_PER_TOKEN),
        };
        Self { tokens, most_tokens }
    }

    /// An upper bound on the tokens. Without a tokenizer, `tokens` is only an estimate, so the bound is the bytes.
    pub fn bound(self, tokenizer: Option<Tokenizer>) -> u64 {
        let with_margin = self.tokens + (self.tokens * MARGIN_PERCENT).div_ceil(100);
        if tokenizer.is_some() { with_margin.min(self.most_tokens) } else { self.most_tokens }
    }
}

impl AddAssign for TextSize {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.most_tokens += other.most_tokens;
    }
}

impl Sub for TextSize {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { tokens: self.tokens - other.tokens, most_tokens: self.most_tokens - other.most_tokens }
    }
}

/// Measures the whole input: items, tools, instructions and all else. `visit` is called with everything that the walk
/// finds, and the size of what came before it.
pub fn measure(
    request: &Request,
    tokenizer: Option<Tokenizer>,
    mut visit: impl FnMut(&WalkEvent, TextSize),
) -> TextSize {
    let (mut total, mut has_items) = (TextSize::default(), false);
    let known_tokens = request.walk(|found| {
        visit(&found, total);
        match found {
            WalkEvent::Piece(span, kind) => total += TextSize::of(&request.body()[span], kind, tokenizer),
            WalkEvent::ItemStart(_) => {
                total += TextSize::exactly(FRAMING_TOKENS);
                has_items = true;
            }
            _ => {}
        }
    });
    if let Some(repeated) = &request.repeated {
        let texts = repeated.fields.iter().map(|name| request.member(name)).filter(|json| *json != b"null");
        let once: u64 = texts.map(|json| TextSize::of(json, PieceKind::Data, tokenizer).tokens).sum();
        total += TextSize { tokens: once * repeated.times, most_tokens: repeated.most_tokens };
    }
    total += TextSize::exactly(known_tokens + if has_items { PRIMING_TOKENS } else { 0 });
    total
}
