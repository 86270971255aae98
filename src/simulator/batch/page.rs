//! One page of a vendor's list of batches, newest first.

use serde_json::{Value, json};

use super::store::{Batch, BatchStore, Vendor};
use crate::simulator::reply::{ErrorReply, require};

const DEFAULT_LIMIT: usize = 20;

pub(super) fn list(
    vendor: Vendor,
    query: &str,
    store: &BatchStore,
    object: impl Fn(&Batch) -> Value,
) -> Result<Value, ErrorReply> {
    let (cursor, max_limit) = if vendor == Vendor::OpenAi { ("after", 100) } else { ("after_id", 1000) };
    let parameter = |name| url::form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1);
    let limit = parameter("limit").map_or(DEFAULT_LIMIT, |limit| limit.parse().unwrap_or(0));
    require((1..=max_limit).contains(&limit), "`limit` is out of range.")?;
    // A deleted batch still marks its place, so that a caller can delete as it pages.
    let place_of = |id: &str| store.all.iter().position(|batch| batch.id == id).ok_or_else(|| vendor.not_found(id));
    let end = parameter(cursor).map_or(Ok(store.all.len()), |id| place_of(&id))?;

    let mut older = store.listed(vendor).filter(|&place| place < end);
    let data: Vec<Value> = older.by_ref().take(limit).map(|place| object(&store.all[place])).collect();
    let [first_id, last_id] = [data.first(), data.last()].map(|batch| batch.map(|batch| &batch["id"]));
    let mut page =
        json!({ "data": data, "first_id": first_id, "last_id": last_id, "has_more": older.next().is_some() });
    if vendor == Vendor::OpenAi {
        page["object"] = "list".into();
    }
    Ok(page)
}
