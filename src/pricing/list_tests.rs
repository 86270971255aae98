//! Prices that depend on the hour, or on the kind of token that was cached.

use super::*;
use crate::facts::{CallFacts, Route};
use crate::types::{Time, Units, Usage};

fn facts() -> CallFacts {
    CallFacts { route: Route::Chat, n: 1, ..CallFacts::default() }
}

fn time(text: &str) -> Time {
    serde_json::from_value(text.into()).unwrap()
}

#[test]
fn deepseek_costs_half_outside_its_peak_hours_and_is_always_held_at_peak() {
    let model = bundled_models().remove("deepseek-flash").unwrap();
    let usage = Usage { input_tokens: 1_000_000, output_tokens: 1_000_000, ..Usage::default() };
    // The 4th is a Monday.
    for (at, cost) in [
        ("2027-01-04T00:59:59Z", "$0.75"),
        ("2027-01-04T01:00:00Z", "$1.50"),
        ("2027-01-04T04:00:00Z", "$0.75"),
        ("2027-01-08T09:59:59Z", "$1.50"),
        ("2027-01-08T23:59:59Z", "$0.75"),
        ("2027-01-09T02:00:00Z", "$0.75"),
    ] {
        assert_eq!(model.cost(&facts(), &usage, time(at)).to_string(), cost, "{at}");
        assert_eq!(model.quote(&facts(), 1_000_000, time(at)).unwrap().total(1_000_000).to_string(), "$1.50");
    }
}

#[test]
fn hours_are_read_and_written_alike_and_may_wrap() {
    for (text, inside, outside) in [
        ("Sat-Mon", "2027-01-04T12:00:00Z", "2027-01-05T12:00:00Z"),
        ("Mon-Sun 22:00-02:30", "2027-01-04T02:29:00Z", "2027-01-04T02:30:00Z"),
        ("2027-10-01", "2027-10-01T23:59:00Z", "2027-10-02T00:00:00Z"),
    ] {
        let off_peak = OffPeak { input: None, cached_input: None, output: None, hours: vec![text.parse().unwrap()] };
        assert_eq!(off_peak.hours[0].to_string(), text);
        assert_eq!([inside, outside].map(|at| off_peak.applies_at(time(at))), [true, false], "{text}");
    }
    for text in ["", "Monday", "Mon 10-12", "25:00-26:00", "10:60-11:00"] {
        assert!(text.parse::<Hours>().is_err(), "{text}");
    }
}

#[test]
fn an_import_brings_off_peak_rates_and_a_new_price_without_them_ends_them() {
    let imported = |more: &str| {
        let entry =
            format!(r#"{{"deepseek-flash":{{"litellm_provider":"deepseek","input_cost_per_token":4e-7{more}}}}}"#);
        let mut models = bundled_models();
        serde_json::from_str::<PriceMap>(&entry).unwrap().apply(&mut models, &Default::default(), Time::EPOCH);
        models.remove("deepseek-flash").unwrap().prices.off_peak
    };
    let off_peak = r#","off_peak_pricing":{"input_cost_per_token":1.5e-7,"output_cost_per_token":6e-7,
        "cache_read_input_token_cost":3e-9,"windows":[{"hours_utc":"00:00-00:00","weekdays":[6,7]},
        {"hours_utc":["00:00-01:00","04:00-06:00","10:00-00:00"],"weekdays":[1,2,3,4,5]}]}"#;
    assert_eq!(imported(off_peak), bundled_models()["deepseek-flash"].prices.off_peak);
    assert_eq!(imported(""), None);
}

#[test]
fn an_imported_reranker_is_priced_in_the_unit_that_it_bills() {
    let imported = |query: &str, token: &str| {
        let prices = format!(r#""input_cost_per_query":{query},"input_cost_per_token":{token}"#);
        let map = format!(r#"{{"r":{{"litellm_provider":"groq","mode":"rerank",{prices}}}}}"#);
        let mut models = bundled_models();
        serde_json::from_str::<PriceMap>(&map).unwrap().apply(&mut models, &Default::default(), Time::EPOCH);
        let rates = |model: Model| [model.prices.per_search_unit, model.prices.input].map(|it| Some(it?.picodollars));
        models.remove("r").map(rates)
    };
    assert_eq!(imported("0.002", "0.0"), Some([Some(2_000_000_000), None]));
    assert_eq!(imported("0.0", "5e-8"), Some([None, Some(50_000)]));
    assert_eq!(imported("0.0", "0.0"), None);
}

#[test]
fn cached_audio_and_images_take_their_own_rates() {
    let audio = Units { audio_input_tokens: 8_000_000, ..Units::default() };
    let image = Units { image_input_tokens: 8_000_000, ..Units::default() };
    // Of 10 million tokens, 2 are text and 5 are cached.
    for (name, units, cost) in [
        // 2 × $0.05 + 3 × $0.10 + 5 × $1
        ("gemini-3-flash-preview", audio, "$5.40"),
        // 2 × $0.50 + 5 × $0.10 + 3 × $1
        ("gemini-3-flash-preview", Units { cached_audio_tokens: 5_000_000, ..audio }, "$4.50"),
        // 2 × $1.25 + 3 × $2 + 5 × $8
        ("gpt-image-2", image, "$48.50"),
    ] {
        let usage = Usage { input_tokens: 10_000_000, cached_input_tokens: 5_000_000, units, ..Usage::default() };
        assert_eq!(bundled_models()[name].cost(&facts(), &usage, Time::EPOCH).to_string(), cost, "{name}");
    }
}

#[test]
fn claude_codes_window_suffix_finds_the_model_and_is_not_sent() {
    let catalogue = Catalogue::new(bundled_models().into_values(), |_| true);
    for name in ["claude-opus-5-6", "claude-opus-5-6-20261221"] {
        let asked = format!("{name}[1m]");
        assert_eq!(catalogue.get(&asked).unwrap().upstream_name_for(&asked), name);
    }
}
