//! How `users show` and `orgs show` print.

use serde::Serialize;

use super::output::{Format, print_list, print_one, print_text};
use crate::accounts::CustomerRecord;
use crate::admin::Statement;
use crate::meter::BudgetLeft;
use crate::types::{Decimal, Money, Name, Time};

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    record: &'a CustomerRecord,
    plan_in_force: &'a Name,
    calls_this_month: i64,
    cost_this_month: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    price_this_month: Option<String>,
}

#[derive(Serialize)]
struct BudgetLine<'a> {
    budget: &'a Name,
    per: String,
    counts: &'a Name,
    limit: Decimal,
    rollover: Decimal,
    used: Decimal,
    remaining: Decimal,
    resets_at: Option<Time>,
}

#[derive(Serialize)]
struct GrantLine<'a> {
    grant: &'a str,
    budget: &'a str,
    amount: Decimal,
    balance: Decimal,
    created_at: Time,
    by: Option<&'a str>,
    expires_at: Option<Time>,
    revoked_at: Option<Time>,
}

/// As JSON or CSV it is one record. For a person it is a summary, and a table for each list that isn't empty.
pub(super) fn print_statement(format: Option<Format>, statement: &Statement) -> anyhow::Result<()> {
    if format.unwrap_or_default() != Format::Table {
        return print_one(format, statement);
    }
    let Statement { record, grants, overrides, allowance, spend } = statement;
    let shown = |money: Money| money.to_string();
    print_one(
        format,
        &Summary {
            record,
            plan_in_force: &allowance.plan,
            calls_this_month: spend.calls,
            cost_this_month: shown(spend.cost_usd),
            price_this_month: (spend.price_usd != spend.cost_usd).then(|| shown(spend.price_usd)),
        },
    )?;
    print_section(allowance.budgets.iter().map(budget_line))?;
    print_section(grants.iter().map(|it| GrantLine {
        grant: &it.grant.id,
        budget: &it.grant.budget,
        amount: it.grant.amount,
        balance: it.balance,
        created_at: it.grant.created_at,
        by: it.grant.created_by.as_deref(),
        expires_at: it.grant.expires_at,
        revoked_at: it.grant.revoked_at,
    }))?;
    print_section(overrides.iter())
}

fn budget_line<'a>((budget, left): (&'a Name, &'a BudgetLeft)) -> BudgetLine<'a> {
    let BudgetLeft { limit, rollover, used, remaining, resets_at, .. } = *left;
    let per = left.parent.as_ref().map_or_else(|| left.scope.as_str().to_owned(), |parent| format!("org {parent}"));
    BudgetLine { budget, per, counts: &left.counts, limit, rollover, used, remaining, resets_at }
}

fn print_section(lines: impl Iterator<Item = impl Serialize>) -> anyhow::Result<()> {
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() { Ok(()) } else { print_text("\n").and(print_list(Format::Table, &lines)) }
}
