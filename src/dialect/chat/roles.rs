//! Rewriting a conversation's system messages for a provider that is stricter about them than OpenAI. A task's
//! instructions, a swap or a fallback can bring it one that it would refuse.

use bytes::Bytes;

use crate::dialect::json::{ByteRange, Json, JsonWriter, Malformed, rewrite};
use crate::vendors::SystemRule;

/// A body that meets the rule already is returned as it is.
pub fn fit_system_messages(body: Bytes, rule: SystemRule) -> Result<Bytes, Malformed> {
    let [messages] = Json::parse_members(&body, ["messages"])?;
    let is_system = |role: Json| role.is("system") || role.is("developer");
    let is_plain_system = |message: &Json| is_system(message.get("role")) && texts(*message).all(Json::is_string);
    let leading = messages.items().take_while(|message| rule == SystemRule::OnlyFirst && is_plain_system(message));
    let merged = merge(&body, leading.clone());

    let fitted = rewrite(&body, |replace| {
        merged.iter().for_each(|(span, json)| replace(span.clone(), json));
        let mut is_too_late = merged.is_some();
        for [role] in messages.each(["role"]).skip(merged.as_ref().map_or(0, |_| leading.clone().count())) {
            if let Some(span) = role.span_in(&body).filter(|_| is_system(role) && (is_too_late || role.is("developer")))
            {
                replace(span, if is_too_late { br#""user""# } else { br#""system""# });
            }
            is_too_late |= rule == SystemRule::OnlyFirst || rule == SystemRule::BeforeAnswers && role.is("assistant");
        }
    });
    Ok(fitted.unwrap_or_else(|| body.clone()))
}

/// One system message to stand for several neighbours, and the range that they take. `None` if there is at most one.
fn merge<'a>(body: &[u8], messages: impl Iterator<Item = Json<'a>> + Clone) -> Option<(ByteRange, Bytes)> {
    let span = messages.clone().next()?.span_in(body)?.start..messages.clone().skip(1).last()?.span_in(body)?.end;
    let mut merged = JsonWriter::for_request(span.len());
    merged.begin_object().put_word("role", "system").key("content");
    merged.joined(messages.flat_map(texts).map(|text| text.text().raw), r"\n\n").end_object();
    Some((span, merged.finish()))
}

/// A message's content if that is a string, and else the `text` of each of its parts.
fn texts(message: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let content = message.get("content");
    content.is_string().then_some(content).into_iter().chain(content.each(["text"]).map(|[text]| text))
}
