//! A serde visitor that hands on each item of a List as it ends, so that no List is held whole.

use std::fmt;

use lastcall_core::text::clip;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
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
    /// Why the visitor stopped the parser. The parser's own error may quote the file.
    refusal: Option<String>,
}

impl<'a> Reader<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self {
            sink,
            held_values: 0,
            is_empty: true,
            refusal: None,
        }
    }

    /// Reads one document. What is left of it, without the items already handed on, goes to
    /// `end_document`.
    pub fn document(&mut self) -> Seed<'_, 'a> {
        self.held_values = 0;
        self.at(Place::Document)
    }

    pub fn end_document(&mut self, rest: &Value) -> Result<(), String> {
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

    pub fn take_refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }

    pub fn finish(self) -> Result<(), String> {
        if self.is_empty {
            return Err("it is empty".into());
        }
        Ok(())
    }

    fn at(&mut self, place: Place) -> Seed<'_, 'a> {
        Seed {
            reader: self,
            place,
        }
    }

    fn refuse<E: de::Error>(&mut self, cause: String) -> E {
        self.refusal = Some(cause);
        E::custom("refused")
    }
}

/// Where a value stands in its document.
enum Place {
    Document,
    /// The `items` of a List, with their kind if the List has already named it.
    Items {
        kind: Option<String>,
    },
    InsideObject,
}

/// Builds the value at one place.
pub struct Seed<'r, 'a> {
    reader: &'r mut Reader<'a>,
    place: Place,
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.reader.held_values += 1;
        if self.reader.held_values > MAX_VALUES {
            return Err(self
                .reader
                .refuse(format!("an object has more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),+) => {
        $(fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })+
    };
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! { visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let Self { reader, place } = self;
        let holds_objects = !matches!(place, Place::InsideObject);
        let implied = match &place {
            Place::Items { kind } => kind.as_deref(),
            _ => None,
        };
        let mut kept = Vec::new();
        loop {
            let held_before = reader.held_values;
            let Some(item) = access.next_element_seed(reader.at(Place::InsideObject))? else {
                return Ok(Value::Array(kept));
            };
            // An object with no kind of its own is kept until its List says what it is.
            if holds_objects && (implied.is_some() || item.get("kind").is_some()) {
                emit(reader.sink, &item, implied).map_err(|cause| reader.refuse(cause))?;
                reader.held_values = held_before;
            } else {
                kept.push(item);
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let place = match self.place {
                Place::Document if key == "items" => Place::Items {
                    kind: map.get("kind").and_then(item_kind).map(str::to_owned),
                },
                _ => Place::InsideObject,
            };
            map.insert(key, access.next_value_seed(self.reader.at(place))?);
        }
        Ok(Value::Object(map))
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
