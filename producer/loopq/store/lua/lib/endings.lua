-- Ending inputs, and acknowledging the control commands that ended them.
--include loops

local TOUCHED_SHOWN = 100
local STOPPED_BY = {
  cancel = 'a cancel command stopped it', interrupt = 'an interrupt stopped it', shutdown = 'its loop was shut down',
}

-- A control command is acknowledged when nothing that it set going is `pending`, so the answer is what happened.
local acks = {}

local function load_ack(ref)
  acks[ref] = acks[ref] or unpack_all(call('GET', P .. 'ack:' .. ref))
  return acks[ref]
end

local function note_touched(ack, id)
  ack.count = ack.count + 1
  if ack.count <= TOUCHED_SHOWN then ack.touched[ack.count] = id end
end

flushes[#flushes + 1] = function()
  for ref, ack in pairs(acks) do
    if ack.pending > 0 then
      call('SET', P .. 'ack:' .. ref, pack(ack))
    else
      local c, applied = load_command(ref), ack.applied or ack.count > 0
      write_outcome(c, ack.name, payload_of(c), applied and 'applied' or 'ignored', not applied and ack.reason or nil,
        { message = not applied and ack.message or nil, touched = ack.touched, touched_count = ack.count, by = ack.by })
      call('DEL', P .. 'ack:' .. ref, P .. 'b:' .. ref)
    end
  end
end

local function close_gate(l, c, decision, by)
  local turn = l.turn
  -- What stays is enough to tell a late reply that it is late.
  call('SET', P .. 'gate:' .. turn.gate.id, pack(l.ref), 'PX', meta.keep_results)
  call('ZREM', P .. 'gates', turn.gate.id)
  call('ZREM', P .. 'deadlines', l.ref)
  emit('gate_resolved', c, l.name, turn.action, decision, cjson.encode({ gate = turn.gate.id, by = by }))
  turn.gate = nil
  changed()
end

local function drop_turn(l)
  local worker = l.turn.worker
  if worker then
    call('SREM', P .. 'turns:' .. worker, l.ref)
    if l.turn.stops then call('HDEL', P .. 'stops:' .. worker, l.current) end
    l.turn.worker, l.turn.marked = nil, nil
  end
end

local function remove_input(l, c)
  l.backlog, l.active_at = l.backlog - 1, now
  local stream = P .. 's:' .. l.ref
  if c.entry then call('XDEL', stream, c.entry) else call('DEL', P .. 'b:' .. c.ref) end
  if l.backlog == 0 and (not c.entry or call('XLEN', stream) == 0) then
    if c.entry then call('DEL', stream) end
    l.state = nil
  elseif not l.state or l.state == 'held' then
    make_ready(l)
  end
  save_loop(l)
end

-- Give an unfinished input its outcome, and let its loop go on. `step` is the record of its last step, if any.
local function end_input(l, c, status, reason, message, step)
  local payload, detail = payload_of(c), { message = message, step = step, session_name = l.session_name }
  count(c.protocol, state_of(c, l), -1)
  count(c.protocol, status, 1)
  if in_doubt(c) then meta.doubt.left = meta.doubt.left - 1 end
  if l.current == c.ref then
    local turn = l.turn
    if turn then
      if turn.gate then close_gate(l, c, status) end
      if turn.recorded then call('PEXPIRE', P .. 'steps:' .. c.ref, meta.keep_results) end
      for _, ref in ipairs(turn.stops or {}) do
        local ack = load_ack(ref)
        ack.pending = ack.pending - 1
        if status == 'cancelled' then note_touched(ack, c.id) end
      end
      c.effect, detail.recorded, detail.started = turn.effect, turn.recorded, turn.began_at
      drop_turn(l)
    end
    l.current, l.turn, l.state = nil, nil, nil
  end
  remove_input(l, c)
  write_outcome(c, l.name, payload, status, reason, detail)
end

-- End an input without its worker's word. The step at the cursor, if the turn has begun, ends the same way.
local function abort_input(l, c, status, reason, message, by)
  local turn, step = l.current == c.ref and l.turn, nil
  if turn and turn.action then
    turn.effect = turn.effect or turn.marked
    step = cjson.encode({ action = turn.action, status = status, reason = reason, message = message,
      effect_possible = turn.marked or false, decided_by = by or turn.approval and turn.approval.by })
    emit('step_ended', c, l.name, turn.action, status, reason)
  end
  end_input(l, c, status, reason, message, step)
end

-- Cancel an input for a control command: here and now, unless a worker holds it.
local function stop_input(l, c, control)
  local ack = load_ack(control)
  if state_of(c, l) ~= 'running' then
    abort_input(l, c, 'cancelled', ack.stop, STOPPED_BY[ack.stop])
    return note_touched(ack, c.id)
  end
  local turn = l.turn
  turn.stops, turn.stop = turn.stops or {}, turn.stop or ack.stop
  table.insert(turn.stops, control)
  ack.pending = ack.pending + 1
  call('HSET', P .. 'stops:' .. turn.worker, c.ref, turn.stop)
  ring(turn.worker)
  save_loop(l)
  changed()
end

-- Take a turn from its worker, with nothing in flight, for any worker to go on with.
local function requeue_turn(l, c, side)
  local turn = l.turn
  turn.marked = nil
  if turn.stop then return abort_input(l, c, 'cancelled', turn.stop, STOPPED_BY[turn.stop]) end
  drop_turn(l)
  set_state(l, c, 'ready')
  make_ready(l, side)
end
