//! A tool's arguments as CEL values, if they can be read in only one way.

use std::{borrow::Cow, collections::HashMap, fmt};

use cel::{
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use serde::{
    Deserialize,
    de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor},
};

/// Bounds the memory that a tree of them takes. Strings are borrowed, whatever their length.
const MAX_VALUES: usize = 100_000;

pub struct Arguments<'a> {
    value: Box<dyn Val + 'a>,
    keys: Vec<Name<'a>>,
}

/// A key in the arguments, or one that a condition looks for.
#[derive(Debug)]
pub struct Name<'a> {
    pub text: Cow<'a, str>,
    /// Whether it lies inside an argument, rather than naming one.
    pub nested: bool,
}

impl<'a> Arguments<'a> {
    pub fn parse(json: Option<&'a str>) -> Result<Self, String> {
        let json = json.ok_or("the arguments are not JSON that can be read in only one way")?;
        let mut reader = Reader { keys: Vec::new(), values: 0, depth: 0 };
        let value = reader.deserialize(&mut serde_json::Deserializer::from_str(json));
        Ok(Self { value: value.map_err(|error| error.to_string())?, keys: reader.keys })
    }

    /// A key that is not `name`, but that a server which ignores case would take for it.
    pub fn look_alike(&self, name: &Name) -> Option<&str> {
        let level = self.keys.iter().filter(|key| key.nested == name.nested);
        let name = name.text.as_ref();
        let fold = |text: &str| text.to_uppercase().to_lowercase();
        let alike = |key: &str| match key.is_ascii() && name.is_ascii() {
            true => key.eq_ignore_ascii_case(name),
            false => fold(key) == fold(name),
        };
        level.map(|key| key.text.as_ref()).find(|key| *key != name && alike(key))
    }
}

impl VariableResolver for Arguments<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        (variable == "args").then(|| CowVal::Borrowed(self.value.as_ref()))
    }
}

struct Reader<'a> {
    keys: Vec<Name<'a>>,
    values: usize,
    depth: usize,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> DeserializeSeed<'a> for &mut Reader<'a> {
    type Value = Box<dyn Val + 'a>;

    fn deserialize<D: Deserializer<'a>>(self, input: D) -> Result<Self::Value, D::Error> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(Error::custom(format!("the arguments hold more than {MAX_VALUES} values")));
        }
        self.depth += 1;
        let value = input.deserialize_any(&mut *self);
        self.depth -= 1;
        value
    }
}

impl<'a> Visitor<'a> for &mut Reader<'a> {
    type Value = Box<dyn Val + 'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Box::new(CelInt::from(value)))
    }

    /// Never CEL's `uint`, which does not add to an `int`.
    fn visit_u64<E: Error>(self, value: u64) -> Result<Self::Value, E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Box::new(CelDouble::from(value)))
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(Box::new(CelString::from(value.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = input.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut input: A) -> Result<Self::Value, A::Error> {
        let mut members = HashMap::new();
        while let Some(Key(key)) = input.next_key()? {
            let value = input.next_value_seed(&mut *self)?;
            if members.insert(CelMapKey::String(key.clone().into()), value).is_some() {
                return Err(Error::custom("a key is repeated"));
            }
            self.keys.push(Name { text: key, nested: self.depth > 1 });
        }
        Ok(Box::new(CelMap::from(members)))
    }
}
