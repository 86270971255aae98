//! The bounds of a rerank, and the usage of each server that has the route.

use super::*;
use crate::facts::Route::Rerank;
use crate::facts::Shortening;
use crate::pricing::Tokenizer;

fn rerank(query: impl Into<Value>, documents: impl Into<Value>) -> Request {
    read(Rerank, json!({ "query": query.into(), "documents": documents.into(), "top_n": 1 }))
}

#[test]
fn the_query_counts_once_for_each_document() {
    let request = rerank(" word".repeat(200), vec!["a"; 50]);
    assert!((50 * 1000..50 * 1200).contains(&request.facts().text_bound));
    let tokenizer = Some(Tokenizer::O200kBase);
    assert!((50 * 200..50 * 210).contains(&request.count_input(tokenizer)));
    assert!(request.shorten(Shortening::default(), None, None).1.text_bound > 50 * 1000);

    let pictures = rerank(json!({ "image": "https://a.example/q.png" }), json!(["a", { "image": "AAAA" }, "b"]));
    assert_eq!(pictures.facts().images.auto, 4);
}

#[test]
fn search_units_are_bounded_by_bytes_and_estimated_by_tokens() {
    let units = |query_bytes: usize, documents: usize, bytes: usize| {
        let request = rerank("q".repeat(query_bytes), vec!["d".repeat(bytes); documents]);
        (request.facts().units.search_units, request.facts().usual_search_units)
    };
    assert_eq!([units(10, 0, 0), units(10, 100, 400), units(10, 101, 400)], [(1, 1), (1, 1), (2, 2)]);
    assert_eq!([units(10, 100, 1600), units(1000, 100, 10)], [(4, 1), (3, 1)]);
}

#[test]
fn what_has_no_bound_is_refused() {
    let video = json!({ "content": [{ "type": "video_url", "video_url": { "url": "https://a.example" } }] });
    for mut fields in [
        json!({ "documents": ["a"] }),
        json!({ "query": "q" }),
        json!({ "query": ["q", "r"], "documents": ["a"] }),
        json!({ "query": "q", "documents": ["a"], "texts": ["b"] }),
        json!({ "query": "q", "documents": [video] }),
        json!({ "query": "q", "documents": vec![""; 100_001] }),
    ] {
        fields["model"] = "m".into();
        assert!(try_read(Rerank, &fields.to_string()).is_err());
    }
}

#[test]
fn each_servers_usage_is_read() {
    let reader = outgoing(&rerank("q", json!(["a"])), Edits::default()).reader;
    let usage = |reply: Value| plain(&reader, &reply).1.usage.map(|it| (it.input_tokens, it.units.search_units));
    let cohere =
        |billed: Value| json!({ "results": [], "meta": { "billed_units": billed, "tokens": { "input_tokens": 9 } } });
    assert_eq!(usage(cohere(json!({ "search_units": 2.0 }))), Some((0, 2)));
    assert_eq!(usage(cohere(json!({ "input_tokens": 30 }))), Some((30, 0)));
    assert_eq!(usage(json!({ "data": [], "usage": { "total_tokens": 30 } })), Some((30, 0)));
    assert_eq!(usage(json!({ "results": [], "usage": { "prompt_tokens": 30, "search_units": 1 } })), Some((30, 1)));
    assert_eq!(usage(json!([{ "index": 0, "score": 0.5 }])), None);
    assert!(reader.read_plain("{}".into()).is_err());
}

#[test]
fn a_documents_own_fields_name_nothing_stored() {
    let own = json!({ "text": "a", "file_id": "f1", "source": { "container": "c1" } });
    assert_eq!(rerank(own.clone(), json!([own])).named_ids().unwrap(), []);
    let picture = json!({ "image": { "file_id": "f2" } });
    assert_eq!(rerank("q", json!([picture])).named_ids().unwrap()[0].0, "f2");
}
