//! The prompt cache: which prefixes have been written, and what a call reads from it and writes to it.

use std::collections::HashSet;

use super::prompt::Lifetime;
use super::request::{Api, ParsedRequest};

/// The hashes of the cached prefixes. Nothing expires, so that a test's bill doesn't depend on its speed.
#[derive(Debug, Default)]
pub(super) struct PromptCache {
    prefixes: HashSet<u64>,
}

/// The tokens that one call reads from the cache and writes to it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CacheUse {
    pub read: u64,
    /// The tokens written for the short lifetime, and for the long one.
    pub written: [u64; 2],
}

impl PromptCache {
    /// Reads the longest cached prefix of the prompt, unless `misses` is set, and writes the rest.
    ///
    /// OpenAI and Google cache every prompt whole. Anthropic caches one only as far as its last mark.
    pub fn serve(&mut self, request: &ParsedRequest, misses: bool) -> CacheUse {
        let mut prefixes = request.prefixes.iter().enumerate();
        let end = match request.api {
            Api::Embeddings | Api::GeminiEmbeddings | Api::Rerank => None,
            Api::Messages => prefixes.rev().find_map(|(place, prefix)| Some((place, prefix.mark?))),
            Api::Chat | Api::Responses | Api::Gemini => prefixes.next_back().map(|(place, _)| (place, Lifetime::Short)),
        };
        let Some((last, lifetime)) = end else { return CacheUse::default() };
        let cached = &request.prefixes[..=last];
        let hit = cached.iter().rfind(|prefix| !misses && self.prefixes.contains(&prefix.hash));
        let read = hit.map_or(0, |prefix| prefix.tokens);
        self.prefixes.extend(cached.iter().map(|prefix| prefix.hash));

        let rest = cached[last].tokens - read;
        let writes_free = request.api == Api::Gemini
            || request.api != Api::Messages && request.tariff.cache_write == request.tariff.input;
        let written = match lifetime {
            _ if writes_free => [0, 0],
            Lifetime::Short => [rest, 0],
            Lifetime::Long => [0, rest],
        };
        CacheUse { read, written }
    }
}
