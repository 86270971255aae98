//! How many of each thing one request may hold. They are counted as it is read, so a refusal reads no further.

use crate::dialect::BadRequest;

/// Each is counted over the whole request, at any depth.
#[derive(Clone, Copy)]
pub enum Bound {
    Fields,
    Messages,
    Parts,
    ToolCalls,
    Tools,
}

impl Bound {
    /// The most there may be, and what a refusal calls them. Anthropic allows the most of any provider: 100,000
    /// messages and 10,000 tools. Translation and a task's instructions add messages to those that the caller sent.
    const fn limit(self) -> (u32, &'static str) {
        match self {
            Self::Fields => (1000, "top-level fields"),
            Self::Messages => (200_000, "messages"),
            Self::Parts => (400_000, "content parts"),
            Self::ToolCalls => (200_000, "tool calls"),
            Self::Tools => (50_000, "tools"),
        }
    }
}

#[derive(Default)]
pub struct Counts {
    /// The top-level field being read, for a refusal to name.
    pub field: &'static str,
    by_bound: [u32; Bound::Tools as usize + 1],
}

impl Counts {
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
