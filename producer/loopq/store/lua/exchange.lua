-- Store what a worker has done, and give it as many new turns as it has free slots.
--
-- Request: {worker, seq, epoch, seen, renew, want, offers, advances, output}
--   seq       a resend of the last exchange changes nothing, and is answered from what that exchange left
--   epoch     with `seen`: the count of changes that the worker has had confirmed
--   advances  for each turn that moved: its ended steps, the loop's evidence, and what comes next
--   output    lines that running actions wrote to stderr
-- Answer: {fenced} if the lease is gone; else {now, epoch, changes, claims, starts, stops, more, limited, chores,
--   faults}.
--   Each claim's bytes are attached. A turn that asked to start a step and is not in `starts` has left the worker.
-- Events: started, step_ended, concluded, gate_opened, outcome.
--include workers
--include claims

local id, seq = request.worker, request.seq

-- Whether the store still holds every change that this worker saw.
local function remembers()
  if request.epoch == meta.epoch then
    if request.seen <= meta.changes then return true end
    begin_epoch() -- this very server lost writes, as one does that was a replica for a while
    return false
  end
  for _, past in ipairs(meta.past) do
    if past[1] == request.epoch then return request.seen <= past[2] end
  end
  return false
end

local function testify()
  local kept = remembers()
  if not kept then
    if not meta.unproven_at then begin_epoch() end -- the hold was lifted on proof that this worker refutes
    if meta.doubt then meta.doubt.forgotten, dirty = true, true end
  elseif meta.doubt and meta.doubt.awaiting and meta.doubt.awaiting[id] then
    meta.doubt.awaiting[id], dirty = nil, true
  end
  return kept
end

local function describe_start(l)
  return { l.current, l.turn.approval and l.turn.approval.by or false }
end

local function start_step(l, c, gate)
  local turn = l.turn
  if gate then
    local by = authority(c.session, turn, gate.needs)
    if not by then return open_gate(l, c, gate) end
    turn.approval = turn.approval or { by = by, capabilities = {} }
  end
  turn.marked, turn.stamp = true, seq
  return describe_start(l)
end

local function advance(move)
  local l = load_loop(move.loop)
  if not (l and l.current == move.ref and l.turn and l.turn.worker == id) then return nil end
  local c, turn, steps, ending = load_command(move.ref), l.turn, move.steps, move.ending
  changed()
  save_loop(l)
  turn.marked = nil
  for i, step in ipairs(steps) do
    turn.effect, turn.approval = turn.effect or step.effect, nil
    if not (ending and i == #steps) then turn.recorded = call('RPUSH', P .. 'steps:' .. c.ref, step.record) end
    emit('step_ended', c, l.name, step.action, step.status, step.reason)
  end
  if move.evidence then
    l.evidence, l.conclusions = move.evidence, move.conclusions
    for _, conclusion in ipairs(move.reached or {}) do emit('concluded', c, l.name, nil, nil, conclusion) end
  end
  if ending then
    return end_input(l, c, ending.status, ending.reason, ending.message, steps[1] and steps[#steps].record)
  end

  turn.step, turn.action = move.cursor, move.action
  if turn.stop or not move.start then return requeue_turn(l, c) end
  return start_step(l, c, move.gate)
end

-- Entries are numbered without gaps, as events are.
local function store_lines(lines)
  local ms, n, text = math.max(meta.log_ms, now), meta.log_n + 1, lines[6]
  call('XADD', P .. 'logs', string.format('%d-%d', ms, n), 'command', lines[1], 'loop', lines[2], 'name', lines[3],
    'action', lines[4], 'step', lines[5], 'text', text)
  meta.log_ms, meta.log_n, meta.log_bytes = ms, n, meta.log_bytes + #text + LOG_ENTRY_BYTES
end

local function replay(answer)
  for _, ref in ipairs(call('SMEMBERS', P .. 'turns:' .. id)) do
    local l = load_loop(ref)
    if l.turn.claimed == seq then
      local c = load_command(l.current)
      table.insert(answer.claims, describe_claim(l, c, payload_of(c)))
    elseif l.turn.stamp == seq then
      table.insert(answer.starts, describe_start(l))
    end
  end
  answer.more = true
end

return commit(function()
  dirty = true -- WAIT covers only this connection's writes, so a replay writes too
  if not testify() then return { fenced = 'forgotten' } end
  local worker = load_worker(id)
  if not worker or worker.fenced then return { fenced = 'reaped' } end
  -- A delayed copy of an old request: nobody waits for its answer.
  if seq < worker.seq then return { fenced = 'stale' } end

  local answer = { now = now, epoch = meta.epoch, claims = {}, starts = {}, faults = faults }
  if request.renew then
    renew_lease(id, worker)
    if now >= (meta.chores_at or 0) then answer.chores, meta.chores_at = true, now + worker.lease / 100 end
  end
  if seq == worker.seq then
    replay(answer)
  else
    worker.seq = seq
    save_worker(id, worker)
    for _, lines in ipairs(request.output) do isolated(store_lines, lines) end
    for _, move in ipairs(request.advances) do answer.starts[#answer.starts + 1] = isolated(advance, move) end
    handled_bytes = 0
    answer.claims, answer.more, answer.limited = claim_turns(request.offers, request.want)
    if #request.offers == 0 then
      for protocol in pairs(worker.digests) do
        call('SREM', P .. 'idle:' .. protocol, id)
        if call('LLEN', P .. 'ready:' .. protocol) > 0 then rings[protocol] = 1 end
      end
    end
  end
  answer.stops, answer.changes = call('HGETALL', P .. 'stops:' .. id), meta.changes
  return answer
end)
