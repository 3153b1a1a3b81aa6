-- Turns an access log's lines into JSON, and drops the requests for static files.
function intercept(event)
	local method, path, status = string.match(event.body, '"(%u+) (%S+) [^"]*" (%d+)')
	assert(method, "this is no line of an access log")
	if string.sub(path, 1, 8) == "/static/" then
		return false
	end
	event.headers.status = status
	event.body = json.encode({ method = method, path = path, status = tonumber(status) })
	return event
end
