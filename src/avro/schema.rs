//! As much of an Avro schema as it takes to find where a record ends, and to name the schema.

use std::collections::HashMap;

use serde_json::Value;

use super::Decoder;

/// Deeper data is refused, so that a recursive schema cannot overflow the stack.
const MAX_DEPTH: usize = 200;

/// A parsed schema.
pub struct Schema {
    /// Types refer to one another by their index here.
    types: Vec<Type>,
    root: usize,
    /// The specification's Parsing Canonical Form.
    canonical: String,
}

enum Type {
    Fixed(usize),
    Varint,
    Bytes,
    Record(Vec<usize>),
    Union(Vec<usize>),
    Array(usize),
    Map(usize),
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, usize>,
    canonical: String,
}

impl Schema {
    /// Reads its JSON text.
    pub fn parse(json: &[u8]) -> Option<Schema> {
        let mut parser = Parser::default();
        let root = parser.any(&serde_json::from_slice(json).ok()?, "")?;
        Some(Schema {
            types: parser.types,
            root,
            canonical: parser.canonical,
        })
    }

    /// The CRC-64-AVRO of the canonical form.
    pub fn fingerprint(&self) -> u64 {
        const EMPTY: u64 = 0xc15d_213a_a4d7_a795;
        let shift = |sum: u64, _| (sum >> 1) ^ (EMPTY * (sum & 1));
        let add = |sum, byte| (0..8).fold(sum ^ u64::from(byte), shift);
        self.canonical.bytes().fold(EMPTY, add)
    }

    /// Takes one record.
    pub fn record<'a>(&self, decoder: &mut Decoder<'a>) -> Option<&'a [u8]> {
        let start = decoder.rest;
        self.skip(self.root, decoder, 0)?;
        Some(&start[..start.len() - decoder.rest.len()])
    }

    fn skip(&self, index: usize, decoder: &mut Decoder, depth: usize) -> Option<()> {
        decoder.steps = decoder.steps.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let inner = |index, decoder: &mut Decoder| self.skip(index, decoder, depth + 1);
        match &self.types[index] {
            Type::Fixed(len) => decoder.take(*len).map(drop),
            Type::Varint => decoder.long().map(drop),
            Type::Bytes => decoder.bytes().map(drop),
            Type::Record(fields) => fields.iter().try_for_each(|&it| inner(it, decoder)),
            Type::Union(branches) => inner(*branches.get(decoder.length()?)?, decoder),
            Type::Array(items) => decoder.items(|decoder| inner(*items, decoder)),
            Type::Map(values) => decoder.items(|decoder| {
                decoder.bytes()?;
                inner(*values, decoder)
            }),
        }
    }
}

impl Parser {
    /// serde_json's limit on nesting bounds this recursion.
    fn any(&mut self, json: &Value, namespace: &str) -> Option<usize> {
        let kind = match json {
            Value::String(name) => return self.by_name(name, namespace),
            Value::Array(branches) => {
                Type::Union(self.list(branches, |parser, it| parser.any(it, namespace))?)
            }
            _ => match json.get("type")?.as_str() {
                Some(kind @ ("record" | "error" | "enum" | "fixed")) => {
                    return self.named(kind, json, namespace);
                }
                Some("array") => Type::Array(self.holder("array", "items", json, namespace)?),
                Some("map") => Type::Map(self.holder("map", "values", json, namespace)?),
                _ => return self.any(&json["type"], namespace),
            },
        };
        Some(self.add(kind))
    }

    fn by_name(&mut self, name: &str, namespace: &str) -> Option<usize> {
        let kind = match name {
            "null" => Type::Fixed(0),
            "boolean" => Type::Fixed(1),
            "float" => Type::Fixed(4),
            "double" => Type::Fixed(8),
            "int" | "long" => Type::Varint,
            "bytes" | "string" => Type::Bytes,
            _ => {
                let names = [full_name(name, namespace), name.to_owned()];
                let name = names.into_iter().find(|it| self.named.contains_key(it))?;
                self.canonical += &format!("\"{name}\"");
                return Some(self.named[&name]);
            }
        };
        self.canonical += &format!("\"{name}\"");
        Some(self.add(kind))
    }

    fn holder(&mut self, kind: &str, key: &str, json: &Value, namespace: &str) -> Option<usize> {
        self.canonical += &format!(r#"{{"type":"{kind}","{key}":"#);
        let held = self.any(json.get(key)?, namespace);
        self.canonical.push('}');
        held
    }

    fn named(&mut self, kind: &str, json: &Value, outer: &str) -> Option<usize> {
        let name = full_name(
            json["name"].as_str()?,
            json["namespace"].as_str().unwrap_or(outer),
        );
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let index = self.add(Type::Varint);
        self.named.insert(name.clone(), index);
        let written = if kind == "error" { "record" } else { kind };
        self.canonical += &format!(r#"{{"name":"{name}","type":"{written}","#);
        match kind {
            "enum" => self.canonical += &format!(r#""symbols":{}"#, json.get("symbols")?),
            "fixed" => {
                let size = json["size"].as_u64()?.try_into().ok()?;
                self.canonical += &format!(r#""size":{size}"#);
                self.types[index] = Type::Fixed(size);
            }
            _ => {
                self.canonical += r#""fields":"#;
                let fields = self.list(json["fields"].as_array()?, |parser, field| {
                    parser.canonical += &format!(r#"{{"name":{},"type":"#, field.get("name")?);
                    let kind = parser.any(field.get("type")?, namespace);
                    parser.canonical.push('}');
                    kind
                });
                self.types[index] = Type::Record(fields?);
            }
        }
        self.canonical.push('}');
        Some(index)
    }

    fn list(
        &mut self,
        items: &[Value],
        mut each: impl FnMut(&mut Self, &Value) -> Option<usize>,
    ) -> Option<Vec<usize>> {
        let mut indices = Vec::new();
        self.canonical.push('[');
        for item in items {
            self.canonical.extend((!indices.is_empty()).then_some(','));
            indices.push(each(self, item)?);
        }
        self.canonical.push(']');
        // Each use of a name spells out its namespace, so the form can outgrow its source.
        Some(indices).filter(|_| self.canonical.len() <= 16 << 20)
    }

    fn add(&mut self, kind: Type) -> usize {
        self.types.push(kind);
        self.types.len() - 1
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() || namespace.len() > 1024 {
        true => name.to_owned(),
        false => format!("{namespace}.{name}"),
    }
}
