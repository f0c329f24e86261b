//! Ids that an upstream issued, each tied to the key it was issued to. The upstream sees a single
//! identity, so it cannot keep one key out of another's sessions and tasks.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use remit_policy::{digest::Digest, ids::KeyId};
use tokio::time::Instant;

pub struct Bindings<T> {
    /// Ids are hashed, so that their length does not set the size of the table.
    by_key: Mutex<HashMap<KeyId, HashMap<Digest, Bound<T>>>>,
    per_key: usize,
}

struct Bound<T> {
    value: Arc<T>,
    used: Instant,
}

impl<T> Bound<T> {
    /// An open call holds the value.
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.value) > 1
    }
}

impl<T> Bindings<T> {
    pub fn new(per_key: usize) -> Self {
        Self { by_key: Mutex::default(), per_key }
    }

    pub fn get(&self, key: KeyId, id: impl AsRef<[u8]>) -> Option<Arc<T>> {
        let (id, now) = (Digest::of(id), Instant::now());
        let mut by_key = self.by_key.lock();
        let bound = by_key.get_mut(&key)?.get_mut(&id)?;
        bound.used = now;
        Some(bound.value.clone())
    }

    /// The value that the id has, or else a new one. `None` if the key's table is full and all busy.
    pub fn bind(
        &self,
        key: KeyId,
        id: impl AsRef<[u8]>,
        new: impl FnOnce() -> T,
    ) -> Option<Arc<T>> {
        let (id, used) = (Digest::of(id), Instant::now());
        let mut by_key = self.by_key.lock();
        let ids = by_key.entry(key).or_default();
        if ids.len() >= self.per_key && !ids.contains_key(&id) {
            // A share at a time, so that a full table is not searched on every call.
            let mut idle: Vec<_> =
                ids.values().filter(|bound| !bound.is_busy()).map(|bound| bound.used).collect();
            let share = (self.per_key / 64).min(idle.len().checked_sub(1)?);
            let newest = *idle.select_nth_unstable(share).1;
            ids.retain(|_, bound| bound.is_busy() || bound.used > newest);
        }
        let bound = ids.entry(id).or_insert_with(|| Bound { value: Arc::new(new()), used });
        bound.used = used;
        Some(bound.value.clone())
    }

    pub fn release(&self, key: KeyId, id: impl AsRef<[u8]>) {
        self.by_key.lock().entry(key).or_default().remove(&Digest::of(id));
    }

    /// Whether the id is another key's, and not this one's.
    pub fn is_foreign(&self, key: KeyId, id: impl AsRef<[u8]>) -> bool {
        let (id, by_key) = (Digest::of(id), self.by_key.lock());
        let holds = |ids: &HashMap<_, _>| ids.contains_key(&id);
        !by_key.get(&key).is_some_and(holds) && by_key.values().any(holds)
    }

    pub fn clear(&self) {
        self.by_key.lock().clear();
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.lock().is_empty()
    }

    pub fn sweep(&self, idle: Duration) {
        let now = Instant::now();
        self.by_key.lock().retain(|_, ids| {
            ids.retain(|_, bound| {
                if bound.is_busy() {
                    bound.used = now;
                }
                now - bound.used < idle
            });
            !ids.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn key(number: u128) -> KeyId {
        KeyId(uuid::Uuid::from_u128(number))
    }

    #[test]
    fn a_full_table_forgets_only_that_keys_idle_ids() {
        let table = Bindings::new(2);
        table.bind(key(2), "theirs", || ());
        let busy = table.bind(key(1), "a", || ());
        table.bind(key(1), "b", || ());
        let also_busy = table.bind(key(1), "c", || ());
        assert!(busy.is_some() && also_busy.is_some());
        assert!(table.bind(key(1), "d", || ()).is_none());
        let known = ["a", "b", "c", "theirs"].map(|id| table.get(key(1), id).is_some());
        assert_eq!(known, [true, false, true, false]);
        assert!(table.is_foreign(key(1), "theirs") && !table.is_foreign(key(1), "new"));
    }

    #[test]
    fn an_id_in_use_is_never_idle() {
        let table = Bindings::new(2);
        let busy = table.bind(key(1), "a", || ());
        table.bind(key(1), "b", || ());
        table.by_key.lock().values_mut().flatten().for_each(|(_, bound)| bound.used -= SECOND);
        table.sweep(SECOND);
        assert_eq!((table.get(key(1), "a"), table.get(key(1), "b")), (busy, None));
    }
}
