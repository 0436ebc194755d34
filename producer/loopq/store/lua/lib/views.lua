-- What the queries show of commands and loops.
--include loops

local function view_command(c)
  local view = view_record(c)
  if c.status then
    local packed = call('GETRANGE', P .. 'o:' .. c.ref, 0, c.detail_size - 1)
    view.detail, handled_bytes = packed ~= '' and unpack_all(packed) or nil, handled_bytes + #packed
  else
    local l = c.loop and load_loop(loop_ref(c.loop, c.session))
    view.status = c.intent and state_of(c, l) or 'running'
    view.detail = { name = l and l.name, session_name = l and l.session_name, message = '' }
    view.protocol = l and l.protocol or c.protocol
    if view.status == 'waiting' then view.gate, view.waits_for = l.turn.gate.id, l.turn.gate.kind end
  end
  return view
end

-- Only a worker sets a loop aside as held, so until one comes to it, its next input tells.
local function next_in_doubt(l)
  local entry = not l.current and call('XRANGE', P .. 's:' .. l.ref, '-', '+', 'COUNT', '1')[1]
  local c = load_command(l.current or entry and entry[2][2] or '')
  return c and in_doubt(c)
end

local function view_loop(l)
  local session = l.ref:sub(-36)
  local state = l.state == 'ready' and holding() and isolated(next_in_doubt, l) and 'held' or l.state
  return { ref = l.ref, id = l.ref:sub(1, 36), session = session, name = l.name, session_name = l.session_name,
    protocol = l.protocol, state = state, backlog = l.backlog, current = l.current and l.current:sub(1, 36),
    gate = l.turn and l.turn.gate and l.turn.gate.kind ~= 'child' and l.turn.gate.id,
    conclusions = l.conclusions, active_at = l.active_at,
    closed = is_closed(l.ref, session) }
end

-- The refs under which an id is known: the id itself, and those in an index that add a session to it.
local function refs_of(id, index)
  local refs = call('ZRANGE', P .. index, '[' .. id .. ':', '(' .. id .. ';', 'BYLEX', 'LIMIT', 0, 10)
  table.insert(refs, 1, id)
  return refs
end
