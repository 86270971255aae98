//! A page of a list, as both vendors ask for it and give it.

use http::Uri;
use serde::Serialize;

use crate::batches::parse_id;
use crate::gateway::failure::Failure;
use crate::gateway::routes::query_value;
use crate::types::Name;

#[derive(Serialize)]
pub(super) struct Page<T> {
    object: &'static str,
    data: Vec<T>,
    first_id: Option<Name>,
    last_id: Option<Name>,
    has_more: bool,
}

impl<T> Page<T> {
    pub fn of<'a, Item>(
        has_more: bool,
        items: &'a [Item],
        id_of: fn(&Item) -> Name,
        show: impl Fn(&'a Item) -> T,
    ) -> Self {
        let (first_id, last_id) = (items.first().map(id_of), items.last().map(id_of));
        Self { object: "list", data: items.iter().map(show).collect(), first_id, last_id, has_more }
    }
}

/// Cuts items that were read with one to spare down to `limit`. Returns whether there were more.
pub(super) fn cut_to<T>(items: &mut Vec<T>, limit: i64) -> bool {
    items.drain(items.len().min(limit as usize)..).count() > 0
}

pub(super) fn read_limit(uri: &Uri, default: i64, most: i64) -> Result<i64, Failure> {
    let limit = query_value(uri, "limit").map_or(Some(default), |limit| limit.parse().ok());
    limit
        .filter(|limit| (1..=most).contains(limit))
        .ok_or_else(|| Failure::invalid(format!("`limit` must be from 1 to {most}.")))
}

/// The id in the query's parameter of this name, without its prefix.
pub(super) fn read_cursor(uri: &Uri, name: &str) -> Result<Option<Name>, Failure> {
    let read = |id: &str| {
        parse_id(id).map(Name::from).ok_or_else(|| Failure::invalid(format!("`{name}` must be an id from the list.")))
    };
    query_value(uri, name).filter(|id| !id.is_empty()).as_deref().map(read).transpose()
}
