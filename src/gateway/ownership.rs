//! Keeping what a provider stores to the user who owns it. Every route that takes a stored id asks here.

use std::sync::Arc;
use std::time::Duration;

use super::context::RequestContext;
use super::failure::Failure;
use super::state::Gateway;
use crate::accounts::{Membership, Owner};
use crate::dialect::{IdUse, ListedIds, Request};
use crate::events::Attribution;
use crate::ledger::{Origin, Ownership};
use crate::limits::Caller;
use crate::meter::MeterError;
use crate::policy::RequestRate;
use crate::provider::{Endpoint, Home};
use crate::shares::Rates;
use crate::types::{Name, Time};

/// A claim counts once toward `claim_rate` for each so many bytes of its id.
const BYTES_PER_CLAIM: usize = 128;
/// A key may claim as fast as so many users.
const CLAIMS_OF_A_KEY: i64 = 10;
/// Looking an id up is about as much work as reading so many bytes.
const BYTES_LIKE_A_LOOKUP: usize = 1024;

/// `Rates::take`, or `Rates::check` to ask only.
type Spend = fn(&Rates, &str, usize, RequestRate, Time) -> Result<(), Duration>;

/// What a call will need in order to claim its ids, and to record those that its reply gives.
#[derive(Default)]
pub(super) struct CheckedIds {
    /// Where the ids are kept, until the call's router takes that over.
    pub home: Option<Box<Home>>,
    /// Sorted. A reply may repeat them, and doesn't thereby make them.
    named: Vec<(Name, IdUse)>,
    unclaimed: Vec<Name>,
    is_stored: bool,
    /// Its items go into a conversation, which outlives the response.
    has_conversation: bool,
}

impl CheckedIds {
    /// For a request that was checked and sent earlier, by any process.
    pub fn of_sent(request: &Request) -> Self {
        let named = if request.needs_id_search() { request.named_ids().unwrap_or_default() } else { Vec::new() };
        Self { named, is_stored: request.is_stored(), has_conversation: request.has_conversation(), ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Granted,
    Refused,
    /// It is the caller's if nobody else claims it first.
    Unclaimed,
}

/// One caller's right to stored ids.
struct AccessCheck<'a> {
    context: &'a RequestContext,
    owner: Owner,
    /// Only what the user made in the key's org is open to it, since another app may call for them under another.
    is_bound_to_org: bool,
}

/// Refuses a request that names what is another's.
pub(super) async fn check_ids(
    context: &RequestContext,
    caller: &Caller,
    request: &Request,
) -> Result<CheckedIds, Failure> {
    let (mut named, mut unclaimed, mut home) = (Vec::new(), Vec::new(), None);
    if request.needs_id_search() {
        named = context.scan_request(request, Request::named_ids).await?;
    }
    if !named.is_empty() {
        context.note_work(named.len() * BYTES_LIKE_A_LOOKUP);
        (unclaimed, home) = Box::pin(AccessCheck::new(context, caller).check(&named)).await?;
    }
    // Asked before admission too, so that going over the rate is a cheap refusal, which is folded and paced.
    if !unclaimed.is_empty() {
        spend_claims(context, claims_for(&unclaimed), Rates::check)?;
    }
    let (is_stored, has_conversation) = (request.is_stored(), request.has_conversation());
    Ok(CheckedIds { home, named, unclaimed, is_stored, has_conversation })
}

/// Makes the caller the owner of the ids that are nobody's. It is for a request that is about to be sent, so that
/// one which is refused takes nothing.
pub(super) async fn claim_ids(
    context: &RequestContext,
    caller: &Caller,
    checked: &mut CheckedIds,
) -> Result<(), Failure> {
    match std::mem::take(&mut checked.unclaimed) {
        ids if ids.is_empty() => Ok(()),
        ids => Box::pin(AccessCheck::new(context, caller).claim(&ids)).await,
    }
}

/// Makes a new user of a tenant's key that tenant's, once something is about to be spent for them.
pub(super) async fn claim_user(context: &RequestContext, caller: &Caller) -> Result<(), Failure> {
    let meter = &context.gateway.meter;
    let is_member = match meter.identifier.membership(caller).await.map_err(Failure::store)? {
        Membership::MayJoin => {
            spend_claims(context, 1, Rates::take)?;
            let owner = Owner::new(context.user(), caller.org.as_deref());
            Box::pin(meter.identifier.owners.join_org(&owner)).await.map_err(Failure::store)?
        }
        membership => membership == Membership::Joined,
    };
    if is_member { Ok(()) } else { Err(MeterError::outsider().into()) }
}

/// Counts claims against `claim_rate`, for the user and for the key.
fn spend_claims(context: &RequestContext, claims: usize, spend: Spend) -> Result<(), Failure> {
    let (rates, rate, now) = (&context.gateway.rates, context.settings.config.claim_rate, context.gateway.clock.now());
    if claims as i64 > rate.burst {
        let message =
            format!("This call names more new stored ids than the {} that `claim_rate` permits at once.", rate.burst);
        return Err(Failure::new(429, "rate_limited", message));
    }
    spend(&rates.claims, context.user(), claims, rate, now)
        .and_then(|()| spend(&rates.claims_by_key, &context.key.name, claims, rate.times(CLAIMS_OF_A_KEY), now))
        .map_err(|wait| Failure::too_fast("Calls that name new stored ids or users", wait))
}

/// Records what the provider shows of a stored response. Its input items get their ids only there, and its
/// output may have come after a crash.
pub(super) async fn record_listed_ids(
    context: &RequestContext,
    endpoint: Endpoint<'_>,
    ListedIds { outputs, inputs, made }: ListedIds,
) {
    let (owner, now) = (Owner::new(context.user(), context.who().org.as_deref()), context.gateway.clock.now());
    let is_shared = |id: &Name| context.settings.config.shared_ids.is_match(id);
    // An input may have kept an id that its client made up, and a container may be one that the call was given.
    let inputs = inputs.into_iter().map(|id| owner.entry(id, Origin::Claim, None, Some(now)));
    let made = made.into_iter().filter(|id| !is_shared(id)).map(|id| owner.entry(id, Origin::Claim, None, None));
    let outputs = outputs.into_iter().map(|id| owner.entry(id, Origin::Reply, Some(home_at(endpoint)), Some(now)));
    let owners = &context.gateway.meter.identifier.owners;
    if owners.record(inputs.chain(made).chain(outputs).collect(), now) {
        owners.share().await;
    }
}

/// The entry of the caller's response of this id, which says where it is.
pub(super) async fn find_response(
    context: &RequestContext,
    caller: &Caller,
    id: &Name,
) -> Result<Arc<Ownership>, Failure> {
    let (guard, owners) = (AccessCheck::new(context, caller), &context.gateway.meter.identifier.owners);
    let is_theirs = |entry: &Arc<Ownership>| guard.access(id, IdUse::Response, Some(entry)) == Access::Granted;
    let entry = match owners.cached(id).flatten().filter(is_theirs) {
        Some(entry) => Some(entry),
        None => guard.find(std::slice::from_ref(id)).await?.pop().flatten().filter(is_theirs),
    };
    entry.ok_or_else(|| not_theirs(id, IdUse::Response))
}

/// `stored` is a response's id, then those of its items. Returns whether any id is now the caller's.
pub(super) fn record_ids(
    gateway: &Gateway,
    who: &Attribution,
    sent_to: Option<Endpoint<'_>>,
    checked: &CheckedIds,
    stored: &[Name],
    made: &[Name],
) -> bool {
    let owners = &gateway.meter.identifier.owners;
    let (kept, not_kept) =
        stored.split_at(if checked.is_stored || checked.has_conversation { stored.len() } else { 0 });
    owners.note_unowned(not_kept.get(1..).unwrap_or_default());
    if kept.is_empty() && made.is_empty() {
        return false;
    }
    let (owner, now) = (Owner::new(who.user.as_deref().unwrap_or_default(), who.org.as_deref()), gateway.clock.now());
    let entry = |id: &Name, origin, month_starts| owner.entry(id.clone(), origin, sent_to.map(home_at), month_starts);
    let response = kept.iter().take(1).map(|id| entry(id, Origin::Response, Some(now)));
    let items = kept.iter().skip(1).map(|id| entry(id, Origin::Reply, (!checked.has_conversation).then_some(now)));
    let is_new = |id: &&Name| checked.named.binary_search_by(|(named, _)| named.cmp(id)).is_err();
    let others = made.iter().filter(is_new).map(|id| entry(id, Origin::Reply, None));
    owners.record(response.chain(items).chain(others).collect(), now);
    // What was recorded when a stream opened has yet to be shared.
    true
}

impl<'a> AccessCheck<'a> {
    fn new(context: &'a RequestContext, caller: &Caller) -> Self {
        let owner = Owner::new(context.user(), caller.org.as_deref());
        let is_bound_to_org = context.key.is_pinned_app_key() && caller.stored_org().is_none();
        Self { context, owner, is_bound_to_org }
    }

    /// Gives the ids that have yet to be claimed, and where all of them are kept.
    async fn check(self, named: &[(Name, IdUse)]) -> Result<(Vec<Name>, Option<Box<Home>>), Failure> {
        let owners = &self.context.gateway.meter.identifier.owners;
        let (mut ids, mut uses, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (id, usage) in named {
            // Only a grant is taken from the cache, since another replica may just have recorded the id.
            match owners.cached(id).filter(|entry| self.access(id, *usage, entry.as_deref()) == Access::Granted) {
                Some(entry) => entries.push((*usage, entry)),
                None => {
                    ids.push(id.clone());
                    uses.push(*usage);
                }
            }
        }
        let found = if ids.is_empty() { Vec::new() } else { self.find(&ids).await? };
        entries.extend(uses.iter().copied().zip(found.iter().cloned()));
        Ok((self.unclaimed(&ids, uses, found)?, home_of(&entries)))
    }

    async fn claim(self, ids: &[Name]) -> Result<(), Failure> {
        spend_claims(self.context, claims_for(ids), Rates::take)?;
        let found =
            self.context.gateway.meter.identifier.owners.claim(ids, &self.owner).await.map_err(Failure::store)?;
        match self.unclaimed(ids, std::iter::repeat(IdUse::Reference), found)?.first() {
            Some(id) => Err(not_theirs(id, IdUse::Reference)),
            None => Ok(()),
        }
    }

    async fn find(&self, ids: &[Name]) -> Result<Vec<Option<Arc<Ownership>>>, Failure> {
        let gateway = &self.context.gateway;
        let _turn = gateway.owner_lookups.take(&self.context.principal()).await;
        gateway.meter.identifier.owners.find(ids).await.map_err(Failure::store)
    }

    /// The ids that have yet to be claimed, unless one of them all is refused.
    fn unclaimed(
        &self,
        ids: &[Name],
        uses: impl IntoIterator<Item = IdUse>,
        found: Vec<Option<Arc<Ownership>>>,
    ) -> Result<Vec<Name>, Failure> {
        let mut unclaimed = Vec::new();
        for ((id, usage), entry) in ids.iter().zip(uses).zip(found) {
            match self.access(id, usage, entry.as_deref()) {
                Access::Granted => {}
                Access::Refused => return Err(not_theirs(id, usage)),
                Access::Unclaimed => unclaimed.push(id.clone()),
            }
        }
        Ok(unclaimed)
    }

    /// `docs/isolation.md` has this as a table.
    fn access(&self, id: &str, usage: IdUse, entry: Option<&Ownership>) -> Access {
        let is_theirs =
            |entry| self.owner.is_user_of(entry) && (!self.is_bound_to_org || self.owner.is_in_org_of(entry));
        let is_shared = || self.context.settings.config.shared_ids.is_match(id);
        let is_granted = match (usage, entry) {
            (IdUse::Response, _) => entry.is_some_and(|entry| entry.origin == Origin::Response && is_theirs(entry)),
            (IdUse::Label, None) => true,
            (IdUse::Label, Some(entry)) if entry.is_repeated || entry.origin == Origin::Claim => true,
            (IdUse::Reference, None) if !is_shared() => return Access::Unclaimed,
            (IdUse::Reference, None) => true,
            (_, Some(entry)) => is_theirs(entry) || entry.origin == Origin::Claim && is_shared(),
        };
        if is_granted { Access::Granted } else { Access::Refused }
    }
}

fn home_at(endpoint: Endpoint<'_>) -> (&str, u32) {
    (&endpoint.provider.name, endpoint.provider.keys[endpoint.key].id)
}

/// The home of the id that binds a call most: one that is fetched before a mere label, and a known home before none.
fn home_of(entries: &[(IdUse, Option<Arc<Ownership>>)]) -> Option<Box<Home>> {
    let homes = entries.iter().filter_map(|(usage, entry)| {
        let known = entry.as_deref().filter(|entry| !entry.provider.is_empty());
        (known.is_some() || *usage != IdUse::Label).then_some((*usage, known))
    });
    let (usage, known) = homes.max_by_key(|(usage, known)| (*usage, known.is_some()))?;
    let (provider, key) = known.map(|entry| (entry.provider.clone(), entry.provider_key)).unwrap_or_default();
    Some(Box::new(Home { provider, key, is_binding: usage != IdUse::Label }))
}

fn claims_for(ids: &[Name]) -> usize {
    ids.iter().map(|id| id.len().div_ceil(BYTES_PER_CLAIM)).sum()
}

/// The same for another user's response as for one that never was.
fn not_theirs(id: &str, usage: IdUse) -> Failure {
    Failure::not_found(match usage {
        IdUse::Response => "This user made no stored response with that id.".to_owned(),
        _ => format!(
            "This user has nothing stored under the id `{id}`. If it is for all users, add it to the gateway's `shared_ids`."
        ),
    })
}
