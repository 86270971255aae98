//! Bodies that are made to take as much memory as they can.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use spendgate::facts::Route::{self, *};

/// The bounds in `docs/bounds.md` and `docs/translation.md`, less room for what surrounds the repeated text.
const MESSAGES: usize = 200_000 - 10;
const PARTS: usize = 400_000 - 10;
const CALLS: usize = 200_000 - 10;
const TRANSLATED_CALLS: usize = 30_000 - 10;
const TOOLS: usize = 50_000 - 10;
const ANY: usize = usize::MAX;

/// Its name, its route, its template, and the most repeats. What is between `«` and `»` in the template is repeated
/// until the body is full, with each `#` as the number of the repeat.
pub type Shape = (&'static str, Route, &'static str, usize);

#[rustfmt::skip]
pub const SHAPES: &[Shape] = &[
    ("too many messages", Chat, r#""messages":[«{},»{}]"#, ANY),
    ("too many items", Responses, r#""input":[«{"role":"user"},»{}]"#, ANY),
    ("too many parts", Messages, r#""messages":[{"role":"user","content":[«{},»{}]}]"#, ANY),
    ("too many tool calls", Chat, r#""messages":[{"role":"assistant","tool_calls":[«{},»{}]}]"#, ANY),
    ("too many tools", Messages, r#""tools":[«{},»{}]"#, ANY),
    ("too many nested tools", Responses, r#""tools":[«{"type":"namespace","tools":[{},{}]},»{}]"#, ANY),
    ("too many fields", Responses, r#"«"":0,»"input":"a""#, ANY),
    ("too many inputs", Moderations, r#""input":[«"a",»"a"]"#, ANY),
    ("empty messages", Chat, r#""messages":[«{},»{}]"#, MESSAGES),
    ("empty turns", Chat, r#""messages":[«{"role":"user"},»{"role":"user"}]"#, MESSAGES),
    ("tiny turns, chat", Chat, r#""messages":[«{"role":"user","content":"a"},{"role":"assistant","content":"a"},»{"role":"user"}]"#, MESSAGES / 2),
    ("tiny turns, messages", Messages, r#""messages":[«{"role":"user","content":"a"},»{"role":"user"}]"#, MESSAGES),
    ("system messages", Chat, r#""messages":[«{"role":"user"},{"role":"system"},»{"role":"user"}]"#, MESSAGES / 2),
    ("empty parts", Responses, r#""input":[{"role":"user","content":[«0,»0]}]"#, PARTS),
    ("empty texts", Messages, r#""messages":[{"role":"user","content":[«{"type":"text"},»{"type":"text"}]}]"#, PARTS),
    ("empty images", Chat, r#""messages":[{"role":"user","content":[«{"type":"image_url","image_url":""},»{"type":"file","file":{"file_data":""}}]}]"#, PARTS),
    ("cache marks", Chat, r#""messages":[{"role":"user"«,"cache_control":0»}]"#, 250_000),
    ("tool calls, chat", Chat, r##""messages":[{"role":"assistant","tool_calls":[«{"id":"#"},»{}]},{"role":"user"}]"##, CALLS),
    ("named calls, chat", Chat, r#""messages":[«{"role":"assistant","tool_calls":[{"function":{"name":"f"}}]},»{"role":"user"}]"#, TRANSLATED_CALLS),
    ("calls to be signed", Chat, r#""messages":[«{"tool_calls":[{"function":{"name":"f"}}]},»{"role":"user"}]"#, CALLS),
    ("tool calls, messages", Messages, r#""messages":[{"role":"assistant","content":[«{"type":"tool_use","id":"a","name":"f"},»{"type":"text"}]}]"#, TRANSLATED_CALLS),
    ("distinct calls, responses", Responses, r##""input":[«{"type":"function_call","call_id":"#","name":"f"},»{"role":"user"}]"##, TRANSLATED_CALLS),
    ("calls, gemini", GenerateContent, r##""contents":[{"role":"model","parts":[«{"functionCall":{"name":"#"}},»{}]}]"##, TRANSLATED_CALLS),
    ("custom tools in a namespace", Responses, r##""tools":[{"type":"namespace","name":"n","tools":[«{"type":"custom","name":"#"},»{"type":"custom","name":"f"}]}]"##, TOOLS),
    ("Google's schema", GenerateContent, r#""contents":[],"tools":[{"functionDeclarations":[{"name":"f","parameters":{"anyOf":[«{"type":"OBJECT"},»{}]}}]}]"#, ANY),
    ("results, chat", Chat, r#""messages":[«{"role":"tool"},{"role":"user"},»{"role":"user"}]"#, MESSAGES / 2),
    ("results, messages", Messages, r#""messages":[{"role":"user","content":[«{"type":"tool_result"},»{"type":"text"}]}]"#, MESSAGES),
    ("tools, chat", Chat, r#""tools":[«{"function":{"name":"f"}},»{"function":{"name":"f"}}]"#, TOOLS),
    ("tools, messages", Messages, r#""tools":[«{"name":"f"},»{"name":"f"}]"#, TOOLS),
    ("members of a message", Chat, r#""messages":[{«"":0,»"role":"user"}]"#, ANY),
    ("members of an option", Chat, r#""stream_options":{«"":0,»"":0}"#, ANY),
    ("stop sequences", Chat, r#""stop":[«0,»0]"#, ANY),
    ("deep schema", Chat, r#""tools":[{"function":{"name":"f","parameters":{"a":[«[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]],»0]}}}]"#, ANY),
    ("quotes in a tool's input", Messages, r#""messages":[{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f","input":{"a":"«\"»"}}]}]"#, ANY),
    ("quotes in arguments", Chat, r#""messages":[{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"f","arguments":["«\"»"]}}]}]"#, ANY),
    ("line ends between tokens", Chat, "\"messages\":[{\"role\":\"user\"},{\"role\":\"user\",«\n»\"content\":[{\"type\":\"file\",\"file\":{}}]}]", ANY),
    ("one word", Chat, r#""messages":[{"role":"user","content":"«a»"}]"#, ANY),
    ("one text with escapes", Messages, r#""messages":[{"role":"user","content":"a"},{"role":"user","content":"«Line # of a text.\n»"}]"#, ANY),
    ("billing line", Messages, r#""system":"x-anthropic-billing-header:\n«Line # of a text.\n»""#, ANY),
    ("one image", Chat, r#""messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image\/png;base64,«AAAA»"}}]}]"#, ANY),
    ("passages in one text", Chat, r#""messages":[{"role":"user","content":"\n«<d></d>»"}]"#, ANY),
    ("passages in a long text", Chat, r#""messages":[{"role":"user","content":"<d></d><d></d>«Line # of a text.\n»"}]"#, ANY),
    ("passages in parts", Responses, r#""input":[{"role":"user","content":[«"<d></d>",»""]}]"#, PARTS),
    ("stored ids", Responses, r##""file_ids":[«"#",»""]"##, ANY),
    ("short URLs", Responses, r#""url":[«"ws:a",»""]"#, ANY),
    ("long user", Chat, r#""user":"«a»""#, ANY),
    ("long speed", Messages, r#""speed":"«a»""#, ANY),
    ("texts to embed", Embeddings, r#""input":[«"a",»"a"]"#, ANY),
    ("token ids", Completions, r#""prompt":[«0,»0]"#, ANY),
    ("images to edit", ImageEdits, r#""images":[«0,»0]"#, ANY),
    ("speech", Speech, r#""input":"\n«a»""#, ANY),
    ("form with control characters", Transcriptions, "name=prompt\r\n\r\n«\u{1}»", ANY),
    ("form with quotes", Transcriptions, "name=prompt\r\n\r\n\u{1}«\"»", ANY),
    ("form with many headers", Transcriptions, "name=file\r\n«:\n»a:\r\n\r\n", ANY),
    ("form with a file", Transcriptions, "name=file\r\n\r\n«a»", ANY),
    ("one PDF of many values", Chat, r#""messages":[{"role":"user","content":[VALUES_PDF]}]«»"#, 0),
    ("many PDFs that unpack", Chat, r#""messages":[{"role":"user","content":[«SPACES_PDF,»SPACES_PDF]}]"#, ANY),
];

pub const FORM: &str = "multipart/form-data; boundary=b";

/// At most about `bytes` long. It is written in place, so that it leaves no freed memory for the work to reuse.
pub fn body(&(_, route, template, most): &Shape, bytes: usize) -> Vec<u8> {
    let mut template = match route {
        Transcriptions => {
            let part = "--b\r\nContent-Disposition: form-data;";
            format!("{part} name=model\r\n\r\nm\r\n{part} {template}\r\n--b--\r\n")
        }
        _ => format!(r#"{{"model":"m","stream":true,{template}}}"#),
    };
    if template.contains("_PDF") {
        let values = pdf_part("/N 1/First 4", &format!("9 0 [{}]", "<</A 0>>".repeat(240_000)), 1_000_000);
        template =
            template.replace("VALUES_PDF", &values).replace("SPACES_PDF", &pdf_part("", &" ".repeat(1 << 20), 0));
    }
    let (head, rest) = template.split_once('«').expect("a repeated text");
    let (repeated, tail) = rest.split_once('»').expect("a repeated text");
    let mut body = Vec::with_capacity(bytes + 2 * template.len());
    body.extend(head.as_bytes());
    let numbered = repeated.split_once('#');
    for number in 0..most {
        match numbered {
            _ if body.len() >= bytes => break,
            Some((before, after)) => body.extend(format!("{before}{number}{after}").as_bytes()),
            None => body.extend(repeated.as_bytes()),
        }
    }
    body.extend(tail.as_bytes());
    body
}

/// A chat part with a PDF of one page, whose content is a packed stream with these keys.
fn pdf_part(keys: &str, content: &str, padding: usize) -> String {
    let start = format!(
        "%PDF-1.7\n{}\n1 0 obj<</Type/Page/Contents 2 0 R>>\n2 0 obj<</Filter/FlateDecode{keys}>>stream\n",
        " ".repeat(padding)
    );
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(content.as_bytes(), 6);
    let data = BASE64_STANDARD.encode([start.as_bytes(), &packed, b"\nendstream"].concat());
    format!(r#"{{"type":"file","file":{{"file_data":"data:application/pdf;base64,{data}"}}}}"#)
}
