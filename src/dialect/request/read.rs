//! Reading a body in its route's format, for the first time or again.
//!
//! A walk keeps nothing, since a list of all that it finds could be many times the size of the body.

use bytes::Bytes;

use super::walk::WalkEvent;
use super::{Editor, InputTally, Request, scan};
use crate::dialect::BadRequest;
use crate::dialect::registry::dialect_of;
use crate::facts::Route;

impl Request {
    pub fn read(route: Route, body: Bytes) -> Result<Self, BadRequest> {
        let mut tally = InputTally::for_body(route, body.len());
        let mut request = scan::read(route, dialect_of(route), body, &mut tally)?;
        dialect_of(route).refine(&mut request)?;
        Ok(request)
    }

    /// Reads a body that has a call's options, but not yet its input.
    pub(in crate::dialect) fn read_options(route: Route, body: Bytes) -> Result<Self, BadRequest> {
        scan::read(route, dialect_of(route), body, &mut InputTally::default())
    }

    /// The same call with a task's instructions first.
    pub fn with_instructions(&self, instructions: &str) -> Result<Self, BadRequest> {
        let mut editor = Editor::new(self);
        dialect_of(self.facts.route).add_instructions(&mut editor, instructions)?;
        Self::read(self.facts.route, editor.finish())
    }

    /// Reads the body again, and calls `visit` with all that it finds. Returns the tokens that don't appear as text.
    pub(in crate::dialect) fn walk(&self, mut visit: impl FnMut(WalkEvent)) -> u64 {
        let mut tally = InputTally::visiting(&mut visit);
        scan::read(self.facts.route, dialect_of(self.facts.route), self.body.clone(), &mut tally)
            .expect("this body has been read before");
        tally.known_tokens + self.unseen_tokens
    }
}
