//! The size of a request's text.

use std::ops::{AddAssign, Sub};

use crate::dialect::json::unescape;
use crate::dialect::request::{Found, PieceKind};
use crate::dialect::{Request, tokens};
use crate::pricing::Tokenizer;

/// Around each message, beside its role.
const FRAMING_TOKENS: u64 = 4;
/// To open the reply.
const PRIMING_TOKENS: u64 = 3;
/// Our count may be this much under the provider's, whose rendering of tools and messages is unpublished.
const MARGIN_PERCENT: u64 = 10;
/// Four bytes to a token, and four of base64 to three of those, rounded to the safe side.
const SEALED_BYTES_PER_TOKEN: u64 = 5;

#[derive(Clone, Copy, Default)]
pub struct Size {
    /// Our best count.
    pub tokens: u64,
    /// The count if every decoded byte were a token.
    most_tokens: u64,
}

impl Size {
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

    /// Without a tokenizer `tokens` is only an estimate, and bounds nothing.
    pub fn bound(self, tokenizer: Option<Tokenizer>) -> u64 {
        let with_margin = self.tokens + (self.tokens * MARGIN_PERCENT).div_ceil(100);
        if tokenizer.is_some() { with_margin.min(self.most_tokens) } else { self.most_tokens }
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.most_tokens += other.most_tokens;
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { tokens: self.tokens - other.tokens, most_tokens: self.most_tokens - other.most_tokens }
    }
}

/// The size of the items, and of tools, instructions and all else beside them.
/// `visit` is shown all that the walk finds, with the size of what came before it.
pub fn measure(request: &Request, tokenizer: Option<Tokenizer>, mut visit: impl FnMut(&Found, Size)) -> Size {
    let (mut total, mut has_items) = (Size::default(), false);
    let known_tokens = request.walk(|found| {
        visit(&found, total);
        match found {
            Found::Piece(span, kind) => total += Size::of(&request.body()[span], kind, tokenizer),
            Found::ItemStart(_) => {
                total += Size::exactly(FRAMING_TOKENS);
                has_items = true;
            }
            _ => {}
        }
    });
    total += Size::exactly(known_tokens + if has_items { PRIMING_TOKENS } else { 0 });
    total
}
