//! The library `json` of a script: `decode`, `encode` and `null`.

use std::io::Write;

use mlua::{
    AnyUserData, Error, IntoLua, Lua, LuaString, MetaMethod, Result, Table, UserData,
    UserDataMethods, Value,
};
use serde_json::Value as Json;

use crate::event::MAX_EVENT_BYTES;
use crate::interceptor::json_scan::{Key, Scanner, content};

/// As deep as serde_json reads. A table that holds itself comes to this too.
const MAX_DEPTH: usize = 128;

/// Luau's numbers hold every whole number below this.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// A number that Luau would round, such as a 64-bit id. Its text is its user value.
struct Digits;

impl UserData for Digits {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_function(MetaMethod::ToString, |_, it: AnyUserData| {
            it.user_value::<LuaString>()
        });
    }
}

pub fn library(lua: &Lua) -> Result<Table> {
    // The metatable of decoded arrays, by which an empty one is told from an empty object.
    let array = lua.create_table()?;
    array.set_readonly(true);
    let mark = array.to_pointer() as usize;
    let decode = move |lua: &Lua, text: LuaString| {
        let text = text.as_bytes();
        check_size(text.len())?;
        let mut text = Scanner::new(&text).ok_or_else(malformed)?;
        let value = read(lua, &mut text, &array, 0)?;
        text.rest()
            .is_empty()
            .then_some(value)
            .ok_or_else(malformed)
    };
    let encode = move |lua: &Lua, value: Value| {
        let mut out = Vec::new();
        write(&value, mark, 0, &mut out)?;
        lua.create_string(out)
    };
    let library = lua.create_table()?;
    library.raw_set("decode", lua.create_function(decode)?)?;
    library.raw_set("encode", lua.create_function(encode)?)?;
    library.raw_set("null", Value::NULL)?;
    Ok(library)
}

/// The limit on time cannot end this work, so it is bounded.
fn check_size(bytes: usize) -> Result<()> {
    let fits = (bytes <= MAX_EVENT_BYTES).then_some(());
    fits.ok_or_else(|| Error::runtime("the JSON text is over 16 MiB"))
}

fn malformed() -> Error {
    Error::runtime("the text is not JSON")
}

/// Builds the value in the sandbox as it reads, so that the limit on memory holds.
fn read(lua: &Lua, text: &mut Scanner, array: &Table, depth: usize) -> Result<Value> {
    if !text.is_nested() {
        return scalar(lua, text.value().ok_or_else(malformed)?);
    } else if depth == MAX_DEPTH {
        return Err(Error::runtime("the JSON text is too deep"));
    }
    let (table, mut failure) = (lua.create_table()?, None);
    if text.rest().starts_with('[') {
        table.set_metatable(Some(array.clone()))?;
    }
    let whole = text.nested(|key, text| {
        let added = read(lua, text, array, depth + 1).and_then(|value| match key {
            Key::Name(name) => table.raw_set(&*name.ok_or_else(malformed)?, value),
            Key::Index(_) => table.raw_push(value),
        });
        added.map_err(|error| failure = Some(error)).ok()
    });
    whole.ok_or_else(|| failure.unwrap_or_else(malformed))?;
    Ok(Value::Table(table))
}

fn scalar(lua: &Lua, json: &str) -> Result<Value> {
    let is_inexact = |number: f64| number.abs() >= MAX_EXACT && !json.contains(['.', 'e', 'E']);
    match (json, json.parse::<f64>()) {
        ("true" | "false", _) => Ok(Value::Boolean(json == "true")),
        (_, Ok(number)) if is_inexact(number) || number.is_infinite() => {
            let digits = lua.create_userdata(Digits)?;
            digits.set_user_value(json)?;
            Ok(Value::UserData(digits))
        }
        (_, Ok(number)) => Ok(Value::Number(number)),
        _ => match content(json).map_err(|_| malformed())? {
            Some(text) => text.into_lua(lua),
            None => Ok(Value::NULL),
        },
    }
}

fn write(value: &Value, mark: usize, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    match value {
        _ if value.is_nil() || value.is_null() => out.extend(b"null"),
        Value::Boolean(truth) => write!(out, "{truth}")?,
        Value::Integer(number) => write!(out, "{number}")?,
        Value::Number(number) if number.is_finite() => write!(out, "{}", Json::from(*number))?,
        Value::String(text) => {
            let text = text
                .to_str()
                .map_err(|_| Error::runtime("a string is not UTF-8"))?;
            serde_json::to_writer(&mut *out, &*text).map_err(Error::external)?;
        }
        Value::UserData(it) if it.is::<Digits>() => {
            out.extend(&*it.user_value::<LuaString>()?.as_bytes())
        }
        Value::Table(table) if depth < MAX_DEPTH => write_table(table, mark, depth + 1, out)?,
        Value::Table(_) => return Err(Error::runtime("a table is too deep, or holds itself")),
        other => {
            return Err(Error::runtime(format!(
                "JSON has no such {}",
                other.type_name()
            )));
        }
    }
    check_size(out.len())
}

/// An object's members are in the order of their names, so that equal tables give equal texts.
fn write_table(table: &Table, mark: usize, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let is_marked = || {
        table
            .metatable()
            .is_some_and(|it| it.to_pointer() as usize == mark)
    };
    let is_array = is_list(table)? && (!table.is_empty() || is_marked());
    let mut names = Vec::new();
    if !is_array {
        let all = table.pairs::<LuaString, Value>().collect::<Result<_>>();
        names = all.map_err(|_| Error::runtime("a table has a key that is no string"))?;
        names.sort_by(|a: &(LuaString, Value), b| a.0.cmp(&b.0));
    }
    let elements =
        (1..=if is_array { table.raw_len() } else { 0 }).map(|at| Ok((None, table.raw_get(at)?)));
    let members = names
        .into_iter()
        .map(|(name, value)| Ok((Some(name), value)));
    out.push(if is_array { b'[' } else { b'{' });
    for (at, item) in elements.chain(members).enumerate() {
        let (name, value) = Result::<(_, Value)>::from(item)?;
        out.extend((at > 0).then_some(b','));
        if let Some(name) = name {
            write(&Value::String(name), mark, depth, out)?;
            out.push(b':');
        }
        write(&value, mark, depth, out)?;
    }
    out.push(if is_array { b']' } else { b'}' });
    Ok(())
}

/// Whether the keys of `table` are 1, 2 and so on.
fn is_list(table: &Table) -> Result<bool> {
    let (len, mut count, mut is_within) = (table.raw_len(), 0, true);
    table.for_each(|key: Value, _: Value| {
        count += 1;
        is_within &= key.as_usize().is_some_and(|key| (1..=len).contains(&key));
        Ok(())
    })?;
    Ok(is_within && count == len)
}
