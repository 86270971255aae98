//! What all callers of one process have in common, shared out so that none of them can take it all.

mod pacing;
mod pool;
mod rates;
mod text_work;
mod turns;

use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::HashMap;

pub use self::pacing::RefusalPacer;
pub use self::pool::{Pool, Share};
pub use self::rates::Rates;
pub use self::text_work::{MAX_BYTES_IN_PLACE, TextWork};
pub use self::turns::Turns;
use crate::limits::Caller;
use crate::types::{Name, Subject};

/// Who a request is from. A user has a share, and so has a key, since an app key can name any number of users.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Principal {
    pub key: Name,
    /// `None` until the body of an app's call has said who it is for.
    pub user: Option<Name>,
}

impl Principal {
    pub fn of(caller: &Caller) -> Self {
        Self { key: caller.key.as_ref().map(|key| key.name.clone()).unwrap_or_default(), user: caller.user.clone() }
    }

    fn user_subject(&self) -> Option<Subject> {
        self.user.clone().map(Subject::User)
    }

    fn key_subject(&self) -> Subject {
        Subject::Key(self.key.clone())
    }
}

/// The value that all who are at work for `key` share, made anew if nobody is. Dead entries go before the map grows.
pub fn shared_by<K: Hash + Eq, T>(live: &mut HashMap<K, Weak<T>>, key: K, new: impl FnOnce() -> T) -> Arc<T> {
    if let Some(shared) = live.get(&key).and_then(Weak::upgrade) {
        return shared;
    }
    if live.len() == live.capacity() {
        live.retain(|_, shared| shared.strong_count() > 0);
        live.reserve(live.len());
    }
    let shared = Arc::new(new());
    live.insert(key, Arc::downgrade(&shared));
    shared
}
