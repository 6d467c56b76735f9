//! Hands on each item of a List as it ends, so that no List is held whole. The JSON and the YAML
//! reader both build their lists and maps through this module.

use lastcall_core::text::clip;
use serde_json::{Map, Value};

/// The most values held at one time. An object in etcd has at most 1.5 MiB, so no real one comes
/// near this.
pub const MAX_VALUES: usize = 1_000_000;

/// Takes an object's kind and the object.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &Value) -> Result<(), String>;

/// The state of reading one file.
pub struct Reader<'a> {
    sink: Sink<'a>,
    held_values: usize,
    is_empty: bool,
}

/// A list that is being read, without the items that were handed on.
pub struct OpenList {
    kept: Vec<Value>,
    /// The reader's count of held values before the item that is being read.
    held_before_item: usize,
}

impl From<OpenList> for Value {
    fn from(list: OpenList) -> Self {
        Self::Array(list.kept)
    }
}

impl<'a> Reader<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            sink,
            held_values: 0,
            is_empty: true,
        }
    }

    /// Counts one more value against `MAX_VALUES`.
    pub fn count_value(&mut self) -> Result<(), String> {
        self.held_values += 1;
        if self.held_values > MAX_VALUES {
            return Err(format!("an object has more than {MAX_VALUES} values"));
        }
        Ok(())
    }

    pub fn start_list(&self) -> OpenList {
        OpenList {
            kept: Vec::new(),
            held_before_item: self.held_values,
        }
    }

    /// Hands on `item` if it is a whole object, and otherwise keeps it in the list at `place`.
    pub fn add_item(
        &mut self,
        list: &mut OpenList,
        place: &Place,
        item: Value,
    ) -> Result<(), String> {
        let holds_objects = !matches!(place, Place::InsideObject);
        let implied = match place {
            Place::Items { kind } => kind.as_deref(),
            _ => None,
        };
        // An object with no kind of its own is kept until its List says what it is.
        if holds_objects && (implied.is_some() || item.get("kind").is_some()) {
            emit(self.sink, &item, implied)?;
            self.held_values = list.held_before_item;
        } else {
            list.kept.push(item);
            list.held_before_item = self.held_values;
        }
        Ok(())
    }

    /// Hands on what is left of a document, without the items that were already handed on.
    pub fn end_document(&mut self, rest: &Value) -> Result<(), String> {
        self.held_values = 0;
        if rest.is_null() {
            return Ok(());
        }
        self.is_empty = false;
        match rest.as_array() {
            Some(items) => items
                .iter()
                .try_for_each(|item| emit(self.sink, item, None)),
            None => emit(self.sink, rest, None),
        }
    }

    pub fn finish(self) -> Result<(), String> {
        if self.is_empty {
            return Err("it is empty".into());
        }
        Ok(())
    }
}

/// Where a value stands in its document.
pub enum Place {
    Document,
    /// The `items` of a List, with their kind if the List has already named it.
    Items {
        kind: Option<String>,
    },
    InsideObject,
}

impl Place {
    /// The place of the value of `key` in `map`, which stands at this place.
    pub fn of_value(&self, map: &Map<String, Value>, key: &str) -> Self {
        match self {
            Self::Document if key == "items" => Self::Items {
                kind: map.get("kind").and_then(item_kind).map(str::to_owned),
            },
            _ => Self::InsideObject,
        }
    }

    /// Adds an entry to `map`, which stands at this place. The last of a repeated key counts.
    pub fn add_entry(
        &self,
        map: &mut Map<String, Value>,
        key: String,
        value: Value,
    ) -> Result<(), String> {
        // Files that were joined without `---` look like this, and the first would be lost.
        if matches!(self, Self::Document) && key == "kind" && map.contains_key("kind") {
            return Err("`kind` is there twice; put `---` between documents".into());
        }
        if key == "<<" {
            merge(map, value);
        } else {
            map.insert(key, value);
        }
        Ok(())
    }
}

/// Expands YAML's `<<`, which takes a map or a list of maps. A converter may leave it in JSON too.
fn merge(map: &mut Map<String, Value>, from: Value) {
    match from {
        Value::Array(maps) => maps.into_iter().for_each(|from| merge(map, from)),
        Value::Object(entries) => {
            for (key, value) in entries {
                map.entry(key).or_insert(value);
            }
        }
        _ => {}
    }
}

/// The kind of a List's items. The items of the API's own `NodeList` do not repeat their kind.
fn item_kind(list_kind: &Value) -> Option<&str> {
    let kind = list_kind.as_str()?.strip_suffix("List")?;
    (!kind.is_empty()).then_some(kind)
}

/// Hands on an object or the items of a List, and refuses anything else.
fn emit(sink: Sink, value: &Value, implied: Option<&str>) -> Result<(), String> {
    let next_page = value["metadata"]["continue"].as_str();
    if next_page.is_some_and(|token| !token.is_empty()) {
        return Err("this is only one page of a longer list".into());
    }
    if let Some(items) = value["items"].as_array() {
        let implied = item_kind(&value["kind"]);
        return items.iter().try_for_each(|item| emit(sink, item, implied));
    }
    match value["kind"].as_str().or(implied) {
        Some(kind) if kind.ends_with("List") => Ok(()),
        Some("Status") => Err(format!(
            "this is an error from the API server: {}",
            clip(value["message"].as_str().unwrap_or_default(), 200)
        )),
        Some("Config") => Err("this is a kubeconfig, which goes with --kubeconfig".into()),
        Some(kind) if value.is_object() => sink(kind, value),
        _ => Err("not a Kubernetes list or object in JSON or YAML, as it has no `kind`".into()),
    }
}
