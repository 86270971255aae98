//! What an event counts as. The counters and the ledger's totals both read events through this, so they agree.

use crate::events::{Attribution, Event, Hold, Outcome, Settlement, UsageSource};
use crate::policy::{Measure, Selector};
use crate::types::{AtRisk, Money, Name, Risk, Scope, Subject, Unit};

/// The kinds of thing that are summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Item<'a> {
    Call,
    /// What a call may have cost beyond that, as far as the subject's budgets count it.
    AtRisk,
    /// Spend, counted as `Call` too, whose draws on grants are only an estimate.
    Estimated,
    Credit(&'a str),
    /// Counts toward the budget of this name, whatever its filters.
    Adjustment(&'a str),
    /// Spend, counted elsewhere, that a grant paid for.
    Draw {
        budget: &'a str,
        grant: &'a str,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amounts {
    /// Nanodollars for a call; otherwise the smallest parts of the item's own unit.
    pub amount: i64,
    /// What the plan adds to a call's `amount`, to make its price.
    pub markup: i64,
    pub tokens: i64,
    /// Calls that the provider served, or spends of a credit.
    pub requests: i64,
}

/// An amount of one item, with the labels that a budget can filter on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally<'a> {
    pub item: Item<'a>,
    pub task: &'a str,
    pub model: &'a str,
    pub amounts: Amounts,
}

/// What a hold takes from one budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// If the provider's cache hits.
    pub expected: i64,
    /// What a miss would add. The overdraft may cover it.
    pub for_miss: i64,
}

/// Everything that an event adds for one of its subjects. A hold adds nothing here: see `Held`.
pub fn tallies<'a>(event: &'a Event, subject: &Subject) -> impl Iterator<Item = Tally<'a>> + use<'a> {
    let (who, scope, as_parent) = (event.who(), subject.scope(), event.who().as_parent(subject));
    let is_for_it = move |named: Scope, parent: &Option<Name>| named == scope && parent.as_ref() == as_parent;
    let only = |amount| Amounts { amount, ..Amounts::default() };
    let (mut model, mut at_risk, mut not_returned) = (&None, AtRisk::default(), &[][..]);
    let own = match event {
        Event::Hold(_) | Event::Release(_) | Event::Refusal(_) => None,
        Event::Settlement(settlement) => {
            (model, at_risk) = (&settlement.call.decision.model, settlement.charge.at_risk);
            Some((Item::Call, Amounts::of_call(settlement)))
        }
        Event::Credit(spend) => {
            not_returned = &spend.not_returned;
            Some((Item::Credit(&spend.credit), Amounts { requests: (spend.amount > 0).into(), ..only(spend.amount) }))
        }
        Event::Adjustment(adjustment) => {
            not_returned = &adjustment.not_returned;
            is_for_it(adjustment.scope, &None).then(|| (Item::Adjustment(&adjustment.budget), only(adjustment.amount)))
        }
        Event::Correction(correction) => {
            (model, at_risk) = (&correction.booked.call.decision.model, correction.at_risk);
            let requests = if correction.source == UsageSource::None { -1 } else { 0 };
            Some((
                Item::Call,
                Amounts { tokens: correction.tokens, requests, ..Amounts::of_cost(correction.cost, who) },
            ))
        }
        Event::RiskRelease(release) => {
            (model, at_risk) = (&release.model, release.at_risk);
            None
        }
    };
    let is_estimated = match event {
        Event::Settlement(settlement) => settlement.are_draws_estimated,
        Event::Correction(correction) => correction.booked.are_draws_estimated,
        _ => false,
    };
    let estimated = own.filter(|_| is_estimated).map(|(_, amounts)| (Item::Estimated, amounts));
    let draws = (event.draws().iter().filter(move |draw| is_for_it(draw.scope, &draw.parent))).map(move |draw| {
        (Item::Draw { budget: &draw.budget, grant: &draw.grant }, only(draw.unit.to_parts(draw.amount)))
    });
    let floors = (not_returned.iter().filter(move |floor| is_for_it(floor.scope, &floor.parent)))
        .map(move |floor| (Item::Adjustment(&floor.budget), only(Unit::Credits.to_parts(floor.amount))));
    let (task, model) = (text(&who.task), text(model));
    (own.into_iter()
        .chain(estimated)
        .chain([(Item::AtRisk, Amounts::of_risk(at_risk, scope, who))])
        .chain(draws)
        .chain(floors))
    .filter(|(_, amounts)| *amounts != Amounts::default())
    .map(move |(item, amounts)| Tally { item, task, model, amounts })
}

fn text(name: &Option<Name>) -> &str {
    name.as_deref().unwrap_or_default()
}

impl Amounts {
    pub fn of_call(Settlement { call, charge, result, .. }: &Settlement) -> Self {
        let was_served = charge.source != UsageSource::None && result.outcome != Outcome::ProviderError;
        let tokens = charge.usage.input_tokens.saturating_add(charge.usage.output_tokens);
        let tokens = i64::try_from(tokens).unwrap_or(i64::MAX);
        Self { tokens, requests: was_served.into(), ..Self::of_cost(charge.cost, &call.who) }
    }

    fn of_cost(cost: Money, who: &Attribution) -> Self {
        Self { amount: cost.nanodollars(), markup: (who.markup.price_of(cost) - cost).nanodollars(), ..Self::default() }
    }

    /// With all that is at risk.
    pub fn at_most(settlement: &Settlement) -> Self {
        let mut amounts = Self::of_call(settlement);
        amounts.add(Self::of_risk(settlement.charge.at_risk, Scope::Global, &settlement.call.who));
        amounts
    }

    /// Only global budgets count what is at the provider's risk.
    fn of_risk(at_risk: AtRisk, scope: Scope, who: &Attribution) -> Self {
        let Risk { usd, tokens } = if scope == Scope::Global { at_risk.total() } else { at_risk.caller };
        Self { tokens, ..Self::of_cost(usd, who) }
    }

    pub fn add(&mut self, other: Self) {
        self.amount = self.amount.saturating_add(other.amount);
        self.markup = self.markup.saturating_add(other.markup);
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.requests = self.requests.saturating_add(other.requests);
    }

    pub fn in_measure(self, measure: &Measure) -> i64 {
        match measure {
            Measure::Usd | Measure::Credit(_) => self.amount,
            Measure::Price => self.amount.saturating_add(self.markup),
            Measure::Tokens => self.tokens,
            Measure::Requests => self.requests,
        }
    }
}

/// Each of these gives what the tally adds to one of a budget's sums, or `None` if that sum doesn't count it.
impl Tally<'_> {
    pub fn used(&self, budget: &Selector) -> Option<i64> {
        match (self.item, &budget.measure) {
            (Item::Adjustment(name), _) => (budget.name == name).then_some(self.amounts.amount),
            (Item::Credit(credit), Measure::Credit(counted)) => {
                (counted == credit && budget.filter.has_task(self.task)).then_some(self.amounts.amount)
            }
            (Item::AtRisk | Item::Estimated | Item::Credit(_) | Item::Draw { .. }, _)
            | (Item::Call, Measure::Credit(_)) => None,
            (Item::Call, measure) => (budget.filter.has_task(self.task) && budget.filter.has_model(self.model))
                .then(|| self.amounts.in_measure(measure)),
        }
    }

    pub fn at_risk(&self, budget: &Selector) -> Option<i64> {
        (self.item == Item::AtRisk).then(|| Self { item: Item::Call, ..*self }.used(budget))?
    }

    pub fn estimated(&self, budget: &Selector) -> Option<i64> {
        (self.item == Item::Estimated).then(|| Self { item: Item::Call, ..*self }.used(budget))?
    }

    /// The part of the budget's usage that grants paid for.
    pub fn drawn(&self, budget: &Selector) -> Option<i64> {
        matches!(self.item, Item::Draw { budget: name, .. } if budget.name == name).then_some(self.amounts.amount)
    }
}

impl Held {
    pub fn on(hold: &Hold, scope: Scope, budget: &Selector) -> Self {
        let (call, mut amounts) = (hold.call(), Amounts::of_call(&hold.if_interrupted));
        amounts.add(Amounts::of_risk(hold.if_interrupted.charge.at_risk, scope, &call.who));
        let most = Tally { item: Item::Call, task: text(&call.who.task), model: text(&call.decision.model), amounts };
        let worst = most.used(budget).unwrap_or(0).max(0);
        let expected = call.decision.expected.filter(|_| budget.measure.is_dollars());
        let expected =
            expected.map_or(worst, |usd| Amounts::of_cost(usd, &call.who).in_measure(&budget.measure).min(worst));
        Self { expected, for_miss: worst - expected }
    }

    pub fn worst(self) -> i64 {
        self.expected.saturating_add(self.for_miss)
    }
}
