-- Calls a script for each of many events. They cross in buffers, laid out as events.rs says, since
-- each call and each handle on a Luau value costs the other side more than all that is done here.
-- It is loaded first, so that what it uses is Luau's own, whatever globals the script then sets.
local type, next, rawget, rawlen, rawequal = type, next, rawget, rawlen, rawequal
local tostring, error, null = tostring, error, json.null
local readu32, readstring = buffer.readu32, buffer.readstring
local writeu32, writestring = buffer.writeu32, buffer.writestring
local create, copy = buffer.create, buffer.copy

local SAME_BODY = 0xffffffff
-- No further event is begun with this much in `out`.
local ENOUGH_BYTES = 65536

-- `progress` has the number of events that are done, and where their results end in `shared[1]`.
local progress, shared = ...
local out, room, used = nil, 0, 0

local function grow(bytes)
	local larger = create(used + bytes + room)
	copy(larger, 0, out, 0, used)
	out, shared[1], room = larger, larger, used + bytes + room
end

local function text(name, value)
	local kind = type(value)
	if kind ~= "number" and kind ~= "boolean" and kind ~= "userdata" then
		error(`the header {name} cannot be a {kind}`, 0)
	end
	return tostring(value)
end

local function put(value)
	local length = #value
	-- With room for the two lengths that may follow.
	if used + length + 12 > room then
		grow(length + 12)
	end
	writeu32(out, used, length)
	writestring(out, used + 4, value)
	used += 4 + length
end

local function write(event, original)
	local body = type(event) == "table" and rawget(event, "body")
	if type(body) ~= "string" then
		error("an event's `body` is not a string", 0)
	end
	local headers = rawget(event, "headers") or {}
	if type(headers) ~= "table" then
		error("an event's `headers` are not a table", 0)
	end
	if body ~= original then
		put(body)
	else
		put("")
		writeu32(out, used - 4, SAME_BODY)
	end
	used += 4
	local start = used
	for name, value in next, headers do
		if value ~= null then
			put(if type(name) == "string" then name else text(name, name))
			put(if type(value) == "string" then value else text(name, value))
		end
	end
	writeu32(out, start - 4, used - start)
end

local function isList(list)
	local count = 0
	for _ in next, list do
		count += 1
	end
	return count == rawlen(list)
end

local function writeAll(result, original)
	if type(result) ~= "table" then
		error(`it returns a {type(result)}, not nothing, an event, a list of events or false`, 0)
	elseif not isList(result) then
		return write(result, original)
	end
	for place = 1, rawlen(result) do
		write(rawget(result, place), original)
	end
end

local function reset()
	if room ~= 2 * ENOUGH_BYTES then
		out = create(2 * ENOUGH_BYTES)
		shared[1], room = out, 2 * ENOUGH_BYTES
	end
	used = 0
end

return function(intercept)
	-- A limit on memory that leaves no room for this is an error at once.
	reset()
	return function(input, count)
		reset()
		local at = 0
		for done = 1, count do
			local length = readu32(input, at)
			local body, headers = readstring(input, at + 4, length), {}
			local stop = at + 8 + length + readu32(input, at + 4 + length)
			at += 8 + length
			while at < stop do
				local name = readstring(input, at + 4, readu32(input, at))
				at += 4 + #name
				local value = readstring(input, at + 4, readu32(input, at))
				at += 4 + #value
				headers[name] = value
			end
			local event = { body = body, headers = headers }
			local result = intercept(event)
			used += 4
			local start = used
			if result == nil or result == true or rawequal(result, event) then
				write(event, body)
			elseif result ~= false then
				writeAll(result, body)
			end
			writeu32(out, start - 4, used - start)
			writeu32(progress, 0, done)
			writeu32(progress, 4, used)
			if used > ENOUGH_BYTES then
				return
			end
		end
	end
end
