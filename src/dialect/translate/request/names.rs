//! Tool names and call ids that a provider accepts, and the way back to the caller's.
//!
//! Each is worked out from the conversation alone, so that it is the same on every turn and the cached prefix holds.

use std::hash::BuildHasher;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use compact_str::format_compact;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use twox_hash::XxHash3_64;

use super::target::Rules;
use crate::dialect::json::Json;
use crate::types::Name;

/// OpenAI's and Google's limit.
const MAX_NAME_BYTES: usize = 64;
const HASH_BYTES: usize = "_01234567".len();
/// Starts an id that is another in base64.
const ENCODED_ID: &str = "call_b64_";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToolName {
    pub namespace: Name,
    pub name: Name,
}

/// A tool as the caller offered it.
#[derive(Clone, Debug)]
pub struct Offered {
    pub name: ToolName,
    pub is_custom: bool,
}

/// What a reply needs in order to give the caller its own names, and ids that it hasn't seen.
#[derive(Debug, Default)]
pub struct Renamed {
    /// The tools that are custom or have another name at the provider, by that name.
    tools: HashMap<Name, Offered>,
    /// Hashes of the conversation's call ids.
    ids: HashSet<u64>,
}

/// Gives out the names and ids of one request.
pub(super) struct Namer {
    pub renamed: Renamed,
    /// Whether a name may start with a digit or a hyphen.
    takes_any_start: bool,
    names: HashMap<ToolName, Name>,
    taken_names: HashSet<Name>,
    taken_ids: HashSet<Name>,
}

impl ToolName {
    pub fn new(namespace: Json, name: Json) -> Self {
        Self { namespace: namespace.text().decode().into(), name: name.text().decode().into() }
    }

    pub fn plain(name: Json) -> Self {
        Self::new(Json::NULL, name)
    }
}

impl Renamed {
    pub fn tool(&self, sent_name: &str) -> Option<&Offered> {
        self.tools.get(sent_name)
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.ids.contains(&FixedState::default().hash_one(id))
    }
}

impl Namer {
    pub fn new(takes_any_start: bool) -> Self {
        let (renamed, names, taken_names, taken_ids) = Default::default();
        Self { renamed, takes_any_start, names, taken_names, taken_ids }
    }

    /// Replaces a tool's name with the provider's for it. The first tool to ask for a name gets it.
    pub fn rename(&mut self, tool: &mut ToolName, is_custom: bool) {
        let sent = match self.names.get(tool) {
            Some(sent) => sent.clone(),
            None => self.new_name(tool, is_custom),
        };
        *tool = ToolName { namespace: Name::default(), name: sent };
    }

    fn new_name(&mut self, tool: &ToolName, is_custom: bool) -> Name {
        let mut sent = match tool.namespace.as_str() {
            "" => tool.name.clone(),
            namespace => format_compact!("{namespace}__{}", tool.name),
        };
        let starts_well = self.takes_any_start || sent.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
        if !is_plain(&sent, MAX_NAME_BYTES) || !starts_well || self.taken_names.contains(&sent) {
            sent = shortened(&sent, XxHash3_64::oneshot(format!("{}\n{}", tool.namespace, tool.name).as_bytes()));
        }
        self.taken_names.insert(sent.clone());
        self.names.insert(tool.clone(), sent.clone());
        if sent != tool.name || is_custom {
            self.renamed.tools.insert(sent.clone(), Offered { name: tool.clone(), is_custom });
        }
        sent
    }

    /// Replaces a call's id with one that is unique, and that the provider takes.
    pub fn fit_id(&mut self, id: &mut Name, rules: &Rules) {
        self.renamed.ids.insert(FixedState::default().hash_one(id.as_str()));
        let original = decode_id(id).filter(|_| rules.takes_own_ids);
        let max_bytes = original.as_ref().map_or(rules.max_id_bytes, |original| original.len().max(rules.max_id_bytes));
        let mut sent = original.unwrap_or_else(|| id.chars().map(plain_character).collect());
        let mut seed = self.taken_ids.len() as u64;
        while !(1..=max_bytes).contains(&sent.len()) || self.taken_ids.contains(&sent) {
            sent = format_compact!("call_{:016x}", XxHash3_64::oneshot_with_seed(seed, id.as_bytes()));
            seed += 1 << 32;
        }
        self.taken_ids.insert(sent.clone());
        *id = sent;
    }
}

/// A provider's call id in the characters that every format takes. Its own model gets the original back, since some,
/// such as Kimi, read meaning in their ids.
pub fn encode_id(id: &str) -> Name {
    if is_plain(id, usize::MAX) { id.into() } else { format_compact!("{ENCODED_ID}{}", BASE64.encode(id)) }
}

fn decode_id(id: &str) -> Option<Name> {
    Name::from_utf8(BASE64.decode(id.strip_prefix(ENCODED_ID)?).ok()?).ok()
}

fn is_plain(name: &str, max_bytes: usize) -> bool {
    name.len() <= max_bytes && name.chars().all(|character| plain_character(character) == character)
}

fn plain_character(character: char) -> char {
    if character.is_ascii_alphanumeric() || character == '-' { character } else { '_' }
}

/// Keeps both ends of a long name, since the start says whose tool it is and the end says what it does.
fn shortened(name: &str, hash: u64) -> Name {
    let lead = if name.starts_with(|it: char| it.is_ascii_alphabetic()) { None } else { Some('_') };
    let mut plain: String = lead.into_iter().chain(name.chars().map(plain_character)).collect();
    let room = MAX_NAME_BYTES - HASH_BYTES;
    if plain.len() > room {
        plain.replace_range(room / 3..plain.len() - (room - room / 3 - 1), "_");
    }
    format_compact!("{plain}_{:08x}", hash as u32)
}
