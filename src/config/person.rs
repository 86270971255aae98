//! Whom a token or a sign-in names.

use serde::{Deserialize, Serialize};

use crate::types::{Key, Name};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub user: Name,
    pub org: Option<Name>,
    pub plan: Option<Name>,
}

impl Person {
    /// The name of all their tokens, and of all the keys that they make. `per: key` limits and shares count by name, so
    /// they share those with nobody else, and can't get more by taking another token.
    pub fn key_name(&self) -> Name {
        compact_str::format_compact!("user:{}", self.user)
    }

    /// The user key that a token of theirs stands for.
    pub fn key(&self) -> Key {
        let Self { user, org, plan } = self.clone();
        Key { name: self.key_name(), user: Some(user), org, plan, ..Key::default() }
    }
}
