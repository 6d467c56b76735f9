//! Covers the pods of many workloads with few watches.
//!
//! Most selectors of a namespace share a key, so `app in (a,b,c)` serves them all. The API server
//! then sends only those workloads' pods, however large the namespace is.

use std::collections::{BTreeMap, BTreeSet};

use super::cache::Cache;
use super::query::Query;
use crate::selector::{Operator, Requirement, Selector};

/// Past this many watches in one namespace, one watch of all its pods is cheaper.
const MOST_PER_NAMESPACE: usize = 8;
/// This many values keep a request's URL short enough for any proxy.
const MOST_VALUES: usize = 60;

/// A namespace, a label's key and its value. An empty key stands for any pod of the namespace.
type Term = (String, String, String);

#[derive(Default)]
pub struct PodQueries {
    /// A term stays with the query that first covered it, so a new drain restarts no watch.
    covering: BTreeMap<Term, Query>,
}

impl PodQueries {
    /// The queries that deliver at least the pods of these selectors, each in its namespace.
    pub fn cover<'a>(
        &mut self,
        selectors: impl Iterator<Item = (&'a str, &'a Selector)>,
        cache: &Cache,
    ) -> BTreeSet<Query> {
        let wanted: BTreeSet<_> = selectors.map(|(ns, selector)| term(ns, selector)).collect();
        self.covering.retain(|term, _| wanted.contains(term));
        let mut new_values = BTreeMap::<_, Vec<String>>::new();
        for (namespace, key, value) in wanted {
            let term = (namespace.clone(), key.clone(), value.clone());
            if !self.covering.contains_key(&term) {
                new_values.entry((namespace, key)).or_default().push(value);
            }
        }
        for ((namespace, key), values) in new_values {
            for values in values.chunks(MOST_VALUES) {
                let query = self.query_with_room(&namespace, &key, values);
                let term = |value: &String| (namespace.clone(), key.clone(), value.clone());
                self.covering
                    .extend(values.iter().map(|value| (term(value), query.clone())));
            }
        }
        for ((namespace, ..), query) in &mut self.covering {
            let whole = whole_namespace(namespace);
            if cache.is_listed(&whole) {
                *query = whole;
            }
        }
        self.covering.values().cloned().collect()
    }

    /// The query that `cover` has chosen for a selector.
    pub fn query_for(&self, namespace: &str, selector: &Selector) -> Option<&Query> {
        self.covering.get(&term(namespace, selector))
    }

    fn query_with_room(&self, namespace: &str, key: &str, values: &[String]) -> Query {
        let from = (namespace.to_owned(), String::new(), String::new());
        let terms = self.covering.range(from..);
        let open = terms.take_while(|((other, ..), _)| other == namespace);
        let open: BTreeSet<_> = open.map(|(_, query)| query).collect();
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
            namespace: namespace.into(),
            selector: Selector(vec![any_of]).to_string(),
        }
    }
}

fn whole_namespace(namespace: &str) -> Query {
    Query::Pods {
        namespace: namespace.into(),
        selector: String::new(),
    }
}

/// One label that every pod of the selector has. A workload's name narrows the most.
fn term(namespace: &str, selector: &Selector) -> Term {
    let exact =
        selector
            .0
            .iter()
            .filter_map(|wanted| match (wanted.operator, wanted.values.as_slice()) {
                (Operator::In, [value]) if !value.is_empty() => Some((wanted.key.as_str(), value)),
                _ => None,
            });
    let is_name = |key: &str| key == "app" || key.ends_with("name") || key.ends_with("-app");
    let best = exact.min_by_key(|(key, _)| !is_name(key));
    let (key, value) = best.map_or(("", ""), |(key, value)| (key, value.as_str()));
    (namespace.into(), key.into(), value.into())
}

#[cfg(test)]
mod tests {
    use super::super::query::Change;
    use super::*;

    fn cover(queries: &mut PodQueries, cache: &Cache, selectors: &[String]) -> Vec<String> {
        let selectors: Vec<Selector> = selectors.iter().map(|s| s.parse().unwrap()).collect();
        let open = queries.cover(selectors.iter().map(|selector| ("shop", selector)), cache);
        let text = |query| match query {
            Query::Pods { selector, .. } => selector,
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
    fn many_watches_give_way_to_one_of_the_namespace_once_that_has_its_list() {
        let (mut queries, mut cache) = (PodQueries::default(), Cache::default());
        let selectors: Vec<_> = (0..30).map(|n| format!("key{n}=x")).collect();
        let open = cover(&mut queries, &cache, &selectors);
        assert_eq!(open.len(), MOST_PER_NAMESPACE + 1);
        cache.keep_open(&[whole_namespace("shop")].into());
        cache.apply(&whole_namespace("shop"), Change::Listed(Vec::new()));
        assert_eq!(cover(&mut queries, &cache, &selectors), [""]);
    }
}
