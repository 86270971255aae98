use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::facts::{CallFacts, Edits, Effort, Feature, Images, Route};
use crate::types::{Money, Time, Usage};
use crate::vendors::ProviderKind;

const NOW: Time = Time::from_unix_ms(1_798_200_000_000);

fn model(name: &str) -> Model {
    bundled_models().remove(name).unwrap()
}

fn call(route: Route, features: &[Feature]) -> CallFacts {
    CallFacts { route, n: 1, features: features.iter().copied().collect(), ..CallFacts::default() }
}

fn chat(features: &[Feature]) -> CallFacts {
    call(Route::Chat, features)
}

fn usage(input_tokens: u64, output_tokens: u64) -> Usage {
    Usage { input_tokens, output_tokens, ..Usage::default() }
}

fn cost(name: &str, usage: &Usage) -> String {
    model(name).cost(&chat(&[]), usage, NOW).to_string()
}

#[test]
fn every_bundled_model_is_priced_and_within_the_default_image_bound() {
    for model in bundled_models().values() {
        let holds = ConfiguredHolds { reasoning: Some(Money::ZERO), ..ConfiguredHolds::default() };
        let allowed = Model { holds, ..model.clone() };
        assert!(model.routes.iter().all(|&route| allowed.quote(&call(route, &[]), 1, NOW).is_ok()), "{}", model.name);
        assert!(model.price_changes.is_sorted_by_key(|(from, _)| *from));
        let (own, largest) = (model.image_tokens, ImageTokens::LARGEST_KNOWN);
        assert!(own.low <= largest.low && own.high <= largest.high && own.auto <= largest.auto, "{}", model.name);
    }
}

#[test]
fn each_part_of_the_input_takes_its_own_rate() {
    let parts = Usage {
        cached_input_tokens: 4000,
        cache_write_tokens: 3000,
        long_cache_write_tokens: 1000,
        reasoning_tokens: 400,
        ..usage(10_000, 500)
    };
    // 3000 × $2 + 4000 × $0.10 + 2000 × $2.50 + 1000 × $4 + 500 × $10, per million.
    assert_eq!(cost("gpt-6.2-sol", &parts), "$0.0204");
    // Its cache writes are plain input: 6000 × $2.50 + 4000 × $1.25 + 500 × $10.
    assert_eq!(cost("gpt-4o", &parts), "$0.025");
}

#[test]
fn one_token_past_the_threshold_reprices_the_whole_call() {
    assert_eq!(cost("gpt-6.2-sol", &usage(272_000, 1000)), "$0.554");
    assert_eq!(cost("gpt-6.2-sol", &usage(272_001, 1000)), "$1.103004");
    assert_eq!(cost("gpt-6.2-sol", &Usage { cached_input_tokens: 300_000, ..usage(300_000, 0) }), "$0.06");
}

#[test]
fn an_announced_price_starts_on_its_day() {
    let (flash, change) = (model("gemini-3.8-flash"), "2027-01-01T00:00:00Z".parse::<Time>().unwrap());
    let cost_at = |at| flash.cost(&chat(&[]), &usage(1_000_000, 0), at).to_string();
    assert_eq!([cost_at(Time::from_unix_ms(change.unix_ms() - 1)), cost_at(change)], ["$0.75", "$1.50"]);
}

#[test]
fn a_tier_is_an_exact_multiple_and_may_stack() {
    let on = |tier: &str| Usage { service_tier: Some(tier.into()), ..usage(1_000_000, 1_000_000) };
    assert_eq!(cost("gpt-4o-mini", &on("priority")), "$1.25");
    assert_eq!(cost("claude-opus-5-5", &on("fast_us")), "$52.80");
    assert_eq!(
        cost("gpt-5.4", &Usage { cached_input_tokens: 100_000, input_tokens: 100_000, output_tokens: 0, ..on("flex") }),
        "$0.013"
    );
}

#[test]
fn an_import_replaces_the_price_of_its_day_and_no_later_one() {
    let entry = r#"{"gemini/gemini-3.8-flash": {"litellm_provider": "gemini", "input_cost_per_token": 1e-6}}"#;
    let (map, later) = (serde_json::from_str::<PriceMap>(entry).unwrap(), Time::FAR_FUTURE);
    let costs = [(NOW, NOW), (NOW, later), (later, later)].map(|(imported, at)| {
        let mut models = bundled_models();
        map.apply(&mut models, &<_>::default(), imported);
        models["gemini-3.8-flash"].cost(&chat(&[]), &usage(1_000_000, 0), at).to_string()
    });
    assert_eq!(costs, ["$1", "$1.50", "$1"]);
}

#[test]
fn a_quote_takes_the_dearest_input_rate_that_the_call_can_reach() {
    let total = |features, bound| model("gpt-6.2-sol").quote(&chat(features), bound, NOW).unwrap().total(0).to_string();
    assert_eq!(total(&[], 100_000), "$0.25");
    assert_eq!(total(&[Feature::LongCache], 100_000), "$0.40");
    assert_eq!(total(&[], 300_000), "$1.50");
}

#[test]
fn what_has_no_rate_or_no_bound_has_no_quote() {
    let refusal = |model: &Model, facts: &CallFacts| model.quote(facts, 10, NOW).unwrap_err();
    let (luna, mut input_only) = (model("gpt-6-luna"), model("gpt-6-luna"));
    input_only.prices.output = None;
    let tier = |tier: &str| CallFacts { service_tier: Some(tier.into()), ..chat(&[]) };

    assert!(matches!(refusal(&Model::new("new".into(), "local".into()), &chat(&[])), Unpriced::NoPrice(_)));
    assert!(matches!(refusal(&input_only, &chat(&[])), Unpriced::NoPrice(_)));
    assert!(matches!(refusal(&luna, &tier("ultrafast")), Unpriced::NoPrice(_)));
    assert!(matches!(refusal(&luna, &chat(&[Feature::Audio])), Unpriced::NoPrice(_)));
    assert!(matches!(refusal(&luna, &chat(&[Feature::ServerTools])), Unpriced::Unbounded(_)));
    for effort in [None, Some(Effort::None)] {
        assert!(matches!(refusal(&model("grok-4.7"), &CallFacts { effort, ..chat(&[]) }), Unpriced::Unbounded(_)));
    }
    assert!(input_only.quote(&call(Route::Embeddings, &[]), 10, NOW).is_ok());
    assert!(luna.quote(&tier("auto"), 10, NOW).is_ok());
}

#[test]
fn input_that_bytes_cannot_bound_takes_the_models_limit() {
    let (gpt, none) = (model("gpt-4o"), Images::default());
    let remembered = CallFacts { stored_tokens: Some(700), ..chat(&[Feature::StoredInput]) };
    let bound = |model: &Model, facts: CallFacts, text_bound, images| {
        model.input_bound(&facts, &CallFacts { text_bound, images, ..facts.clone() }.whole_input(&model.name))
    };
    assert_eq!(bound(&gpt, chat(&[]), 100, Images { low: 2, high: 1, auto: 0 }), Ok(100 + 170 + 1445));
    assert_eq!(bound(&gpt, remembered, 100, none), Ok(800));
    assert_eq!(bound(&gpt, chat(&[Feature::StoredInput]), 100, none), Ok(128_000));
    assert_eq!(bound(&gpt, chat(&[]), u64::MAX, none), Ok(128_000));
    assert_eq!(bound(&model("text-embedding-3-small"), call(Route::Embeddings, &[]), 50_000, none), Ok(50_000));
    assert!(bound(&Model { max_input_tokens: None, ..gpt }, chat(&[Feature::Files]), 100, none).is_err());
}

#[test]
fn the_smallest_cap_leaves_room_to_think() {
    let luna = model("gpt-6-luna");
    assert_eq!(luna.min_output_tokens(Route::Chat, None), 2048);
    assert_eq!(luna.min_output_tokens(Route::Chat, Some(Effort::None)), 256);
    assert_eq!(model("gpt-6.2-sol").min_output_tokens(Route::Chat, Some(Effort::None)), 2048);
    assert_eq!(Model { max_output_tokens: Some(100), ..luna.clone() }.min_output_tokens(Route::Chat, None), 100);
    assert_eq!(Model { output_floor: Some(1), ..luna }.min_output_tokens(Route::Responses, None), 16);
}

#[test]
fn a_swap_adapts_the_call_to_its_target() {
    let adapt = |from, to, facts: &CallFacts| model(to).adapt(&model(from), facts).unwrap();
    let effort = |effort| Edits { effort: Some(effort), ..Edits::default() };
    let asking = |effort, features| CallFacts { effort: Some(effort), ..chat(features) };

    let old_style = chat(&[Feature::Tools, Feature::Sampling]);
    assert_eq!(adapt("gpt-4o", "gpt-6-luna", &old_style), Edits { drop_sampling: true, ..effort(Effort::None) });
    assert_eq!(adapt("gpt-4o", "gpt-4o-mini", &old_style), Edits::default());
    assert_eq!(adapt("gpt-4o", "gpt-6.2-sol", &chat(&[])), effort(Effort::Low));
    assert_eq!(adapt("gpt-5", "gpt-6-luna", &asking(Effort::Minimal, &[Feature::Reasoning])), effort(Effort::Low));
    assert_eq!(adapt("gpt-6.2-sol", "gpt-6-luna", &call(Route::Responses, &[Feature::Tools])), Edits::default());
    assert!(adapt("gpt-6-luna", "gpt-4o-mini", &asking(Effort::None, &[])).drop_effort);
}

#[test]
fn a_call_goes_in_its_own_format_where_that_is_spoken() {
    use Route::{Chat, GenerateContent, Messages, Responses};
    let at = |name, host, route, features: &[Feature]| {
        Model { host: Some(host), ..model(name) }.format_for(&call(route, features))
    };
    for (name, host, route, features, format) in [
        ("gpt-4o", ProviderKind::Openai, Responses, &[][..], Responses),
        ("gpt-4o", ProviderKind::Openai, GenerateContent, &[], Chat),
        ("gpt-4o", ProviderKind::Openai, Route::Embeddings, &[], Route::Embeddings),
        ("gpt-5.3-codex", ProviderKind::Openai, Chat, &[], Responses),
        ("gpt-6-luna", ProviderKind::Openai, Messages, &[Feature::Tools], Chat),
        ("gpt-6.2-sol", ProviderKind::Openai, Messages, &[Feature::Tools], Responses),
        ("gpt-6.2-sol", ProviderKind::Openai, Chat, &[Feature::Tools], Chat),
        ("claude-opus-5", ProviderKind::Anthropic, Responses, &[], Messages),
        ("claude-opus-5", ProviderKind::Bedrock, Chat, &[], Messages),
        ("claude-opus-5", ProviderKind::Openrouter, Messages, &[], Chat),
        ("codestral-2508", ProviderKind::Mistral, Responses, &[], Chat),
        ("openai/gpt-oss-120b", ProviderKind::Vertex, GenerateContent, &[], Chat),
        ("gemini-3.5-flash", ProviderKind::Gemini, GenerateContent, &[], GenerateContent),
        ("gemini-3.5-flash", ProviderKind::Gemini, Responses, &[], Chat),
    ] {
        assert_eq!(at(name, host, route, features), format, "{route:?} to {name} on {host:?}");
    }
    let stated = Model { routes: vec![Messages, Chat], states_routes: true, ..model("gpt-4o") };
    assert_eq!([Chat, Responses].map(|route| stated.format_for(&call(route, &[]))), [Chat, Messages]);
    assert_eq!(stated.format_at(ProviderKind::Anthropic, &call(Chat, &[])), Messages);
}

#[test]
fn encrypted_reasoning_ties_a_call_to_its_provider_unless_it_is_translated() {
    let sealed = call(Route::Responses, &[Feature::StoredInput, Feature::OnlyReasoningStored]);
    let on = |name, host: ProviderKind| Model { provider: host.as_str().into(), host: Some(host), ..model(name) };
    let (from, claude) = (on("gpt-6.2-sol", ProviderKind::Openai), on("claude-opus-5", ProviderKind::Anthropic));
    assert!(claude.adapt(&from, &sealed).is_some());
    let bound = |model: &Model| model.input_bound(&sealed, &sealed.whole_input(&model.name)).unwrap();
    assert_eq!((bound(&claude), Some(bound(&from))), (claude.overhead_tokens, from.max_input_tokens));
    assert!(claude.adapt(&from, &call(Route::Responses, &[Feature::StoredInput])).is_none());
    assert!(on("gpt-6-luna", ProviderKind::Azure).adapt(&from, &sealed).is_none());
}

#[test]
fn a_swap_that_would_break_the_call_is_skipped() {
    for (from, to, facts) in [
        ("gpt-4o", "gpt-6.2-sol", chat(&[Feature::Tools])),
        ("gpt-4o", "gpt-6-luna", chat(&[Feature::OutputControls])),
        ("gpt-4o", "gpt-6-luna", CallFacts { n: 2, ..chat(&[]) }),
        ("gpt-4o", "gpt-5.3-codex", CallFacts { cap: Some(15), ..chat(&[]) }),
        ("claude-haiku-4-5", "claude-haiku-5-5", call(Route::Messages, &[Feature::Prefill])),
        ("gpt-4o", "codestral-2508", chat(&[Feature::Vision])),
        ("gpt-4o", "codestral-2508", chat(&[Feature::StoredInput])),
        ("gpt-6-luna", "gpt-4o-mini", chat(&[Feature::Reasoning])),
        ("text-embedding-3-large", "text-embedding-3-small", call(Route::Embeddings, &[])),
    ] {
        assert_eq!(model(to).adapt(&model(from), &facts), None, "{from} to {to}: {facts:?}");
    }
}

#[test]
fn an_effort_step_only_lowers_and_only_to_what_the_model_accepts() {
    let lower = |name, features, current, wanted| model(name).lower_effort(&chat(features), current, wanted);
    assert_eq!(lower("gpt-6-luna", &[], None, Effort::Low), Some(Effort::Low));
    assert_eq!(lower("gpt-6.2-sol", &[], Some(Effort::High), Effort::None), Some(Effort::Low));
    assert_eq!(lower("gpt-6-luna", &[], Some(Effort::Low), Effort::Medium), None);
    assert_eq!(lower("gpt-5.2", &[], None, Effort::Low), None);
    assert_eq!(lower("gpt-5.5", &[Feature::Tools], None, Effort::Low), None);
    assert_eq!(lower("gpt-4o", &[], None, Effort::Low), None);
}

#[test]
fn a_snapshot_finds_its_model_and_keeps_its_name() {
    let catalogue = Catalogue::new(bundled_models().into_values(), |provider| provider == "openai");
    let found = |name| catalogue.get(name).map(|model| model.name.clone());
    assert_eq!(found("gpt-4o-mini-2024-07-18").unwrap(), "gpt-4o-mini");
    assert_eq!(found("gpt-4o-20240806").unwrap(), "gpt-4o");
    assert_eq!(found("gpt-4o-2024-05-13").unwrap(), "gpt-4o-2024-05-13");
    assert_eq!([found("gpt-4o-audio-preview"), found("claude-opus-5"), found("é-ééééé")], [None, None, None]);
    assert_eq!(model("gpt-4o").upstream_name_for("gpt-4o-2024-08-06"), "gpt-4o-2024-08-06");
    assert_eq!(model("gpt-4o-mini").upstream_name_for("gpt-4o-2024-08-06"), "gpt-4o-mini");

    assert!(catalogue.explain_missing("gpt-6-lunar").contains("Did you mean `gpt-6-luna`?"));
    assert!(catalogue.explain_missing("claude-opus-5").contains("provider `anthropic`"));
    assert!(catalogue.explain_missing(&"é".repeat(10_000)).len() < 500);
}

#[test]
fn counting_in_pieces_agrees_with_counting_whole() {
    let prose = "The quick brown fox,  café and 12345 others.\n\n    Then more. ".repeat(200);
    let whole = tiktoken_rs::o200k_base_singleton().count_ordinary(&prose) as u64;
    assert_eq!(Tokenizer::O200kBase.count(&prose), whole);
    assert!(Tokenizer::O200kBase.count(&" ".repeat(1_000_000)) > 1000);
    assert!(Tokenizer::Cl100kBase.count(&"語".repeat(1000)) >= 1000);
}

fn any_rate() -> impl Strategy<Value = Rate> {
    let nanodollars = prop_oneof![Just(0), 0..1_000_000_i64, 0..500_000_000_000_i64];
    nanodollars.prop_map(|nanodollars| Rate::per_million_tokens(Money::from_nanodollars(nanodollars)))
}

prop_compose! {
    fn any_model()(
        (input, output) in (any_rate(), any_rate()),
        cached_input in prop::option::of(any_rate()),
        cache_write in prop::option::of(any_rate()),
        long in prop::option::of((0..400_000_u64, any_rate(), any_rate())),
        (tier, paid) in (1..20_u64, 0..=100_u64),
    ) -> Model {
        let long_context = long.map(|(above, input, output)| LongContext { above, input, output });
        let prices = Prices { input: Some(input), output: Some(output), cached_input, cache_write, long_context, ..Prices::default() };
        let service_tiers = [("auto".into(), Factor::new(tier, 3).unwrap())].into();
        let (prices, paid) = (Prices { service_tiers, ..prices }, Factor::new(paid, 100).unwrap());
        Model { prices, paid, ..Model::new("any".into(), "any".into()) }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn usage_within_the_bounds_never_costs_more_than_the_quote(
        model in any_model(),
        [input, cached, written, written_long, output] in prop::array::uniform5(0..400_000_u64),
        input_slack in prop_oneof![Just(0), 0..400_000_u64],
        long_cache: bool,
    ) {
        let facts = chat(if long_cache { &[Feature::LongCache] } else { &[] });
        let used = Usage {
            cached_input_tokens: cached,
            cache_write_tokens: written,
            long_cache_write_tokens: if long_cache { written_long } else { 0 },
            ..usage(input, output)
        };
        let quote = model.quote(&facts, input + input_slack, NOW).unwrap();
        prop_assert!(model.cost(&facts, &used, NOW) <= quote.total(output));
    }

    #[test]
    fn a_room_buys_the_largest_output_that_fits(model in any_model(), input in 0..400_000_u64, room in 0..1_i64 << 36) {
        let (quote, room) = (model.quote(&chat(&[]), input, NOW).unwrap(), Money::from_nanodollars(room));
        match quote.output_tokens_within(room) {
            None => prop_assert!(quote.total(0) > room),
            Some(tokens) => {
                prop_assert!(quote.total(tokens) <= room);
                prop_assert!(tokens == u64::MAX || quote.total(tokens + 1) > room);
            }
        }
    }
}
