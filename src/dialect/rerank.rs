//! `rerank`, as Cohere, Jina, vLLM and llama.cpp serve it.

use crate::dialect::json::Cursor;
use crate::dialect::reply::{ReplyDialect, ReplyProgress};
use crate::dialect::request::{FieldKind, FieldTable, InputTally, RequestDialect};
use crate::dialect::{BadRequest, Unreadable};

pub struct Rerank;

impl RequestDialect for Rerank {
    fn path(&self) -> &'static str {
        "rerank"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[&[("model", FieldKind::Model)]]
    }

    fn read_input(&self, input: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        Ok(tally.data(input)?)
    }
}

impl ReplyDialect for Rerank {
    fn read_reply(&self, body: &[u8], _: &mut ReplyProgress) -> Result<(), Unreadable> {
        Ok(Cursor::whole(body, Cursor::skip)?)
    }
}
