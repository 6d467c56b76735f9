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
/// The query for each value of each key.
type Covering = BTreeMap<String, BTreeMap<String, Query>>;

#[derive(Default)]
pub struct PodQueries {
    /// A term stays with the query that first covered it, so a new drain restarts no watch.
    by_namespace: BTreeMap<Name, Covering>,
}

impl PodQueries {
    /// The queries that deliver at least the pods of these selectors, each in its namespace.
    pub fn cover<'a>(
        &mut self,
        selectors: impl Iterator<Item = (&'a Name, &'a Selector)>,
        cache: &Cache,
    ) -> BTreeSet<Query> {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (namespace, selector) in selectors {
            wanted.entry(namespace).or_default().insert(term(selector));
        }
        self.by_namespace
            .retain(|name, _| wanted.contains_key(name));
        let mut open = BTreeSet::new();
        for (namespace, terms) in wanted {
            let covering = self.by_namespace.entry(namespace.clone()).or_default();
            cover_namespace(namespace, covering, &terms);
            let whole = whole_namespace(namespace);
            if cache.is_listed(&whole) {
                let all = covering.values_mut().flat_map(BTreeMap::values_mut);
                all.for_each(|query| *query = whole.clone());
            }
            open.extend(queries(covering).cloned());
        }
        open
    }

    /// The query that `cover` has chosen for a selector.
    pub fn query_for(&self, namespace: &str, selector: &Selector) -> Option<&Query> {
        let (key, value) = term(selector);
        self.by_namespace.get(namespace)?.get(key)?.get(value)
    }
}

fn cover_namespace(namespace: &Name, covering: &mut Covering, terms: &BTreeSet<Term>) {
    covering.retain(|key, values| {
        values.retain(|value, _| terms.contains(&(key, value)));
        !values.is_empty()
    });
    let mut new_values = BTreeMap::<_, Vec<String>>::new();
    for &(key, value) in terms {
        if !covering.get(key).is_some_and(|it| it.contains_key(value)) {
            new_values.entry(key).or_default().push(value.into());
        }
    }
    for (key, values) in new_values {
        for values in values.chunks(MOST_VALUES) {
            let query = query_with_room(namespace, covering, key, values);
            let covered = values.iter().map(|value| (value.clone(), query.clone()));
            covering.entry(key.into()).or_default().extend(covered);
        }
    }
}

fn queries(covering: &Covering) -> impl Iterator<Item = &Query> {
    covering.values().flat_map(BTreeMap::values)
}

fn query_with_room(namespace: &Name, covering: &Covering, key: &str, values: &[String]) -> Query {
    let open: BTreeSet<_> = queries(covering).collect();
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
        let open = queries.cover(selectors.iter().map(|selector| (&shop, selector)), cache);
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
