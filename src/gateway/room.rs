//! A listener's places for connections and HTTP/2 streams, and who keeps one when they run out.
//!
//! Anyone may take a place, but only a request with a key keeps it: when all are taken, the longest-standing place with
//! no such request goes to the newcomer. Requests with keys share a pool that is smaller, so there always is one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use futures_util::future::AbortHandle;
use parking_lot::Mutex;

use crate::shares::{Pool, Principal, Share};
use crate::types::Name;

/// The pool for requests with keys is this many tenths of the places.
const TENTHS_FOR_KEYS: usize = 9;
/// Shares aren't counted while the places taken are at most their number divided by this, which spares the usual call
/// a lock.
const UNCROWDED_PART: usize = 50;
/// When file handles run out, up to one connection in this many is closed.
const PART_FREED: usize = 16;

/// The client that a request came from.
#[derive(Clone)]
pub struct Peer {
    pub(super) address: Name,
    pub(super) place: Arc<Place>,
}

pub(super) struct Room {
    /// For connections, and as many again for streams.
    places: usize,
    connections: Queue,
    streams: Queue,
    keyed: Pool,
}

/// The places that are taken, in the order in which they would be given up.
#[derive(Default)]
struct Queue {
    by_turn: Mutex<Turns>,
    length: AtomicUsize,
}

type Turns = BTreeMap<u64, (Arc<Place>, AbortHandle)>;

/// That of one connection, or of one HTTP/2 stream.
pub(super) struct Place {
    room: Arc<Room>,
    /// For a stream, the place of its connection.
    connection: Option<Arc<Place>>,
    turn: AtomicU64,
    /// The requests with keys that are under way on it.
    keyed_requests: AtomicU32,
    /// One has ended since its last turn, and the reply's last bytes may yet be leaving.
    was_used: AtomicBool,
    claim: Mutex<Option<Claim>>,
}

struct Claim {
    share: Option<Share>,
}

/// Keeps a place taken, until it is dropped.
pub(super) struct Taken(Arc<Place>);

/// Ends the claim of a place's request when it is dropped.
pub(super) struct InUse(pub Arc<Place>);

impl Peer {
    /// For the lines of a batch that was made from this address. They take no place on any listener.
    pub(super) fn without_connection(address: Name) -> Self {
        Self { address, place: Room::new(0).place_for_connection() }
    }

    /// Keeps the place for the request that has just arrived, on a listener whose requests are all short.
    pub fn keep_place(&self) {
        let _ = self.place.claim(|| Principal { key: self.address.clone(), user: None });
    }
}

impl Room {
    pub fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places, connections: <_>::default(), streams: <_>::default(), keyed: <_>::default() })
    }

    pub fn place_for_connection(self: &Arc<Self>) -> Arc<Place> {
        Place::new(self.clone(), None)
    }

    /// Closes some connections that have no request with a key, for a process that is out of file handles.
    pub fn free_handles(&self) {
        let mut by_turn = self.connections.by_turn.lock();
        let kept = by_turn.len() - by_turn.len().div_ceil(PART_FREED);
        give_up_places(&mut by_turn, kept);
        self.connections.length.store(by_turn.len(), Relaxed);
    }

    #[cfg(test)]
    pub fn open_streams(&self) -> usize {
        self.streams.length.load(Relaxed)
    }

    fn pool_size(&self) -> usize {
        self.places * TENTHS_FOR_KEYS / 10
    }
}

impl Place {
    fn new(room: Arc<Room>, connection: Option<Arc<Self>>) -> Arc<Self> {
        let (turn, keyed_requests, was_used, claim) = <_>::default();
        Arc::new(Self { room, connection, turn, keyed_requests, was_used, claim })
    }

    pub fn for_stream(self: &Arc<Self>) -> Arc<Self> {
        Self::new(self.room.clone(), Some(self.clone()))
    }

    /// Takes the place, from another if need be. `task` is aborted if it is given up in its turn.
    pub fn take(self: &Arc<Self>, task: AbortHandle) -> Taken {
        let queue = self.queue();
        let mut by_turn = queue.by_turn.lock();
        give_up_places(&mut by_turn, self.room.places - 1);
        join(&mut by_turn, self.clone(), task);
        queue.length.store(by_turn.len(), Relaxed);
        Taken(self.clone())
    }

    /// Keeps the place for a request that has shown a key. Returns false if its principal has too many under way.
    #[must_use]
    pub fn claim(&self, principal: impl FnOnce() -> Principal) -> bool {
        let (room, mut share) = (&self.room, None);
        if self.queue().length.load(Relaxed) > room.places / UNCROWDED_PART {
            share = room.keyed.take(&principal(), 1, room.pool_size());
            if share.is_none() {
                return false;
            }
        }
        let mut claim = self.claim.lock();
        if claim.replace(Claim { share }).is_none() {
            self.with_connection().for_each(|place| _ = place.keyed_requests.fetch_add(1, Relaxed));
        }
        true
    }

    /// Counts the claim as that of the user whom the request has turned out to be for, or else ends it.
    #[must_use]
    pub fn hand_to(&self, principal: impl FnOnce() -> Principal) -> bool {
        let fits = match &mut *self.claim.lock() {
            Some(Claim { share: Some(share) }) => share.hand_to(principal(), self.room.pool_size()),
            _ => true,
        };
        if !fits {
            self.end_claim();
        }
        fits
    }

    fn end_claim(&self) {
        if self.claim.lock().take().is_some() {
            for place in self.with_connection() {
                place.was_used.store(true, Relaxed);
                place.keyed_requests.fetch_sub(1, Relaxed);
            }
        }
    }

    fn with_connection(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.connection.as_deref())
    }

    fn queue(&self) -> &Queue {
        if self.connection.is_some() { &self.room.streams } else { &self.room.connections }
    }
}

fn join(by_turn: &mut Turns, place: Arc<Place>, task: AbortHandle) {
    let turn = by_turn.last_key_value().map_or(0, |(last, _)| last + 1);
    place.turn.store(turn, Relaxed);
    by_turn.insert(turn, (place, task));
}

/// Ends the longest-standing places that have no request with a key, until at most `kept` are taken.
fn give_up_places(by_turn: &mut Turns, kept: usize) {
    // After one round, no place counts as used.
    for _ in 0..2 * by_turn.len() {
        let Some((_, (first, task))) = (by_turn.len() > kept).then(|| by_turn.pop_first()).flatten() else { break };
        if first.keyed_requests.load(Relaxed) > 0 || first.was_used.swap(false, Relaxed) {
            join(by_turn, first, task);
        } else {
            first.turn.store(u64::MAX, Relaxed);
            task.abort();
        }
    }
}

/// A request runs on when its caller leaves, and so may make its claim after its stream has ended.
impl Drop for Place {
    fn drop(&mut self) {
        self.end_claim();
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        let queue = self.0.queue();
        let mut by_turn = queue.by_turn.lock();
        by_turn.remove(&self.0.turn.load(Relaxed));
        queue.length.store(by_turn.len(), Relaxed);
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.0.end_claim();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACES: usize = 100;

    fn enter(place: Arc<Place>) -> (Taken, AbortHandle) {
        let (task, _) = AbortHandle::new_pair();
        (place.take(task.clone()), task)
    }

    fn user(name: &str) -> impl FnOnce() -> Principal {
        move || Principal { key: "web".into(), user: Some(name.into()) }
    }

    #[test]
    fn a_flood_with_no_key_displaces_only_itself_and_the_idle() {
        let room = Room::new(PLACES);
        let connect = || enter(room.place_for_connection());
        let [busy, multiplexed, idle] = [(); 3].map(|()| connect());
        let stream = enter(multiplexed.0.0.for_stream());
        assert!([&busy, &stream, &idle].iter().all(|(taken, _)| taken.0.claim(user("ada"))));
        drop(InUse(idle.0.0.clone()));

        let mut flood = Vec::from_iter((0..PLACES).map(|_| connect()));
        assert!(!idle.1.is_aborted() && flood[0].1.is_aborted());
        flood.extend((0..3 * PLACES).map(|_| connect()));
        assert_eq!([&busy, &multiplexed, &idle].map(|(_, task)| task.is_aborted()), [false, false, true]);
        assert_eq!(flood.iter().filter(|(_, task)| !task.is_aborted()).count(), PLACES - 2);
        drop(flood);
        assert_eq!(room.connections.length.load(Relaxed), 2);
    }

    #[test]
    fn file_handles_are_taken_back_only_from_connections_with_no_request() {
        let room = Room::new(PLACES);
        let open = Vec::from_iter((0..20).map(|_| enter(room.place_for_connection())));
        Peer { address: "10.0.0.1".into(), place: open[0].0.0.clone() }.keep_place();
        room.free_handles();
        let closed = open.iter().enumerate().filter(|(_, (_, task))| task.is_aborted()).map(|(index, _)| index);
        assert_eq!(Vec::from_iter(closed), [1, 2]);
    }

    #[test]
    fn one_users_stalled_requests_leave_room_for_the_rest() {
        let room = Room::new(PLACES);
        let request = |name| {
            let (taken, task) = enter(room.place_for_connection());
            let has_room = taken.0.claim(|| Principal { key: "web".into(), user: None }) && taken.0.hand_to(user(name));
            (has_room, taken, task)
        };
        let stalled = Vec::from_iter((0..3 * PLACES).map(|_| request("eve")));
        assert_eq!(stalled.iter().filter(|(has_room, ..)| *has_room).count(), 47);
        assert!(stalled.iter().all(|(has_room, _, task)| !(*has_room && task.is_aborted())));
        assert!(request("bob").0);
        drop(stalled);
        assert_eq!(room.keyed.total(), 0);
    }
}
