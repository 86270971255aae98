//! One seed's exchange: a request, the provider's reply, and the next turn that the client builds on it.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use spendgate::dialect::{Outgoing, ReplySummary, Request};
use spendgate::facts::{Edits, Route};
use spendgate::vendors::ProviderKind;

use crate::conversation::{Choice, Conversation, Generator, Input, Turn};
use crate::format::{Answer, ToolCall, Usage, format_of};
use crate::json::Json;
use crate::prompt::Prompt;
use crate::sse;
use crate::targets::{SETTINGS, Target};

struct Exchange {
    caller: Route,
    target: Target,
    conversation: Conversation,
    is_stream: bool,
    generator: Generator,
    /// The ids of the calls that the client has received.
    ids: HashSet<String>,
    /// The request, what was sent for it, the reply and what was relayed, as far as the turn has got.
    log: Vec<String>,
}

pub fn play(caller: Route, target: Target, seed: u64) -> Result<()> {
    let mut generator = Generator::new(format_of(caller).allowed(), seed);
    let (conversation, is_stream) = (generator.conversation(), generator.rng.bool());
    let mut exchange =
        Exchange { caller, target, conversation, is_stream, generator, ids: <_>::default(), log: vec![] };
    exchange.run().with_context(|| exchange.log.join("\n"))
}

impl Exchange {
    fn is_translated(&self) -> bool {
        self.caller != self.target.route
    }

    fn run(&mut self) -> Result<()> {
        let mut has_signed_calls = false;
        for _ in 0..3 {
            let (outgoing, prompt) = self.send()?;
            // Chat has no field for a signature.
            ensure!(prompt.signed > 0 || !has_signed_calls || self.caller == Route::Chat, "signed reasoning is lost");
            let (written, expected) = self.make_answer(&prompt)?;
            let (heard, items) = self.relay(&outgoing, &written)?;
            self.check_answer(&heard, expected)?;
            let is_prefill = matches!(self.conversation.turns.last(), Some(Turn::Assistant { .. }));
            if heard.calls.is_empty() || is_prefill {
                break;
            }
            has_signed_calls = written.reasoning.is_some() && format_of(self.target.route).signature().is_some();
            let results = self.generator.results(&heard.calls);
            self.conversation.turns.extend([Turn::Echo { items, text: heard.text, calls: heard.calls }, results]);
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(Outgoing, Prompt)> {
        let mut body = format_of(self.caller).write_request(&self.conversation, &mut self.generator.rng);
        body.put("model", self.target.model);
        body.put("stream", self.is_stream.then_some(true));
        body.put(
            "stream_options",
            (self.is_stream && self.caller == Route::Chat).then(|| json!({ "include_usage": true })),
        );
        self.log = vec![format!("request: {body}")];

        let model = SETTINGS.config.catalogue.get(self.target.model).unwrap();
        let quirks = SETTINGS.config.providers[&model.provider].quirks(&model);
        let request = Request::read(self.caller, body.to_string().into())?;
        let outgoing = request.outgoing(&model, &quirks, &Edits::default())?;
        self.log.push(format!("sent: {}", String::from_utf8_lossy(&outgoing.body)));
        ensure!(outgoing.route == self.target.route, "sent on the wrong route: {:?}", outgoing.route);
        let sent: Value = serde_json::from_slice(&outgoing.body)?;
        let prompt = format_of(self.target.route).read_request(&sent, &self.target)?;
        if self.is_translated() {
            prompt.check_unique_ids()?;
        }
        prompt.check_carries(&self.conversation)?;
        self.check_options(&prompt)?;
        Ok((outgoing, prompt))
    }

    /// An option must be kept if the target takes it.
    fn check_options(&self, prompt: &Prompt) -> Result<()> {
        let (conversation, Target { route, is_recent, .. }) = (&self.conversation, self.target);
        let kept = conversation.temperature.filter(|&it| it <= 1.0 && !is_recent);
        ensure!(kept.is_none() || prompt.temperature == kept, "the temperature is lost");
        if matches!(conversation.choice, Some(Choice::Tool(_))) && !(is_recent && route == Route::Messages) {
            let forced = &prompt.declared(&conversation.callable()[0])?.name;
            ensure!(prompt.forced_tool.as_ref() == Some(forced), "the forced tool is lost");
        }
        Ok(())
    }

    /// An answer as the provider writes it, and as the client should hear it.
    fn make_answer(&mut self, prompt: &Prompt) -> Result<(Answer, Answer)> {
        let (generator, tools) = (&mut self.generator, &self.conversation.callable());
        let ids = match (self.target.route, self.target.kind) {
            (Route::GenerateContent, _) => generator.pick(&["", "fc-#"]),
            (Route::Messages, _) => "toolu_#",
            (_, ProviderKind::Ollama) => generator.pick(&["", "call_0", "functions.look:#"]),
            _ => "call_#",
        };
        let (mut written, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..generator.rng.usize(..=tools.len()) {
            let tool = generator.pick(tools);
            let (call, declared) = (tool.call(generator.id(ids), generator.text()), prompt.declared(&tool)?);
            let mut input = call.input.clone();
            if tool.input == Input::Text && !declared.is_custom {
                let property = declared.schema["properties"].as_object().and_then(|it| it.keys().next());
                input = json!({ property.context("a custom tool's function takes no text")?: input });
            }
            let (name, namespace) = (declared.name.clone(), declared.namespace.clone());
            written.push(ToolCall { id: call.id.clone(), name, namespace, input });
            expected.push(call);
        }
        let input = generator.rng.u64(200..900);
        let (stops, has_calls) = (&self.conversation.stops, !written.is_empty());
        let has_text = !has_calls || (stops.is_empty() && generator.rng.bool());
        let answer = Answer {
            reasoning: self.conversation.wants_reasoning.then(|| generator.text()),
            text: if has_text { generator.text() } else { String::new() },
            is_cut: !has_calls && stops.is_empty() && generator.one_in(4),
            usage: Usage { input, cached: generator.pick(&[0, input / 2]), output: generator.rng.u64(100..200) },
            calls: written,
        };
        // The provider obeys the stop sequences that it was sent, and the client expects all of its own to work.
        let sent_stops = prompt.stops.items().iter().chain([&prompt.stops]).filter_map(Value::as_str);
        let expected = Answer { text: until(&answer.text, stops.iter().copied()), calls: expected, ..answer.clone() };
        Ok((Answer { text: until(&answer.text, sent_stops), ..answer }, expected))
    }

    /// Passes the answer through the gateway to the client. A stream arrives cut at random bytes.
    fn relay(&mut self, outgoing: &Outgoing, answer: &Answer) -> Result<(Answer, Vec<Value>)> {
        let (client, server, rng) = (format_of(self.caller), format_of(self.target.route), &mut self.generator.rng);
        let written = match self.is_stream {
            true => sse::write(&server.write_stream(answer, rng), rng),
            false => server.write_reply(answer).to_string(),
        };
        self.log.push(format!("reply: {written}"));
        let (mut rest, mut relayed) = (Bytes::from(written), Vec::new());
        let (last, summary) = if self.is_stream {
            let (mut watcher, longest) = (outgoing.reader.watch_stream(), [9, 300, 100_000][rng.usize(..3)]);
            while !rest.is_empty() {
                relayed.extend(watcher.push(rest.split_to(rng.usize(1..longest).min(rest.len())))?);
            }
            watcher.finish()
        } else {
            outgoing.reader.read_plain(rest)?
        };
        let relayed = String::from_utf8([&relayed[..], &last].concat())?;
        self.log.push(format!("relayed: {relayed}"));
        check_metering(&summary, answer)?;
        let reply = if self.is_stream { client.assemble(&sse::read(&relayed)?)? } else { relayed.parse()? };
        client.read_reply(&reply)
    }

    fn check_answer(&mut self, heard: &Answer, mut expected: Answer) -> Result<()> {
        // Gemini's calls need no ids.
        if self.is_translated() && self.caller != Route::GenerateContent {
            let mut ids = heard.calls.iter().map(|call| call.id.clone());
            ensure!(ids.all(|id| !id.is_empty() && self.ids.insert(id)), "a reply's id is blank or repeated");
        }
        expected.calls.iter_mut().zip(&heard.calls).for_each(|(expected, heard)| expected.id.clone_from(&heard.id));
        ensure!(heard.text == expected.text, "the answer's text is changed: {heard:?}");
        ensure!(heard.calls == expected.calls, "the answer's calls are changed: {heard:?}");
        ensure!(heard.usage == expected.usage, "the answer's usage is changed: {heard:?}");
        ensure!(heard.is_cut == expected.is_cut, "the answer's ending is changed: {heard:?}");
        // A signature may travel in reasoning with no text.
        let reasoning = heard.reasoning.clone().filter(|text| !text.is_empty());
        ensure!(reasoning == expected.reasoning, "the answer's reasoning is changed: {heard:?}");
        Ok(())
    }
}

fn check_metering(summary: &ReplySummary, answer: &Answer) -> Result<()> {
    ensure!(summary.complete && summary.failure.is_none(), "a whole reply is taken as broken: {summary:?}");
    let metered = summary.usage.as_ref().map(|usage| Usage {
        input: usage.input_tokens,
        cached: usage.cached_input_tokens,
        output: usage.output_tokens,
    });
    ensure!(metered == Some(answer.usage) && summary.hit_cap == answer.is_cut, "it is metered wrongly: {summary:?}");
    Ok(())
}

fn until<'a>(text: &str, stops: impl Iterator<Item = &'a str>) -> String {
    text[..stops.filter_map(|stop| text.find(stop)).min().unwrap_or(text.len())].to_owned()
}
