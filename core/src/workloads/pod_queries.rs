//! Covers the pods of many workloads with few watches.
//!
//! Most selectors of a namespace share a key, so `app in (a,b,c)` serves them all. The API server
//! then sends only those workloads' pods, however large the namespace is.

use std::collections::{BTreeMap, BTreeSet};

use super::cache::Cache;
use super::query::Query;
use crate::name::Name;
use crate::selector::{Operator, Requirement, Selector};

/// Past this many watches in one namespace, one watch of all its pods is cheaper.
const MOST_PER_NAMESPACE: usize = 8;
/// This many values keep a request's URL short enough for any proxy.
const MOST_VALUES: usize = 60;

/// A label's key and its value. An empty key stands for any pod of the namespace.
type Term<'a> = (&'a str, &'a str);
/// What covers each value of each key.
type Covering = BTreeMap<String, BTreeMap<String, Covered>>;

/// Who needs a workload's pods. The two share their watches, and each says only what it needs itself.
#[derive(Clone, Copy)]
pub enum Reader {
    Replacer,
    Impact,
}

struct Covered {
    query: Query,
    /// By `Reader`.
    is_wanted: [bool; 2],
}

#[derive(Default)]
pub struct PodQueries {
    /// A term stays with the query that first covered it, so a new drain restarts no watch.
    by_namespace: BTreeMap<Name, Covering>,
}

impl PodQueries {
    /// The queries that deliver at least the pods of these selectors, each in its namespace.
    pub fn cover<'a>(
        &mut self,
        reader: Reader,
        selectors: impl Iterator<Item = (&'a Name, &'a Selector)>,
        cache: &Cache,
    ) -> BTreeSet<Query> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (namespace, selector) in selectors {
            wanted.entry(namespace).or_default().insert(term(selector));
        }
        for &namespace in wanted.keys() {
            self.by_namespace.entry(namespace.clone()).or_default();
        }
        let mut open = BTreeSet::new();
        self.by_namespace.retain(|namespace, covering| {
            let terms = wanted.remove(namespace).unwrap_or_default();
            drop_unwanted(covering, reader, &terms);
            add_new(namespace, covering, reader, &terms);
            let whole = whole_namespace(namespace);
            let has_whole = cache.is_listed(&whole);
            for covered in covering.values_mut().flat_map(BTreeMap::values_mut) {
                if has_whole {
                    covered.query = whole.clone();
                }
                if covered.is_wanted[reader as usize] {
                    open.insert(covered.query.clone());
                }
            }
            !covering.is_empty()
        });
        open
    }

    /// The query that `cover` has chosen for a selector.
    pub fn query_for(&self, namespace: &str, selector: &Selector) -> Option<&Query> {
        let (key, value) = term(selector);
        Some(
            &self
                .by_namespace
                .get(namespace)?
                .get(key)?
                .get(value)?
                .query,
        )
    }
}

fn drop_unwanted(covering: &mut Covering, reader: Reader, terms: &BTreeSet<Term>) {
    covering.retain(|key, values| {
        values.retain(|value, covered| {
            covered.is_wanted[reader as usize] = terms.contains(&(key, value));
            covered.is_wanted.contains(&true)
        });
        !values.is_empty()
    });
}

fn add_new(namespace: &Name, covering: &mut Covering, reader: Reader, terms: &BTreeSet<Term>) {
    let mut new_values = BTreeMap::<_, Vec<String>>::new();
    for &(key, value) in terms {
        if !covering.get(key).is_some_and(|it| it.contains_key(value)) {
            new_values.entry(key).or_default().push(value.into());
        }
    }
    let mut is_wanted = [false; 2];
    is_wanted[reader as usize] = true;
    for (key, values) in new_values {
        for values in values.chunks(MOST_VALUES) {
            let query = query_with_room(namespace, covering, key, values);
            let covered = values.iter().map(|value| {
                let query = query.clone();
                (value.clone(), Covered { query, is_wanted })
            });
            covering.entry(key.into()).or_default().extend(covered);
        }
    }
}

fn query_with_room(namespace: &Name, covering: &Covering, key: &str, values: &[String]) -> Query {
    let covered = covering.values().flat_map(BTreeMap::values);
    let open: BTreeSet<_> = covered.map(|it| &it.query).collect();
    let whole = whole_namespace(namespace);
    if key.is_empty() || open.len() >= MOST_PER_NAMESPACE || open.contains(&whole) {
        return whole;
    }
    let any_of = Requirement {
        key: key.into(),
        operator: Operator::In,
        values: values.to_vec(),
    };
    Query::Pods {
        namespace: namespace.clone(),
        selector: Selector(vec![any_of]).to_string().into(),
    }
}

fn whole_namespace(namespace: &Name) -> Query {
    Query::Pods {
        namespace: namespace.clone(),
        selector: Name::default(),
    }
}

/// One label that every pod of the selector has. A workload's name narrows the most.
fn term(selector: &Selector) -> Term<'_> {
    let exact =
        selector
            .0
            .iter()
            .filter_map(|wanted| match (wanted.operator, wanted.values.as_slice()) {
                (Operator::In, [value]) if !value.is_empty() => Some((&*wanted.key, &**value)),
                _ => None,
            });
    let is_name = |key: &str| key == "app" || key.ends_with("name") || key.ends_with("-app");
    exact
        .min_by_key(|(key, _)| !is_name(key))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::query::Change;
    use super::*;

    fn cover(queries: &mut PodQueries, cache: &Cache, selectors: &[String]) -> Vec<String> {
        let selectors: Vec<Selector> = selectors.iter().map(|s| s.parse().unwrap()).collect();
        let shop = Name::from("shop");
        let open = queries.cover(
            Reader::Replacer,
            selectors.iter().map(|selector| (&shop, selector)),
            cache,
        );
        let text = |query| match query {
            Query::Pods { selector, .. } => selector.to_string(),
            other => panic!("{other:?}"),
        };
        open.into_iter().map(text).collect()
    }

    #[test]
    fn workloads_share_a_watch_and_a_later_one_restarts_none() {
        let (mut queries, cache) = (PodQueries::default(), Cache::default());
        let mut selectors = vec!["app=a,env=prod".to_owned(), "app=b".into()];
        assert_eq!(cover(&mut queries, &cache, &selectors), ["app in (a,b)"]);
        selectors[0] = "app=c".into();
        let open = cover(&mut queries, &cache, &selectors);
        assert_eq!(open, ["app in (a,b)", "app=c"]);
        assert!(cover(&mut queries, &cache, &[]).is_empty());
    }

    #[test]
    fn a_watch_that_both_readers_need_is_opened_once_and_outlives_the_first() {
        let (mut queries, cache) = (PodQueries::default(), Cache::default());
        let (shop, web) = (Name::from("shop"), "app=a".parse().unwrap());
        let first = cover(&mut queries, &cache, &["app=a".into(), "app=b".into()]);
        let measure = |queries: &mut PodQueries| {
            queries.cover(Reader::Impact, [(&shop, &web)].into_iter(), &cache)
        };
        let shared = measure(&mut queries);
        assert!(
            matches!(shared.first(), Some(Query::Pods { selector, .. }) if *selector == first[0])
        );
        assert!(cover(&mut queries, &cache, &[]).is_empty());
        assert_eq!(measure(&mut queries), shared);
    }

    #[test]
    fn many_watches_give_way_to_one_of_the_namespace_once_that_has_its_list() {
        let (mut queries, mut cache) = (PodQueries::default(), Cache::default());
        let selectors: Vec<_> = (0..30).map(|n| format!("key{n}=x")).collect();
        let open = cover(&mut queries, &cache, &selectors);
        assert_eq!(open.len(), MOST_PER_NAMESPACE + 1);
        cache.keep_open(&[whole_namespace(&"shop".into())].into());
        cache.apply(&whole_namespace(&"shop".into()), Change::Listed(Vec::new()));
        assert_eq!(cover(&mut queries, &cache, &selectors), [""]);
    }
}
