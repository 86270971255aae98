//! Gemini's `embedContent` and `batchEmbedContents`.

use crate::dialect::json::Cursor;
use crate::dialect::reply::{ReplyDialect, ReplyProgress};
use crate::dialect::request::{FieldKind, FieldTable, InputTally, RequestDialect};
use crate::dialect::{BadRequest, Unreadable};

pub enum Embedding {
    Single,
    Batch,
}

impl RequestDialect for Embedding {
    fn path(&self) -> &'static str {
        match self {
            Self::Single => "embedContent",
            Self::Batch => "batchEmbedContents",
        }
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[&[("model", FieldKind::Model)]]
    }

    fn read_input(&self, input: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        Ok(tally.data(input)?)
    }
}

impl ReplyDialect for Embedding {
    fn read_reply(&self, body: &[u8], _: &mut ReplyProgress) -> Result<(), Unreadable> {
        Ok(Cursor::whole(body, Cursor::skip)?)
    }
}
