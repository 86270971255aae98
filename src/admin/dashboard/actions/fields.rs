//! Fields that several forms have.

use serde::Deserialize;

use crate::accounts::{AccountError, Customer, CustomerKind};
use crate::admin::ApiError;
use crate::admin::dashboard::frame::Frame;
use crate::insight::read_window;
use crate::types::Time;

/// The user or org that a form is about.
#[derive(Deserialize)]
pub(super) struct Whose {
    kind: CustomerKind,
    id: String,
}

impl Whose {
    pub fn customer(&self) -> Result<Customer, AccountError> {
        Customer::new(self.kind, &self.id)
    }

    /// As in "user ada".
    pub fn name(&self) -> String {
        format!("{} {}", self.kind.as_str(), self.id)
    }
}

/// The start of a day, or an instant, that has yet to come.
pub(super) fn expiry(frame: &Frame, typed: Option<&String>) -> Result<Option<Time>, ApiError> {
    let lasts =
        read_window(None, typed.map(String::as_str), &frame.range.zone).ok().filter(|lasts| lasts.end > frame.now);
    Ok(lasts.ok_or_else(|| ApiError::invalid("the expiry must be a date in the future"))?.resets_at())
}

pub(super) fn describe_expiry(frame: &Frame, expiry: Option<Time>) -> String {
    expiry.map_or_else(|| "Never".to_owned(), |time| frame.time(&time))
}
