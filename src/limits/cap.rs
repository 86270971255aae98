//! The output cap that one version of a call gets, and whether the hard budgets have room for it.

use smallvec::SmallVec;

use super::context::Context;
use super::ladder::LadderLevels;
use super::usage::Headroom;
use super::variant::{USEFUL_CAP, Variant, affordable_output};

/// A cap that almost no answer reaches. A caller's cap of this size or less is kept, if it fits.
const GENEROUS_CAP: u64 = 16_384;

/// The output tokens for each answer that one hard budget can pay for: with all of its room, and with the part that no
/// call holds. `None` means that it can't even pay for the input.
#[derive(Clone, Copy, Debug)]
struct Affordable {
    budget: usize,
    buys: Option<u64>,
    unheld_buys: Option<u64>,
}

/// The cap that is sent to the provider, whether the caller or the gateway set it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cap {
    pub tokens: Option<u64>,
    /// The budget whose room couldn't buy the cap that was wanted.
    pub lowered_by: Option<usize>,
    /// Whether it was lowered to leave room for the prompt in the model's context window.
    pub is_for_window: bool,
    /// Whether it is above the call's share, because our cap cut the user's last answer.
    pub follows_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Fits(Cap),
    /// The room is there, but other calls hold it.
    Busy {
        budget: usize,
    },
    TooBig {
        budget: usize,
    },
}

/// How one variant stands against the hard budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizing {
    pub fit: Fit,
    /// A budget that can't pay for a useful cap, and has a later ladder step to try.
    pub short: Option<usize>,
}

impl Sizing {
    pub fn cap(self) -> Option<Cap> {
        if let Fit::Fits(cap) = self.fit { Some(cap) } else { None }
    }

    /// Whether the budgets lack room for the call as it was asked for, even with no other holds.
    pub fn is_squeezed(self) -> bool {
        self.short.is_some() || matches!(self.fit, Fit::TooBig { .. } | Fit::Fits(Cap { lowered_by: Some(_), .. }))
    }

    /// Whether the call would be refused, degraded or delayed, or get a cap low enough to cut real answers.
    pub fn is_harmed(self, variant: &Variant<'_>) -> bool {
        self.short.is_some() || self.cap().is_none_or(|cap| cap.tokens.is_some_and(|it| it < variant.useful_cap()))
    }
}

/// Chooses the variant's cap, and says whether the hard budgets have room for it. `docs/policy.md` gives the rules. If
/// `grace` is false, even a fully degraded call may not use the grace zone.
pub(super) fn choose_cap(cx: &Context<'_>, variant: &Variant<'_>, levels: &LadderLevels, grace: bool) -> Sizing {
    let affordable: SmallVec<[Affordable; 8]> = rooms(cx, variant, levels, grace)
        .map(|(budget, room, unheld)| {
            let buys = affordable_output(cx, variant, budget, room);
            Affordable {
                budget,
                buys,
                unheld_buys: if unheld == room { buys } else { affordable_output(cx, variant, budget, unheld) },
            }
        })
        .collect();
    let takes_cap = cx.call.facts.route.takes_cap();
    let (useful, smallest) = if takes_cap { (variant.useful_cap(), variant.smallest_cap) } else { (0, 0) };
    let has_later_step = |budget: usize| levels[budget] < cx.limits.budgets[budget].rule.degrade.len();
    let short = (affordable.iter())
        .filter(|it| it.buys < Some(useful) && has_later_step(it.budget) && !cx.call.degrade_off)
        .min_by_key(|it| it.buys)
        .map(|it| it.budget);

    let mut cap = Cap { tokens: variant.wanted_cap, ..Cap::default() };
    let tightest = affordable.iter().min_by_key(|it| it.buys);
    let Some((tightest, busiest)) = tightest.zip(affordable.iter().min_by_key(|it| it.unheld_buys)) else {
        return Sizing { fit: Fit::Fits(within_window(cx, variant, cap)), short };
    };
    let Some(buys) = tightest.buys.filter(|&buys| buys >= smallest) else {
        return Sizing { fit: Fit::TooBig { budget: tightest.budget }, short };
    };
    if takes_cap && !keeps_cap(cx, variant, buys) {
        let fair = affordable.iter().map(|it| fair_cap(cx, variant, it)).min().unwrap_or_default().max(useful);
        let was_cut = !cx.is_line() && cx.limits.now < cx.limit_usage.user.larger_cap_until;
        let most = if was_cut { fair.max(busiest.unheld_buys.unwrap_or(0)) } else { fair };
        cap.tokens = variant.cap_within(most.min(buys));
        cap.follows_cut = cap.tokens != variant.cap_within(fair.min(buys));
        cap.lowered_by = (buys < variant.wanted_cap.unwrap_or(useful)).then_some(tightest.budget);
    }
    let cap = within_window(cx, variant, cap);
    let needed = if takes_cap { cap.tokens.unwrap_or(variant.largest_cap()) } else { 0 };
    let fit = match busiest.unheld_buys {
        Some(unheld) if unheld >= needed => Fit::Fits(cap),
        Some(unheld) if unheld >= smallest && cx.call.is_last_try => {
            let tokens = Some(unheld.min(variant.largest_cap()));
            Fit::Fits(within_window(cx, variant, Cap { tokens, lowered_by: Some(busiest.budget), ..cap }))
        }
        _ => Fit::Busy { budget: busiest.budget },
    };
    Sizing { fit, short }
}

/// Whether the call keeps the cap that it wants, or stays uncapped, even if it must then wait for other holds.
fn keeps_cap(cx: &Context<'_>, variant: &Variant<'_>, buys: u64) -> bool {
    let is_free = buys == u64::MAX;
    let keeps = match variant.wanted_cap {
        Some(cap) => cap <= buys && (cap <= GENEROUS_CAP || cx.call.degrade_off),
        None => cx.call.degrade_off && variant.model.max_output_tokens.is_some_and(|most| most <= buys),
    };
    is_free || keeps
}

/// The cap for a call that asks for a large one or none. It is limited so that one call can't lock out the next. A line
/// of a batch waits for other holds instead, so that its cap doesn't depend on its place in the file. One that asks for a
/// cap gets up to half of the room, since nobody is there to send a cut line again.
fn fair_cap(cx: &Context<'_>, variant: &Variant<'_>, affordable: &Affordable) -> u64 {
    let unheld = if cx.is_line() { affordable.buys } else { affordable.unheld_buys }.unwrap_or_default();
    let divisor = if cx.is_line() && variant.wanted_cap.is_some() { 2 } else { cx.share_divisor(affordable.budget) };
    (unheld / u64::from(divisor)).max(GENEROUS_CAP).min(unheld / 2)
}

/// Lowers a cap of ours to fit the context window. Many providers refuse a call whose prompt and cap together pass it.
fn within_window(cx: &Context<'_>, variant: &Variant<'_>, cap: Cap) -> Cap {
    let ours = cap.tokens.filter(|_| cap.tokens != cx.call.facts.cap);
    let Some((tokens, window)) = ours.zip(variant.model.window(cx.call.facts)) else { return cap };
    let surely_free = window.saturating_sub(variant.input_bound);
    if tokens <= surely_free {
        return cap;
    }
    // The bound on the input may fill the window, so go by the estimate. That may be low, so use half of what it
    // leaves.
    let input = &variant.text.input;
    let estimate = variant.model.input_estimate(cx.call.facts, input, window).input_tokens;
    let left = window.saturating_sub(estimate);
    let likely_free = if input.counted.is_some() { left.saturating_sub(estimate / 100) } else { left / 2 };
    // Never go very low: a provider's refusal is free, which is better than paying for the prompt to get a few words.
    let free = surely_free.max(likely_free).max(USEFUL_CAP.min(window / 32)).max(variant.models_floor);
    Cap { tokens: Some(tokens.min(free)), is_for_window: free < tokens, ..cap }
}

/// Each hard budget that counts the variant, with its room, and the part of that which the call may hold now. While
/// nothing is held that is all of it, so that a batch's last lines can spend the reserve.
pub(super) fn rooms(
    cx: &Context<'_>,
    variant: &Variant<'_>,
    levels: &LadderLevels,
    grace: bool,
) -> impl Iterator<Item = (usize, Headroom, Headroom)> {
    let budgets = cx.limits.with_usage(cx.limit_usage).enumerate();
    budgets
        .filter(move |&(index, (budget, _))| cx.refuses(index) && budget.rule.filter.has_model(&variant.model.name))
        .map(move |(index, (budget, budget_usage))| {
            let fully_degraded = grace && !cx.call.degrade_off && levels[index] == budget.rule.degrade.len();
            let room = budget.room(budget_usage, fully_degraded);
            let reserve = if budget_usage.held > 0 { cx.reserve(index, room.expected, budget_usage.held) } else { 0 };
            (index, room, room.unheld(budget_usage).less(reserve, reserve))
        })
}

/// The most output that a call with this cap can be billed for.
pub(super) fn output_bound(cx: &Context<'_>, variant: &Variant<'_>, cap: Option<u64>) -> u64 {
    let each = cap.unwrap_or(variant.largest_cap());
    if cx.call.facts.route.takes_cap() { each.saturating_mul(cx.call.facts.n) } else { 0 }
}
