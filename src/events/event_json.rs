//! An event as JSON, for the counter store's entries and the `holds` table: its row, and what a row lacks.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::{Event, Hold, Row, RowForm, Settlement, Takes};
use crate::types::{Name, Scope, Subject};

#[derive(Deserialize)]
struct Stored {
    row: Row,
    #[serde(default)]
    is_held: bool,
    #[serde(default)]
    is_released: bool,
    #[serde(default)]
    is_durable: bool,
    #[serde(default)]
    slots: Vec<(Scope, Name)>,
    /// Those of the orgs above the call's own, by org.
    #[serde(default)]
    parent_slots: Vec<(Name, Name)>,
}

impl Event {
    /// What it takes from buckets is left out, since only the process that admitted a call gives any of that back.
    pub fn to_stored(&self) -> String {
        let row = self.to_row().json(RowForm::Brief);
        let (Self::Hold(hold) | Self::Release(hold)) = self else { return [r#"{"row":"#, &row, "}"].concat() };
        let (mut own, mut of_parents) = (Vec::new(), Vec::new());
        for (subject, name) in &hold.takes.slots {
            match self.who().as_parent(subject) {
                Some(org) => of_parents.push((org, name)),
                None => own.push((subject.scope(), name)),
            }
        }
        let (is_durable, own, of_parents) = (hold.call().is_durable, json!(own), json!(of_parents));
        let stage = if let Self::Hold(_) = self { "is_held" } else { "is_released" };
        format!(r#"{{"row":{row},"{stage}":true,"is_durable":{is_durable},"slots":{own},"parent_slots":{of_parents}}}"#)
    }

    pub fn from_stored(json: &str) -> serde_json::Result<Self> {
        let Stored { row, is_held, is_released, is_durable, slots, parent_slots } = serde_json::from_str(json)?;
        if !(is_held || is_released) || row.credit.is_some() {
            return Ok(row.into());
        }
        let mut if_interrupted = Settlement::from(row);
        let call = Arc::make_mut(&mut if_interrupted.call);
        call.is_durable = is_durable;
        let own = slots.into_iter().filter_map(|(scope, name)| Some((call.who.subject(scope)?, name)));
        let slots = own.chain(parent_slots.into_iter().map(|(org, name)| (Subject::Org(org), name))).collect();
        let hold = Arc::new(Hold { if_interrupted, takes: Takes { buckets: Vec::new(), slots } });
        Ok(if is_held { Self::Hold(hold) } else { Self::Release(hold) })
    }
}
