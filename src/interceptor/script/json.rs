//! The library `json` of a script: `decode`, `encode` and `null`.

use std::io::Write;

use mlua::{Error, IntoLua, Lua, LuaString, Result, Table, Value};
use serde_json::Value as Json;

use crate::event::MAX_EVENT_BYTES;

/// As deep as serde_json reads. A table that holds itself comes to this too.
const MAX_DEPTH: usize = 128;

/// Luau's numbers hold every whole number up to this.
const MAX_EXACT: u128 = 1 << 53;

pub fn library(lua: &Lua) -> Result<Table> {
    // The metatable of decoded arrays, by which an empty one is told from an empty object.
    let array = lua.create_table()?;
    array.set_readonly(true);
    let mark = array.to_pointer() as usize;
    let decode = move |lua: &Lua, text: LuaString| {
        check_size(text.as_bytes().len())?;
        let json = serde_json::from_slice(&text.as_bytes());
        to_lua(
            lua,
            json.map_err(|_| Error::runtime("the text is not JSON"))?,
            &array,
        )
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

/// This work is outside the sandbox, and so beyond its limits.
fn check_size(bytes: usize) -> Result<()> {
    let fits = (bytes <= MAX_EVENT_BYTES).then_some(());
    fits.ok_or_else(|| Error::runtime("the JSON text is over 16 MiB"))
}

fn to_lua(lua: &Lua, json: Json, array: &Table) -> Result<Value> {
    match json {
        Json::Null => Ok(Value::NULL),
        Json::Bool(truth) => truth.into_lua(lua),
        // As a number, a 64-bit id would become another.
        Json::Number(id) if id.as_i128().is_some_and(|id| id.unsigned_abs() > MAX_EXACT) => {
            id.to_string().into_lua(lua)
        }
        Json::Number(number) => number.as_f64().into_lua(lua),
        Json::String(text) => text.into_lua(lua),
        Json::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            (items.into_iter()).try_for_each(|item| table.raw_push(to_lua(lua, item, array)?))?;
            table.set_metatable(Some(array.clone()))?;
            table.into_lua(lua)
        }
        Json::Object(members) => {
            let table = lua.create_table_with_capacity(0, members.len())?;
            for (name, value) in members {
                table.raw_set(name, to_lua(lua, value, array)?)?;
            }
            table.into_lua(lua)
        }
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
