-- Calls a script for one event. Events cross as strings, since each handle on a Luau value costs
-- the other side more than all that is done here. It is loaded first, so that what it uses is
-- Luau's own, whatever globals the script then sets.
local pack, unpack, concat = string.pack, string.unpack, table.concat
local type, next, rawget, rawlen, rawequal = type, next, rawget, rawlen, rawequal
local tostring, error, null = tostring, error, json.null

local function text(name, value)
	local kind = type(value)
	if kind ~= "number" and kind ~= "boolean" and kind ~= "userdata" then
		error(`the header {name} cannot be a {kind}`, 0)
	end
	return tostring(value)
end

-- Its body and its headers, as events.rs reads them.
local function write(event)
	local body = type(event) == "table" and rawget(event, "body")
	if type(body) ~= "string" then
		error("an event's `body` is not a string", 0)
	end
	local headers = rawget(event, "headers") or {}
	if type(headers) ~= "table" then
		error("an event's `headers` are not a table", 0)
	end
	local fields, count = {}, 0
	for name, value in next, headers do
		if value == null then
			continue
		end
		count += 1
		fields[count] = pack(
			"<s4s4",
			if type(name) == "string" then name else text(name, name),
			if type(value) == "string" then value else text(name, value)
		)
	end
	return pack("<s4s4", body, if count == 1 then fields[1] else concat(fields))
end

local function isList(list)
	local count = 0
	for _ in next, list do
		count += 1
	end
	return count == rawlen(list)
end

return function(intercept)
	return function(body, packed)
		local headers, at = {}, 1
		while at <= #packed do
			local name, value, after = unpack("<s4s4", packed, at)
			headers[name], at = value, after
		end
		local event = { body = body, headers = headers }
		local result = intercept(event)
		if result == nil or result == true or rawequal(result, event) then
			return write(event)
		elseif result == false then
			return ""
		elseif type(result) ~= "table" then
			error(`it returns a {type(result)}, not nothing, an event, a list of events or false`, 0)
		elseif not isList(result) then
			return write(result)
		end
		local events = {}
		for place = 1, rawlen(result) do
			events[place] = write(rawget(result, place))
		end
		return concat(events)
	end
end
