//! Rendezvous hashing: each user ranks a model's deployments in an order of their own, which is the same on every
//! replica. When a deployment goes or comes, only its own users move.

use twox_hash::XxHash3_64;

/// The hash that a call's choices follow from: of its run if it has one, and else of its user.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affinity(u64);

impl Affinity {
    pub fn new(user: u64, run: Option<&str>) -> Self {
        Self(run.map_or(user, |run| XxHash3_64::oneshot_with_seed(user, run.as_bytes())))
    }

    /// A rank among options of equal weight.
    pub fn draw(self, option: u64) -> u64 {
        XxHash3_64::oneshot_with_seed(self.0, &option.to_le_bytes())
    }

    /// The option with the lowest rank comes first. An option is first for a share of users in proportion to its weight.
    pub fn rank(self, option: u64, weight: u32) -> u64 {
        // The least of several exponential draws is each one's in proportion to its rate.
        let uniform = ((self.draw(option) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        // Floats that aren't negative sort as their bits do.
        (uniform.ln().abs() / f64::from(weight)).to_bits()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(user: u64, weights: &[u32]) -> usize {
        (0..weights.len()).min_by_key(|&index| Affinity::new(user, None).rank(index as u64, weights[index])).unwrap()
    }

    #[test]
    fn shares_follow_the_weights() {
        let mut users = [0i32; 3];
        (0..10_000).for_each(|user| users[first(user, &[6, 3, 1])] += 1);
        assert!(users.iter().zip([6000, 3000, 1000]).all(|(users, due)| (users - due).abs() < 200), "{users:?}");
    }

    #[test]
    fn a_new_option_moves_users_only_to_itself() {
        assert!((0..1000).all(|user| [first(user, &[2, 1]), 2].contains(&first(user, &[2, 1, 1]))));
    }
}
