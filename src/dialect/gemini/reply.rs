//! Reading a `GenerateContentResponse`. A stream is a series of them.

use super::{Gemini, error};
use crate::dialect::json::Json;
use crate::dialect::reply::{ReplyDialect, ReplyProgress};
use crate::dialect::{ErrorBody, Unreadable};

impl ReplyDialect for Gemini {
    fn read_reply(&self, body: &[u8], _: &mut ReplyProgress) -> Result<(), Unreadable> {
        Ok(Json::parse(body).map(drop)?)
    }

    fn error_body(&self, error: &ErrorBody) -> String {
        error::body(error)
    }

    fn error_event(&self, error: &ErrorBody) -> String {
        error::event(error)
    }
}
