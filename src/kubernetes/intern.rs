//! Keeps one copy of what many objects have in common, so that a large cluster fits a small cache.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use lastcall_core::name::Name;
use lastcall_core::selector::{Label, Labels};

/// A set of shared values. It drops those that nothing else uses whenever it would have to grow.
pub(super) struct Interner<T: ?Sized>(LazyLock<Mutex<HashSet<Arc<T>>>>);

impl<T: ?Sized + Eq + Hash> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn share(&self, value: T) -> Arc<T>
    where
        T: Sized,
    {
        let value = Arc::new(value);
        self.get_or_add(&value, || Arc::clone(&value))
    }

    fn get_or_add(&self, value: &T, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut set = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = set.get(value) {
            return Arc::clone(known);
        }
        if set.len() == set.capacity() {
            set.retain(|shared| Arc::strong_count(shared) > 1);
            // Spare room keeps the next sweep as far off as this one was long.
            let spare = set.len() / 2;
            set.reserve(spare);
        }
        let shared = make();
        set.insert(Arc::clone(&shared));
        shared
    }
}

pub fn name(text: &str) -> Name {
    static NAMES: Interner<String> = Interner::new();
    Name(NAMES.share(text.into()))
}

pub fn labels(mut labels: Labels) -> Labels {
    static SETS: Interner<[Label]> = Interner::new();
    static PAIRS: Interner<(String, String)> = Interner::new();
    labels.share(
        |all, make| SETS.get_or_add(all, make),
        |label| PAIRS.get_or_add(label, || Arc::clone(label)),
    );
    labels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_stay_shared_and_the_rest_do_not_pile_up() {
        let interner = Interner::new();
        let kept = interner.share(0);
        for passing in 1..10_000 {
            interner.share(passing);
        }
        assert!(Arc::ptr_eq(&kept, &interner.share(0)));
        assert!(interner.0.lock().unwrap().len() < 100);
    }
}
