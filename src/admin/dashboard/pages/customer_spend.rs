//! What one user or org spent, and who is in an org.

use foldhash::{HashMap, HashSet};

use super::sums::{Group, Ranking, SHOWN, Totals, groups, total, with_figures};
use crate::accounts::{Customer, CustomerKind, CustomerRecord, CustomerSearch, search_customers};
use crate::admin::dashboard::chart::{Chart, Periods};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::events::Row;
use crate::insight::{CallSearch, Field, History, Line, aside};
use crate::rollups::{Figures, past_members, read_parents};
use crate::types::Name;

const RECENT_CALLS: usize = 8;
const FIELDS: [Field; 4] = [Field::USER, Field::MODEL, Field::ORG, Field::PARENTS];

pub(super) struct CustomerSpend {
    /// An org's include the calls of the orgs under it.
    pub totals: Totals,
    pub chart: Chart,
    pub models: Ranking,
    /// Newest first.
    pub recent: Vec<Row>,
    /// For an org, its members and the orgs right under it.
    pub people: Option<[Table; 2]>,
}

struct Member {
    user: Name,
    /// If it is stored in this org.
    record: Option<CustomerRecord>,
    /// How it comes to be listed.
    link: &'static str,
    figures: Figures,
}

impl CustomerSpend {
    pub async fn read(frame: &Frame, customer: &Customer) -> PageResult<Self> {
        let (id, is_org) = (Some(Name::from(customer.id())), customer.kind() == CustomerKind::Org);
        let history = if is_org {
            History { org: id, ..frame.history.clone() }
        } else {
            History { user: id, ..frame.history.clone() }
        };
        let (range, now) = (frame.range.clone(), frame.now);
        let read = async move {
            let (shown, latest) = (history.summing(SHOWN), CallSearch { most: RECENT_CALLS, ..CallSearch::default() });
            tokio::try_join!(Periods::costs(&range, &history, now), shown.report(&FIELDS), history.find_calls(latest))
        };
        let (costs, lines, recent) = aside(read).await?;
        let spend =
            frame.link("/spend").matching(&if is_org { Field::RolledUpOrg } else { Field::USER }, customer.id());
        let people = match is_org {
            true => Some([
                members(frame, customer.id(), &spend, &lines).await?,
                departments(frame, customer.id(), &lines).await?,
            ]),
            false => None,
        };
        Ok(Self {
            totals: Totals { sum: total(lines.iter().map(|line| &line.figures)), calls: spend.at("/calls") },
            chart: Chart::of_spend(costs, if is_org { spend.clone() } else { spend.with("by", "model") }),
            models: Ranking::of(frame, &spend, &Field::MODEL, groups(&lines, 1)),
            recent: recent.rows,
            people,
        })
    }
}

/// Everyone who is stored in the org, who has lately named it in a call, or whose calls in the range count toward it.
async fn members(frame: &Frame, org: &str, spend: &Link, lines: &[Line]) -> PageResult<Table> {
    let search = CustomerSearch { kind: CustomerKind::User, part: "", within: Some(org) };
    let stored = search_customers(&frame.state.accounts, search, most_to_read(frame, "members"));
    let (stored, callers) = tokio::try_join!(stored, past_members(&frame.history.db, org, frame.now))?;
    let of_own =
        lines.iter().filter(|line| line.values[2].as_deref() == Some(org)).filter_map(|line| line.values[0].clone());
    let callers: HashSet<Name> = callers.into_iter().map(Name::from).chain(of_own).collect();
    let mut stored: HashMap<Name, _> = stored.into_iter().map(|record| (Name::from(&record.id), record)).collect();
    let mut spent: HashMap<Name, Figures> = groups(lines, 0).into_iter().collect();
    spent.extend(Vec::from_iter(
        stored.keys().chain(&callers).filter(|it| !spent.contains_key(*it)).map(|it| (it.clone(), Figures::NONE)),
    ));
    let member = |(user, figures): Group| {
        let record = stored.remove(&user);
        let link = match record {
            Some(_) => "stored",
            None if user.is_empty() => "",
            None if callers.contains(&user) => "named in calls",
            None => "in an org under it",
        };
        Member { user, record, link, figures }
    };
    let mut members = Vec::from_iter(spent.into_iter().map(member));
    members.sort_by_cached_key(|it| (std::cmp::Reverse(it.figures.cost()), it.user.clone()));

    let sum =
        Member { user: Name::default(), record: None, link: "", figures: total(members.iter().map(|it| &it.figures)) };
    let calls = |it: &Member| spend.at("/calls").matching(&Field::USER, &it.user);
    let listing = Listing::new(frame, "members", "Members", "-cost_usd")
        .column("user", "User", |it: &Member| it.user.clone())
        .opens(|it| if it.user.is_empty() { calls(it) } else { frame.link_to("user", &it.user) })
        .noting(|it| it.record.as_ref().filter(|record| record.blocked).map(|_| "Blocked".to_owned()))
        .column("membership", "Membership", |it| it.link);
    with_figures(listing, |it| &it.figures, calls)
        .total("Total", sum)
        .empty("Nobody is stored in it, and no call has named it.")
        .command(frame.command("report --by user", spend))
        .bounded(members, "`GET /admin/users?org=` lists them all.")
}

async fn departments(frame: &Frame, org: &str, lines: &[Line]) -> PageResult<Table> {
    let search = CustomerSearch { kind: CustomerKind::Org, part: "", within: Some(org) };
    let stored = search_customers(&frame.state.accounts, search, most_to_read(frame, "departments")).await?;
    let mut spent: HashMap<Name, Figures> = HashMap::default();
    for line in lines {
        let [_, _, own, parents] = line.names();
        std::iter::once(own)
            .chain(read_parents(&parents))
            .for_each(|org| spent.entry(org).or_default().add(&line.figures, 1));
    }
    let with_spend = |record: CustomerRecord| (spent.get(record.id.as_str()).copied().unwrap_or_default(), record);
    let listing = Listing::new(frame, "departments", "Orgs under it", "org")
        .column("org", "Org", |(_, record): &(Figures, CustomerRecord)| record.id.clone())
        .opens(|(_, record)| frame.link_to("org", &record.id))
        .column("plan", "Plan", |(_, record)| {
            if record.blocked { Value::badge("blocked", "bad") } else { record.plan.clone().into() }
        });
    with_figures(
        listing,
        |(figures, _)| figures,
        |(_, record)| frame.link("/calls").matching(&Field::RolledUpOrg, &record.id),
    )
    .short()
    .bounded(stored.into_iter().map(with_spend).collect(), "`GET /admin/orgs?parent=` lists them all.")
}
