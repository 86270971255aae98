//! Limits on how many messages, parts and tools one request may have. They are counted as it is read, so reading stops
//! at the first one too many.

use crate::dialect::BadRequest;

/// Something whose number is limited. Each is counted over the whole request, at any depth.
#[derive(Clone, Copy)]
pub enum Bound {
    Fields,
    Messages,
    Parts,
    Documents,
    ToolCalls,
    Tools,
}

impl Bound {
    /// The limit, and what a refusal calls the things counted. The limits are above any provider's: Anthropic allows
    /// the most, 100,000 messages and 10,000 tools. Translation and a task's instructions add messages to the caller's.
    const fn limit(self) -> (u32, &'static str) {
        match self {
            Self::Fields => (1000, "top-level fields"),
            Self::Messages => (200_000, "messages"),
            Self::Parts => (400_000, "content parts"),
            Self::Documents => (100_000, "documents"),
            Self::ToolCalls => (200_000, "tool calls"),
            Self::Tools => (50_000, "tools"),
        }
    }
}

#[derive(Default)]
pub struct BoundCounts {
    /// The top-level field being read, for a refusal to name.
    pub field: &'static str,
    by_bound: [u32; Bound::Tools as usize + 1],
}

impl BoundCounts {
    #[inline]
    pub fn add(&mut self, bound: Bound) -> Result<(), BadRequest> {
        let count = &mut self.by_bound[bound as usize];
        *count += 1;
        if *count > bound.limit().0 { Err(self.refusal(bound)) } else { Ok(()) }
    }

    #[cold]
    fn refusal(&self, bound: Bound) -> BadRequest {
        let (most, things) = bound.limit();
        match bound {
            Bound::Fields => BadRequest::in_body(format_args!("has more than {most} {things}")),
            _ => BadRequest::in_field(self.field, format_args!("takes the request past its limit of {most} {things}")),
        }
    }
}
