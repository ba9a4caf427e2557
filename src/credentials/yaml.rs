//! YAML or JSON as kubectl reads it: the first document, `<<` merged, the last of two equal keys.
//! The work is bounded, and errors never quote the text, which holds secrets.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, VariantAccess, Visitor};
use serde_json::{Map, Value};

use crate::Error;

/// The parser's time grows with the square of the depth, so depth is checked before it runs.
const DEEPEST: usize = 100;
/// Roughly the bytes of memory that aliases may expand a document to.
const LARGEST_EXPANSION: usize = 64 << 20;
const COST_OF_A_VALUE: usize = 64;

pub fn parse(bytes: &[u8]) -> Result<Value, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        return Err(Error::invalid("it is not UTF-8, or UTF-16 with a byte-order mark: save it as UTF-8"));
    }
    if is_too_deep(&text) {
        return Err(Error::invalid(format_args!(
            "it nests more than {DEEPEST} levels deep: is this the right file?"
        )));
    }
    let Some(document) = serde_yaml::Deserializer::from_str(&text).next() else { return Ok(Value::Null) };
    Tree { budget: &Cell::new(LARGEST_EXPANSION) }.deserialize(document).map_err(|error| {
        let message = error.to_string();
        // A complaint about a value starts with its path and quotes it. Others hold no text of the file.
        let problem = message.rsplit(": ").next().filter(|_| !message.contains(['"', '`']));
        let line = error.location().map_or(1, |location| location.line());
        let problem =
            problem.map_or_else(|| format!("a value does not fit its tag at line {line}"), str::to_owned);
        Error::invalid(format_args!("it is not valid YAML or JSON ({problem}): correct it"))
    })
}

fn is_too_deep(text: &str) -> bool {
    let mut brackets = 0usize;
    let mut dashes = 0;
    text.bytes().any(|byte| {
        match byte {
            b'[' | b'{' => brackets += 1,
            b']' | b'}' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        // `- - - a` nests too. A ruler of dashes in a comment is far shorter than this.
        dashes = if matches!(byte, b'-' | b'?' | b' ') { dashes + usize::from(byte != b' ') } else { 0 };
        brackets > DEEPEST || dashes > 100 * DEEPEST
    })
}

#[derive(Clone, Copy)]
struct Tree<'a> {
    budget: &'a Cell<usize>,
}

impl Tree<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left =
            self.budget.get().checked_sub(bytes).ok_or_else(|| E::custom("its aliases expand too far"))?;
        self.budget.set(left);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(COST_OF_A_VALUE)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) as $stored:ty,)*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok((value as $stored).into())
        }
    )*};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars! {
        visit_bool(bool) as bool,
        visit_i64(i64) as i64,
        visit_u64(u64) as u64,
        visit_i128(i128) as f64,
        visit_u128(u128) as f64,
        visit_f64(f64) as f64,
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }

    /// A tag of the user's own, which kubectl ignores.
    fn visit_enum<A: de::EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        tagged.variant::<de::IgnoredAny>()?.1.newtype_variant_seed(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        self.spend(8 * COST_OF_A_VALUE)?;
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            match (key, value) {
                (key, Value::Object(merged)) if key == "<<" => map.extend(merged),
                (key, Value::Array(maps)) if key == "<<" => {
                    for merged in maps.iter().rev().filter_map(Value::as_object) {
                        map.extend(merged.clone());
                    }
                }
                (Value::String(key), value) => _ = map.insert(key, value),
                (Value::Array(_) | Value::Object(_), _) => {
                    return Err(de::Error::custom("a key is a list or a map"));
                }
                (key, value) => _ = map.insert(key.to_string(), value),
            }
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runaway_documents_are_refused_with_the_cause() {
        let laughs: String =
            (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(100));
        let stairs: String = (0..200).map(|n| format!("{}a:\n", " ".repeat(n))).collect();
        for (text, cause) in [
            (format!("a0: &a0 x\n{laughs}"), "limit exceeded"),
            (wide, "aliases expand too far"),
            ("[".repeat(1 << 20), "levels deep"),
            ("- ".repeat(1 << 20), "levels deep"),
            (stairs, "limit exceeded"),
            ("a: &a [*a]".to_owned(), "limit exceeded"),
        ] {
            let message = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
