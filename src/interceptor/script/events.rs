//! An event as a script sees it, and what a script's result stands for.

use mlua::{BorrowedStr, Error, Lua, LuaString, Result, Table, Value};

use crate::event::{Event, MAX_EVENT_BYTES, Pile};
use crate::interceptor::MAX_BATCH_BYTES;

/// An event that a script has made. Its texts stay in the sandbox, and count against its memory.
struct Made {
    body: LuaString,
    headers: Vec<(BorrowedStr, BorrowedStr)>,
}

/// `{ body = ..., headers = { ... } }`.
pub fn table(lua: &Lua, event: Event) -> Result<Table> {
    let table = lua.create_table_with_capacity(0, 2)?;
    table.raw_set("body", lua.create_string(event.body())?)?;
    table.raw_set("headers", lua.create_table_from(event.headers())?)?;
    Ok(table)
}

/// Adds the events that `result` stands for, all or none. The script was `given` one.
pub fn add(lua: &Lua, result: Value, given: Table, passed: &mut Pile) -> Result<()> {
    let mut room = MAX_BATCH_BYTES.saturating_sub(passed.memory());
    let mut read = |table: Table| Made::read(lua, &table, &mut room);
    match result {
        Value::Boolean(false) => {}
        Value::Nil | Value::Boolean(true) => read(given)?.add_to(passed),
        Value::Table(list) if list != given && is_list(&list)? => {
            let made = list.sequence_values().map(|event| read(event?));
            (made.collect::<Result<Vec<_>>>()?.iter()).for_each(|made| made.add_to(passed));
        }
        Value::Table(event) => read(event)?.add_to(passed),
        other => {
            let wanted = "nothing, an event, a list of events or `false`";
            let kind = other.type_name();
            return Err(Error::runtime(format!("it returns a {kind}, not {wanted}")));
        }
    }
    Ok(())
}

/// Whether the keys of `table` are 1, 2 and so on.
pub fn is_list(table: &Table) -> Result<bool> {
    let (len, mut count, mut is_within) = (table.raw_len(), 0, true);
    table.for_each(|key: Value, _: Value| {
        count += 1;
        is_within &= key.as_usize().is_some_and(|key| (1..=len).contains(&key));
        Ok(())
    })?;
    Ok(is_within && count == len)
}

impl Made {
    /// Takes its size from `room`, since many events and headers can share one long text.
    fn read(lua: &Lua, event: &Table, room: &mut usize) -> Result<Made> {
        let Value::String(body) = event.raw_get("body")? else {
            return Err(Error::runtime("an event's `body` is not a string"));
        };
        let (mut headers, mut header_bytes) = (Vec::new(), 0);
        match event.raw_get("headers")? {
            Value::Nil => {}
            Value::Table(table) => table.for_each(|name, value| {
                let (name, value) = (text(lua, name)?, text(lua, value)?);
                header_bytes += name.len() + value.len();
                headers.push((name, value));
                let fits = header_bytes <= MAX_EVENT_BYTES && headers.len() <= Pile::MAX_HEADERS;
                (fits.then_some(()))
                    .ok_or_else(|| Error::runtime("an event's headers are too large"))
            })?,
            _ => return Err(Error::runtime("an event's `headers` are not a table")),
        }
        let body_bytes = body.as_bytes().len();
        let bytes = size_of::<Made>() + size_of_val(&headers[..]) + header_bytes + body_bytes;
        let left = room
            .checked_sub(bytes)
            .filter(|_| body_bytes <= MAX_EVENT_BYTES);
        *room =
            left.ok_or_else(|| Error::runtime("a body is over 16 MiB, or its batch over 256 MiB"))?;
        Ok(Made { body, headers })
    }

    fn add_to(&self, passed: &mut Pile) {
        let event = passed.push(&self.body.as_bytes(), self.headers.len());
        for (name, value) in &self.headers {
            event.header(name, value);
        }
    }
}

/// A header's name or value.
fn text(lua: &Lua, value: Value) -> Result<BorrowedStr> {
    let kind = value.type_name();
    let text = match value {
        Value::Boolean(truth) => Some(lua.create_string(truth.to_string())?),
        other => lua.coerce_string(other)?,
    };
    let text = text.ok_or_else(|| Error::runtime(format!("a header cannot be a {kind}")))?;
    (text.to_str()).map_err(|_| Error::runtime("a header is not UTF-8"))
}
