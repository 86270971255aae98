//! Every ending, on every route. Input is $1 for 1,000 tokens, a tenth of that if cached, and output is $10.

use std::sync::Arc;

use super::*;
use crate::events::Takes;
use crate::facts::{Edits, KnownPrefix, Rest};
use crate::pricing::{Capability, Model, Per, Prices, Rate};
use crate::types::Decimal;

const TEXT_ROUTES: [Route; 4] = [Route::Chat, Route::Responses, Route::Messages, Route::Completions];

fn usd(dollars: &str) -> Money {
    dollars.parse::<Decimal>().unwrap().into()
}

fn model() -> Model {
    let rate = |dollars, per| Some(Rate::listed(usd(dollars), per));
    let prices = Prices {
        input: rate("1000", Per::Million),
        cached_input: rate("100", Per::Million),
        output: rate("10000", Per::Million),
        characters: rate("1000", Per::Million),
        per_image: rate("2", Per::One),
        per_second: rate("1", Per::One),
        ..Prices::default()
    };
    Model { prices, ..Model::new("m".into(), "p".into()) }
}

/// 4,000 bytes of text, which are estimated at 1,000 tokens.
fn facts(route: Route) -> CallFacts {
    CallFacts { route, n: 1, text_bound: 4000, ..CallFacts::default() }
}

/// With a cap of 5,000 where the route takes one.
fn admit(model: Model, facts: &CallFacts) -> Admission {
    let (input, output_bound) = (facts.input_for("m"), if facts.route.takes_cap() { 5000 * facts.n } else { 0 });
    let input_bound = model.input_bound(facts, &input).unwrap();
    let quote = model.quote(facts, input_bound, Time::EPOCH).unwrap();
    Admission {
        model: Arc::new(model),
        edits: Edits::default(),
        shortened: None,
        input,
        input_bound,
        output_bound,
        quote,
        hold: quote.total(output_bound),
        expected: quote.total(output_bound),
        follows_cut: false,
        nearly_spent: None,
        changes: Vec::new(),
        limiting_budget: None,
        would_have: None,
        taken: Takes::default(),
    }
}

fn usage(input_tokens: u64, output_tokens: u64) -> Usage {
    Usage { input_tokens, output_tokens, ..Usage::default() }
}

/// 100 tokens of output were seen.
fn partial(reported_input: Option<u64>, stopped_after_ms: Option<u64>) -> Partial {
    let (opening, stopped_after) =
        (reported_input.map(|input| usage(input, 1)), stopped_after_ms.map(Duration::from_millis));
    Partial { opening, output_tokens: 100, stopped_after }
}

fn unreported() -> Ending {
    Ending::Unreported { opening: None, text_tokens: 900, output_tokens: 100 }
}

/// `expected` is the cost, the caller's risk and the provider's.
#[track_caller]
fn assert_charged(model: Model, facts: &CallFacts, ending: &Ending, expected: [&str; 3]) {
    let Charge { cost, at_risk, .. } = charge(ending.clone(), &admit(model, facts), facts, Time::EPOCH);
    assert_eq!([cost, at_risk.caller.usd, at_risk.provider.usd], expected.map(usd), "{:?}: {ending:?}", facts.route);
}

#[test]
fn every_ending_of_a_call_that_writes_text() {
    // The hold is $4 and $50.
    let table = [
        (Ending::Reported(usage(800, 100)), ["1.8", "0", "0"]),
        (Ending::Reported(usage(0, 0)), ["0", "0", "0"]),
        (Ending::Unbilled, ["0", "0", "0"]),
        (Ending::RejectedAndBilled, ["1", "3", "0"]),
        (Ending::Failed, ["0", "0", "54"]),
        (Ending::Broken(partial(None, None)), ["2", "0", "52"]),
        (Ending::Broken(partial(Some(800), None)), ["1.8", "0", "49"]),
        (Ending::Broken(partial(Some(800), Some(500))), ["1.8", "0", "14"]),
        (Ending::Abandoned(Partial::default()), ["1", "53", "0"]),
        (Ending::Abandoned(partial(None, Some(500))), ["2", "17", "0"]),
        (Ending::Abandoned(partial(Some(800), Some(500))), ["1.8", "14", "0"]),
        (Ending::Abandoned(partial(Some(800), Some(60_000))), ["1.8", "49", "0"]),
        (Ending::Abandoned(Partial { output_tokens: 2000, ..partial(Some(800), Some(0)) }), ["20.8", "30", "0"]),
        (Ending::Died, ["11", "43", "0"]),
        (unreported(), ["1.9", "0", "0"]),
    ];
    for (route, (ending, expected)) in
        TEXT_ROUTES.into_iter().flat_map(|route| table.iter().map(move |row| (route, row)))
    {
        assert_charged(model(), &facts(route), ending, *expected);
    }
}

#[test]
fn every_ending_on_the_other_routes() {
    let only = |keep: fn(Prices) -> Prices| Model { prices: keep(model().prices), ..model() };
    let by_token = only(|all| Prices { input: all.input, ..Prices::default() });
    let by_unit = only(|all| Prices { input: None, cached_input: None, output: None, ..all });
    let units = |characters, images, audio_ms| Units { characters, images, audio_ms, ..Units::default() };
    // The hold, the known input, and what a whole reply with no usage costs and leaves at risk.
    for (routes, model, units, [hold, known, counted, hidden]) in [
        (&[Route::Embeddings, Route::Moderations][..], &by_token, units(0, 0, 0), ["4", "1", "0.9", "0"]),
        (&[Route::Speech], &by_unit, units(3000, 0, 0), ["3", "3", "3", "0"]),
        (&[Route::Images, Route::ImageEdits], &by_unit, units(0, 3, 0), ["6", "0", "6", "0"]),
        (&[Route::Transcriptions, Route::Translations], &by_unit, units(0, 0, 9000), ["9", "0", "0", "9"]),
    ] {
        let rest = &(usd(hold) - usd(known)).dollars().to_string();
        let table = [
            (Ending::Reported(Usage { units, ..usage(4000, 0) }), [hold, "0", "0"]),
            (Ending::Unbilled, ["0", "0", "0"]),
            (Ending::RejectedAndBilled, [known, rest, "0"]),
            (Ending::Failed, ["0", "0", hold]),
            (Ending::Broken(partial(None, None)), [known, "0", rest]),
            (Ending::Abandoned(partial(None, None)), [known, rest, "0"]),
            (Ending::Died, [known, rest, "0"]),
            (unreported(), [counted, hidden, "0"]),
        ];
        for (&route, (ending, expected)) in routes.iter().flat_map(|route| table.iter().map(move |row| (route, row))) {
            assert_charged(model.clone(), &CallFacts { units, ..facts(route) }, ending, *expected);
        }
    }
}

#[test]
fn hidden_work_leaves_the_rest_of_a_whole_reply_at_risk() {
    let thinker = Model { features: vec![Capability::Reasoning], ..model() };
    assert_charged(thinker, &facts(Route::Chat), &unreported(), ["1.9", "52.1", "0"]);
}

#[test]
fn known_input_takes_a_prefix_at_its_count_and_rate_and_the_rest_by_its_count() {
    let rest = Rest { text_bound: 400, ..Rest::default() };
    let known = vec![KnownPrefix { model: "m".into(), turns: 1, tokens: 2000, cached_tokens: 1000, rest }];
    let (ending, mut facts) = (Ending::Abandoned(Partial::default()), CallFacts { known, ..facts(Route::Chat) });
    assert_charged(model(), &facts, &ending, ["1.2", "51.2", "0"]);
    facts.counts.push(("m".into(), Some(2200)));
    assert_charged(model(), &facts, &ending, ["1.3", "50.92", "0"]);
}

#[test]
fn each_answer_has_its_own_time_and_its_own_tokens_if_we_die() {
    let facts = CallFacts { n: 2, ..facts(Route::Chat) };
    assert_charged(model(), &facts, &Ending::Abandoned(partial(Some(800), Some(0))), ["1.8", "19", "0"]);
    let died = charge(Ending::Died, &admit(model(), &facts), &facts, Time::EPOCH);
    assert_eq!((died.usage.output_tokens, died.at_risk.caller.tokens, died.source), (2000, 11_000, UsageSource::Hold));
}
