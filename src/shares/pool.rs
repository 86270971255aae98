//! A bounded resource, such as bytes of memory. The fuller it gets, the less each caller may hold.
//!
//! A user may hold as much as is left free: half of an empty pool, and a third each when two are greedy. Network
//! switches share their buffers by the same rule (Choudhury and Hahne's dynamic thresholds).

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Principal;
use crate::types::Subject;

/// A key may hold this many times what is left free. It is generous because one key often carries all of a gateway's
/// calls.
const KEY_FACTOR: usize = 8;
/// The higher factor that applies to a light user's request, so that a few heavy users can't shut out the rest of their
/// key.
const KEY_FACTOR_FOR_LIGHT_USER: usize = 64;
/// A user is light while they hold at most the pool's size divided by this.
const LIGHT_USERS_PART: usize = 256;

#[derive(Debug, Default)]
pub struct Pool(Arc<Mutex<PoolUsage>>);

#[derive(Debug, Default)]
struct PoolUsage {
    total: usize,
    by_subject: HashMap<Subject, usize>,
}

/// What one request holds of a pool, until it is dropped.
#[derive(Debug)]
pub struct Share {
    pool: Arc<Mutex<PoolUsage>>,
    principal: Principal,
    amount: usize,
}

/// The size of a pool of bodies: its usual one, or more if that is needed for a few of the largest.
pub fn pool_size_for(usual: usize, max_body: usize) -> usize {
    usual.max(max_body.saturating_mul(4))
}

impl Pool {
    /// Returns an empty share, which can then grow.
    pub fn share(&self, principal: Principal) -> Share {
        Share { pool: self.0.clone(), principal, amount: 0 }
    }

    /// Takes a share of `amount`. Returns `None` if the principal may not hold that much more of a pool of this size.
    pub fn take(&self, principal: &Principal, amount: usize, pool_size: usize) -> Option<Share> {
        let mut share = self.share(principal.clone());
        share.grow(amount, pool_size).then_some(share)
    }

    #[cfg(test)]
    pub fn total(&self) -> usize {
        self.0.lock().total
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Adds `amount` to the share. Returns false, and changes nothing, if its principal may not hold that much more.
    #[must_use]
    pub fn grow(&mut self, amount: usize, pool_size: usize) -> bool {
        let is_taken = self.pool.lock().take(&self.principal, amount, pool_size);
        self.amount += if is_taken { amount } else { 0 };
        is_taken
    }

    /// Moves the share to another principal. If that one has no room for it, the share is emptied and this returns
    /// false.
    #[must_use]
    pub fn hand_to(&mut self, principal: Principal, pool_size: usize) -> bool {
        if principal == self.principal {
            return true;
        }
        let amount = std::mem::take(&mut self.amount);
        self.pool.lock().give_back(&std::mem::replace(&mut self.principal, principal), amount);
        self.grow(amount, pool_size)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.pool.lock().give_back(&self.principal, self.amount);
        }
    }
}

impl PoolUsage {
    fn take(&mut self, principal: &Principal, amount: usize, pool_size: usize) -> bool {
        if amount == 0 {
            return true;
        }
        let Some(free) = pool_size.checked_sub(self.total.saturating_add(amount)) else { return false };
        let would_hold = |subject: &Subject| self.by_subject.get(subject).copied().unwrap_or_default() + amount;
        let (user, key) = (principal.user_subject(), principal.key_subject());
        let of_user = user.as_ref().map(would_hold);
        let is_light = of_user.unwrap_or(amount) <= pool_size / LIGHT_USERS_PART;
        let key_factor = if is_light { KEY_FACTOR_FOR_LIGHT_USER } else { KEY_FACTOR };
        if of_user.is_some_and(|held| held > free) || would_hold(&key) > free.saturating_mul(key_factor) {
            return false;
        }
        self.total += amount;
        for subject in user.into_iter().chain([key]) {
            *self.by_subject.entry(subject).or_default() += amount;
        }
        true
    }

    fn give_back(&mut self, principal: &Principal, amount: usize) {
        self.total -= amount;
        for subject in principal.user_subject().into_iter().chain([principal.key_subject()]) {
            if let Some(held) = self.by_subject.get_mut(&subject) {
                *held -= amount;
                if *held == 0 {
                    self.by_subject.remove(&subject);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 1700;

    fn principal(key: &str, user: &str) -> Principal {
        Principal { key: key.into(), user: Some(user.into()).filter(|_| !user.is_empty()) }
    }

    fn all_that_it_can(pool: &Pool, principal: &Principal) -> Vec<Share> {
        std::iter::from_fn(|| pool.take(principal, 1, SIZE)).collect()
    }

    #[test]
    fn each_greedy_user_leaves_as_much_as_they_take() {
        let pool = Pool::default();
        let taken = ["ada", "bob", "eve"].map(|user| all_that_it_can(&pool, &principal(user, user)));
        assert_eq!(taken.each_ref().map(Vec::len), [850, 425, 212]);
        drop(taken);
        assert!(pool.total() == 0 && pool.0.lock().by_subject.is_empty());
    }

    #[test]
    fn a_key_that_names_many_users_leaves_room_for_another_key() {
        let pool = Pool::default();
        let taken: Vec<_> =
            (0..SIZE).filter_map(|user| pool.take(&principal("a", &user.to_string()), 1, SIZE)).collect();
        assert_eq!(taken.len(), SIZE * 64 / 65);
        assert!(pool.take(&principal("b", "bob"), 10, SIZE).is_some());
    }

    #[test]
    fn heavy_users_leave_room_for_the_light_ones_of_their_key() {
        let pool = Pool::default();
        let _taken: Vec<_> = (0..5).map(|user| all_that_it_can(&pool, &principal("web", &user.to_string()))).collect();
        assert!(pool.take(&principal("web", "bob"), 50, SIZE).is_none());
        let light: Vec<_> =
            (0..20).filter_map(|user| pool.take(&principal("web", &format!("l{user}")), 6, SIZE)).collect();
        assert_eq!(light.len(), 20);
    }

    #[test]
    fn a_share_moves_to_the_user_that_a_body_names() {
        let pool = Pool::default();
        let _ada = all_that_it_can(&pool, &principal("web", "ada"));
        let mut unnamed = [(); 2].map(|()| pool.take(&principal("web", ""), 100, SIZE).unwrap());
        assert!(!unnamed[0].hand_to(principal("web", "ada"), SIZE));
        assert!(unnamed[1].hand_to(principal("web", "bob"), SIZE));
        assert_eq!(pool.total(), 950);
    }
}
