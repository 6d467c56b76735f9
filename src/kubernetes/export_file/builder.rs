//! Assembles values from a parser's events, and hands a List's items on as each one ends.

use lastcall_core::text::clip;
use serde_json::{Map, Value};

pub const MAX_DEPTH: usize = 100;
/// Held at one time. An object in etcd has at most 1.5 MiB, so no real one comes near.
pub const MAX_VALUES: usize = 1_000_000;

/// Takes an object's kind and the object.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &Value) -> Result<(), String>;

enum Open {
    List(Vec<Value>),
    /// With the key whose value comes next.
    Map(Map<String, Value>, Option<String>),
}

pub struct Builder<'a> {
    open: Vec<Open>,
    values: usize,
    /// Those of `values` that belong to finished items, kept until their List says what they are.
    kept: usize,
    documents: usize,
    sink: Sink<'a>,
}

impl<'a> Builder<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            open: Vec::new(),
            values: 0,
            kept: 0,
            documents: 0,
            sink,
        }
    }

    pub fn start_list(&mut self) -> Result<(), String> {
        self.spend(1, 1)?;
        self.open.push(Open::List(Vec::new()));
        Ok(())
    }

    pub fn start_map(&mut self) -> Result<(), String> {
        self.spend(1, 1)?;
        self.open.push(Open::Map(Map::new(), None));
        Ok(())
    }

    /// The list or map that was started last. The caller passes it on to `add`.
    pub fn close(&mut self) -> Value {
        match self.open.pop() {
            Some(Open::List(items)) => Value::Array(items),
            Some(Open::Map(map, _)) => Value::Object(map),
            None => Value::Null,
        }
    }

    pub fn spend(&mut self, values: usize, depth: usize) -> Result<(), String> {
        self.values += values;
        if self.open.len() + depth > MAX_DEPTH {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        match self.values {
            ..=MAX_VALUES => Ok(()),
            _ => Err(format!("an object has more than {MAX_VALUES} values")),
        }
    }

    /// A key or a value, whichever is due.
    pub fn add(&mut self, value: Value) -> Result<(), String> {
        self.spend(1, 0)?;
        let at_top = self.open.len() == 1;
        match self.open.as_mut_slice() {
            // An array's items have been handed on already.
            [] if value.is_null() || value.is_array() => {}
            [] | [Open::List(_)] => {
                (self.values, self.kept) = (0, 0);
                self.documents += 1;
                emit(self.sink, &value, None)?;
            }
            [Open::Map(list, Some(key)), Open::List(items)] if key == "items" => {
                let implied = list.get("kind").and_then(item_kind);
                if implied.is_some() || value.get("kind").is_some() {
                    self.values = self.kept;
                    emit(self.sink, &value, implied)?;
                } else {
                    self.kept = self.values;
                    items.push(value);
                }
            }
            [.., Open::List(items)] => items.push(value),
            [.., Open::Map(map, pending)] => match (pending.take(), value) {
                (None, Value::String(key)) => *pending = Some(key),
                (None, key) => *pending = Some(key.to_string()),
                (Some(key), value) if key == "<<" => merge(map, value),
                // YAML files joined without `---` look like this, and the first would be lost.
                (Some(key), _) if at_top && key == "kind" && map.contains_key("kind") => {
                    return Err("`kind` is there twice; put `---` between documents".into());
                }
                (Some(key), value) => drop(map.insert(key, value)),
            },
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), String> {
        match self.documents {
            0 => Err("it is empty".into()),
            _ => Ok(()),
        }
    }
}

fn merge(map: &mut Map<String, Value>, from: Value) {
    match from {
        Value::Array(maps) => maps.into_iter().for_each(|from| merge(map, from)),
        Value::Object(from) => {
            for (key, value) in from {
                map.entry(key).or_insert(value);
            }
        }
        _ => {}
    }
}

/// The items of the API's own `NodeList` do not repeat their kind.
fn item_kind(list_kind: &Value) -> Option<&str> {
    (list_kind.as_str()?.strip_suffix("List")).filter(|kind| !kind.is_empty())
}

fn emit(sink: Sink, value: &Value, implied: Option<&str>) -> Result<(), String> {
    let continues = value["metadata"]["continue"].as_str();
    match (value["kind"].as_str().or(implied), value.get("items")) {
        _ if continues.is_some_and(|token| !token.is_empty()) => {
            Err("this is only one page of a longer list".into())
        }
        (_, Some(Value::Array(items))) => {
            (items.iter()).try_for_each(|item| emit(sink, item, item_kind(&value["kind"])))
        }
        (Some(kind), _) if kind.ends_with("List") => Ok(()),
        (Some("Status"), _) => Err(format!(
            "this is an error from the API server: {}",
            clip(value["message"].as_str().unwrap_or_default(), 200)
        )),
        (Some("Config"), _) => Err("this is a kubeconfig, which goes with --kubeconfig".into()),
        (Some(kind), _) if value.is_object() => sink(kind, value),
        _ => Err("not a Kubernetes list or object, as it has no `kind`".into()),
    }
}
