//! A lint for an app's source: the ways in which it could reach a provider without the gateway.

use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::WalkBuilder;
use regex::Regex;
use serde::Serialize;

use crate::vendors::ProviderKind;

const IGNORE_FILE: &str = ".spendgateignore";
const WAIVER: &str = r"(?i)spendgate[:-] ?(?:allow|ignore)";
const MAX_FILE_BYTES: u64 = 16_000_000;
/// The most bytes of a client constructor's arguments that are read.
const MAX_ARGUMENT_BYTES: usize = 4096;

/// Provider hosts, in addition to those in the table of provider kinds.
const OTHER_HOSTS: &str = r"\.openai\.azure\.com|\.services\.ai\.azure\.com|\.api\.openai\.com|aiplatform\.googleapis\.com|aiplatform\.[a-z]+\.rep\.googleapis\.com|bedrock-runtime\.[a-z0-9-]+\.amazonaws\.com|bedrock-mantle\.[a-z0-9-]+\.api\.aws|api\.(?:together\.(?:xyz|ai)|fireworks\.ai|cohere\.(?:com|ai)|perplexity\.ai)";
/// Provider keys: OpenAI's, whose shape Anthropic, DeepSeek and OpenRouter share, then Groq's, xAI's and Google's.
const KEY: &str = r"\b(?:sk-[A-Za-z0-9_-]{20,}|gsk_[A-Za-z0-9]{20,}|xai-[A-Za-z0-9]{20,}|AIza[A-Za-z0-9_-]{35})";
const CLIENT: &str = r"\b(?:(?:Async|Chat|create)?(?:Azure)?(?:OpenAI|Anthropic|Groq|Mistral|GoogleGenerativeAI)(?:Embeddings|Client|::Client\.new|OkHttpClient(?:Async)?\.fromEnv)?|(?:openai|anthropic)\.(?:New|Async)?Client|openai\.DefaultConfig|genai\.Client|GoogleGenAI)\(";
/// Text that doesn't count as giving a base URL: a comment at the end of a line, or an argument set to null.
const NO_ARGUMENT: &str = r"\s(?:#|//)\s.*|\w+\s*[=:]\s*(?:None|null|undefined|nil)\b";
const BASE_URL: &str = r"(?i)base_?ur[il]|api_base|uri_base|api_url|server_?url|endpoint";
/// Text that mentions a client without creating one: a comment or a definition.
const NOT_CODE: &str = r"^\s*(?:#|//|\*|/\*|--)|\b(?:class|def|function|interface|func) $";
const PROSE_EXTENSIONS: [&str; 4] = ["md", "mdx", "rst", "txt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bypass {
    ProviderAddress,
    ProviderKey,
    ClientWithoutBaseUrl,
}

impl Bypass {
    pub const fn advice(self) -> &'static str {
        match self {
            Self::ProviderAddress => "a provider's address: call the gateway instead",
            Self::ProviderKey => "a provider's key: revoke it, and use a spendgate key",
            Self::ClientWithoutBaseUrl => "an SDK client with no base URL: point it at the gateway",
        }
    }
}

/// One finding. It holds none of the file's text, which may be a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Suspect {
    pub file: String,
    pub line: usize,
    pub kind: Bypass,
}

#[derive(Debug, Default)]
pub struct Audit {
    pub files_read: usize,
    pub suspects: Vec<Suspect>,
    /// What couldn't be read, and why.
    pub unread: Vec<String>,
}

struct Patterns {
    address: Regex,
    key: Regex,
    client: Regex,
    base_url: Regex,
    no_argument: Regex,
    not_code: Regex,
    waiver: Regex,
}

/// Scans every file under `root`, blocking the thread. Hidden files such as `.env` are read, unless an ignore file
/// lists them.
pub fn audit(root: &Path) -> Result<Audit, regex::Error> {
    let patterns = Patterns::new()?;
    let mut walk = WalkBuilder::new(root);
    // A developer's global ignore file must not change the result.
    walk.hidden(false).git_global(false).add_custom_ignore_filename(IGNORE_FILE);
    // Nor must an ignore file above the project, so parents are read only inside a repository.
    let is_in_repository = root.canonicalize().is_ok_and(|root| root.ancestors().any(|it| it.join(".git").exists()));
    walk.require_git(is_in_repository).parents(is_in_repository);
    let mut audit = Audit::default();
    for entry in walk.filter_entry(|entry| entry.file_name() != ".git").build() {
        match entry {
            Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                audit.read(entry.into_path(), &patterns)
            }
            Ok(_) => {}
            Err(error) => audit.unread.push(error.to_string()),
        }
    }
    audit.suspects.sort();
    audit.suspects.dedup();
    Ok(audit)
}

impl Audit {
    fn read(&mut self, path: PathBuf, patterns: &Patterns) {
        let file = patterns.key.replace_all(&path.to_string_lossy(), "[key]").into_owned();
        let bytes = fs::metadata(&path).and_then(|about| match about.len() {
            0..=MAX_FILE_BYTES => fs::read(&path),
            _ => Err(io::Error::other(format!("it is over {MAX_FILE_BYTES} bytes"))),
        });
        let bytes = match bytes {
            Ok(bytes) => bytes,
            Err(error) => return self.unread.push(format!("{file}: {error}")),
        };
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if !text.contains('\0') {
            let is_prose = path.extension().is_some_and(|found| PROSE_EXTENSIONS.iter().any(|prose| found == *prose));
            self.files_read += 1;
            let found = patterns.find(&text, is_prose).into_iter();
            self.suspects.extend(found.map(|(line, kind)| Suspect { file: file.clone(), line, kind }));
        }
    }
}

impl Patterns {
    fn new() -> Result<Self, regex::Error> {
        let urls = ProviderKind::ALL.into_iter().filter_map(|kind| kind.facts().base_url);
        let hosts: Vec<_> =
            urls.filter_map(|url| url.strip_prefix("https://")?.split('/').next()).map(regex::escape).collect();
        Ok(Self {
            address: Regex::new(&format!(r"(?i-u)\b(?:{}|{OTHER_HOSTS})\b", hosts.join("|")))?,
            key: Regex::new(KEY)?,
            client: Regex::new(CLIENT)?,
            base_url: Regex::new(BASE_URL)?,
            no_argument: Regex::new(NO_ARGUMENT)?,
            not_code: Regex::new(NOT_CODE)?,
            waiver: Regex::new(WAIVER)?,
        })
    }

    /// The bypasses in one file's text, each with its line number.
    fn find(&self, text: &str, is_prose: bool) -> Vec<(usize, Bypass)> {
        let (mut found, mut start, mut is_waived_from_above) = (Vec::new(), 0, false);
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            let waiver = self.waiver.find(line);
            if waiver.is_none() && !is_waived_from_above {
                // Words with hyphens, such as a CSS class or `sk-your-api-key-goes-here`, are no key.
                let is_key = |key: regex::Match<'_>| {
                    key.as_str().split(['-', '_']).any(|part| part.len() >= 16) || key.len() >= 64
                };
                let lacks_url = |client: regex::Match<'_>| {
                    let arguments = arguments(&text[start + client.end()..]);
                    let code = arguments.lines().filter(|line| !self.not_code.is_match(line));
                    !self.not_code.is_match(&line[..client.start()])
                        && !code.into_iter().any(|line| self.base_url.is_match(&self.no_argument.replace_all(line, "")))
                        && !self.waiver.is_match(arguments)
                };
                let kinds = [
                    (Bypass::ProviderAddress, self.address.is_match(line)),
                    (Bypass::ProviderKey, self.key.find_iter(line).any(is_key)),
                    (Bypass::ClientWithoutBaseUrl, !is_prose && self.client.find_iter(line).any(lacks_url)),
                ];
                found.extend(kinds.into_iter().filter(|(_, is_found)| *is_found).map(|(kind, _)| (number, kind)));
            }
            // A waiver on a line of its own is for the next line.
            is_waived_from_above = waiver.is_some_and(|waiver| !line[..waiver.start()].contains(char::is_alphanumeric));
            start += line.len();
        }
        found
    }
}

/// The text up to the bracket that closes a call.
fn arguments(after_bracket: &str) -> &str {
    let text = &after_bracket[..after_bracket.floor_char_boundary(MAX_ARGUMENT_BYTES)];
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    });
    &text[..end.unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use super::Bypass::*;
    use super::*;

    #[test]
    fn finds_each_way_round_the_gateway_and_nothing_else() {
        let key = format!("KEY=sk-proj-{}", "a1B2".repeat(10));
        let cases: [(&str, &[(usize, Bypass)]); 18] = [
            ("\nfetch('https://API.openai.com/v1')", &[(2, ProviderAddress)]),
            ("https://acme.openai.azure.com and api.x.airline.com", &[(1, ProviderAddress)]),
            ("https://api.x.airline.com https://platform.openai.com/docs", &[]),
            (&key, &[(1, ProviderKey)]),
            ("class='sk-folding-cube-spinner-large' key='sk-your-api-key-goes-here'", &[]),
            ("a = OpenAI(api_key=key())\nb = OpenAI(base_url=url)", &[(1, ClientWithoutBaseUrl)]),
            ("new Anthropic({\n  apiKey: get(),\n  baseURL: url,\n})", &[]),
            ("AsyncOpenAI(\n  # base_url=url,\n)", &[(1, ClientWithoutBaseUrl)]),
            ("openai.NewClient(option.WithBaseURL(url)); openai.NewClient()", &[(1, ClientWithoutBaseUrl)]),
            ("OpenAI(base_url='https://api.openai.com/v1')", &[(1, ProviderAddress)]),
            ("# OpenAI() reads the key\nclass OpenAI(Base):\nFakeOpenAI()", &[]),
            ("OpenAI()  # spendgate: allow\nOpenAI()", &[(2, ClientWithoutBaseUrl)]),
            ("// spendgate: allow, for moderation\r\nnew OpenAI()\r\nnew OpenAI()", &[(3, ClientWithoutBaseUrl)]),
            ("<p>Powered by OpenAI (GPT-5)</p>", &[]),
            ("OpenAI(base_url=None)", &[(1, ClientWithoutBaseUrl)]),
            ("OpenAI(\n  key,  # base_url=url\n)", &[(1, ClientWithoutBaseUrl)]),
            ("OpenAIOkHttpClient.fromEnv()", &[(1, ClientWithoutBaseUrl)]),
            ("OpenAI(\n  key,  # spendgate: allow\n)", &[]),
        ];
        let patterns = Patterns::new().unwrap();
        for (text, expected) in cases {
            assert_eq!(patterns.find(text, false), expected, "{text}");
        }
    }
}
