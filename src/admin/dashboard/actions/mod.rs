//! The changes that forms make. Each calls the function that the admin API does, which also writes the audit log.

mod account;
mod drafts;
mod fields;
mod grants;
mod keys;
mod operations;
mod overrides;
mod publishing;

use axum::Router;

pub(super) use self::account::{Block, ChangeAccount};
pub(super) use self::drafts::{DiscardDraft, SaveDraft, USUAL_DAYS};
pub(super) use self::grants::{TakeBack, TopUp};
pub(super) use self::keys::{CreateKey, CreateOwnKey, RevokeKey, RevokeOwnKey};
pub(super) use self::operations::{CancelBatch, Release};
pub(super) use self::overrides::{RemoveOverride, SetOverride, describe_override, is_idle};
pub(super) use self::publishing::{DraftReview, Publish, RollBack};
use super::action::route;
use crate::admin::AdminState;

pub(super) fn router() -> Router<AdminState> {
    let routes = [
        route::<TopUp>(),
        route::<TakeBack>(),
        route::<ChangeAccount>(),
        route::<Block>(),
        route::<SetOverride>(),
        route::<RemoveOverride>(),
        route::<CreateKey>(),
        route::<RevokeKey>(),
        route::<CreateOwnKey>(),
        route::<RevokeOwnKey>(),
        route::<CancelBatch>(),
        route::<Release>(),
        route::<SaveDraft>(),
        route::<DiscardDraft>(),
        route::<Publish>(),
        route::<RollBack>(),
    ];
    routes.into_iter().fold(Router::new(), Router::merge)
}
