//! What the import has to say about one setting.

use serde::Serialize;

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// Some calls fail, or are charged wrongly, until this is done.
    ToDo,
    /// A limit or a restriction that no longer applies.
    LimitLeftOut,
    LeftOut,
    /// It was carried over, but works differently.
    Changed,
}

/// It never holds a value that could be a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub file: String,
    pub line: u64,
    /// The path to it, such as `model_list[0].litellm_params.rpm`.
    pub setting: String,
    pub advice: String,
}
