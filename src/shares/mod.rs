//! Fair shares of what all callers of one process have in common, such as memory and CPU time, so that none can take it
//! all.

mod keyed_locks;
mod pacing;
mod pool;
mod principal;
mod rates;
mod text_work;
mod turns;
mod weak_map;

pub use self::keyed_locks::KeyedLocks;
pub use self::pacing::RefusalPacer;
pub use self::pool::{Pool, Share, pool_size_for};
pub use self::principal::Principal;
pub use self::rates::Rates;
pub use self::text_work::{MAX_BYTES_IN_PLACE, TextWork};
pub use self::turns::Turns;
pub use self::weak_map::shared_by;
