-- Admit inputs: for each, the dedup record, the stream entry and the wake-up, or nothing.
--
-- Request: {items, max_backlog, nonce, retried_for?, full?}
--   nonce        the same for every attempt of one call
--   retried_for  milliseconds since an attempt that may have been delivered
--   full         the server is at maxmemory, so only known ids are answered
-- Answer: {a verdict for each item, the protocols among them that no worker serves}
-- Events: admitted; outcome for an input to a closed loop.
--include loops

local items, max_backlog, nonce, retried_for, full = unpack(request, 1, 5)
local unserved, checked = {}, {}

local function check_protocol(protocol)
  if checked[protocol] then return end
  call('LLEN', P .. 'ready:' .. protocol) -- fails on a key of another type, before anything is written
  checked[protocol] = true
  if call('ZCOUNT', P .. 'serving:' .. protocol, now, '+inf') == 0 then unserved[#unserved + 1] = protocol end
end

-- A fallback is a mark on its intent's record. The item's fingerprint is that of the intent it claims to repeat.
local function admit_fallback(c, item)
  if not c or c.fallback == nil then return { 'transition', 'fallback precedes intent' } end
  local same = c.fingerprint == item.fingerprint and c.loop == item.loop
  if c.fallback then
    if not same then return { 'collision', c.fallback[1] } end
    return { 'admitted', c.fallback[1], c.fallback[2] ~= item.nonce, c.protocol or false }
  end
  if not same then return { 'transition', 'fallback payload differs from intent' } end
  meta.seq = meta.seq + 1
  c.fallback = { meta.seq, item.nonce }
  save_command(c)
  return { 'admitted', meta.seq, false, c.protocol or false }
end

local function end_at_once(c, payload, status, reason, message)
  emit('admitted', c, c.name, c.action or c.type)
  if c.protocol then count(c.protocol, status, 1) end
  write_outcome(c, c.name, payload, status, reason, { message = message, session_name = c.session_name })
  return receipt_for(c, false)
end

local function admit(fields, index)
  local item, phase, states_intent, payload = { intent = 0, nonce = nonce + index }, nil, nil, nil
  item.id, item.session, item.loop, item.protocol, item.name, item.session_name, item.type, item.fingerprint,
    item.user, item.action, item.steps, item.once, phase, states_intent, payload = unpack(fields, 1, 15)

  local known, ref = find_command(item.id, item.session)
  if known and known.protocol then check_protocol(known.protocol) end
  if phase == 'fallback_queued' then return admit_fallback(known, item) end
  if known then return answer_known(known, item) end
  if full then return { 'store_full' } end
  if phase == 'intent' then item.fallback = false end

  local lref = loop_ref(item.loop, item.session)
  local l = load_loop(lref)
  if l and item.protocol and item.protocol ~= l.protocol then return { 'other_protocol', l.protocol } end
  item.protocol = l and l.protocol or item.protocol
  local closed = is_closed(lref, item.session)
  if item.type == 'SubagentResult' then
    if closed or not item.protocol then return end_at_once(number_command(item, ref), payload, 'applied') end
  elseif closed then
    return end_at_once(number_command(item, ref), payload, 'rejected', 'loop_closed', 'the loop was shut down')
  elseif not item.protocol then
    return { 'no_protocol' }
  elseif l and l.backlog >= max_backlog then
    return { 'loop_full', l.backlog }
  end
  check_protocol(item.protocol)

  if item.once and not l then
    call('SET', P .. 'b:' .. ref, payload)
  else
    item.entry = call('XADD', P .. 's:' .. lref, '*', 'ref', ref, 'command', payload)
  end
  l = l or create_loop(lref, item)
  local c = number_command(item, ref)
  if not c.entry then l.current = ref end
  if states_intent then l.intents = l.intents + 1 end
  c.intent, c.previous, l.last, l.backlog, l.active_at = l.intents, l.last, ref, l.backlog + 1, now
  if retried_for and meta.unproven_at and now - retried_for <= meta.unproven_at then
    meta.doubt = meta.doubt or { since = now, upto = 0, left = 0, forgotten = true }
    c.suspect, meta.doubt.left = true, meta.doubt.left + 1
  end
  save_command(c)
  count(c.protocol, state_of(c, l), 1)
  emit('admitted', c, l.name, c.action or c.type)
  if l.state then save_loop(l) else make_ready(l) end
  return receipt_for(c, false)
end

return commit(function()
  dirty = true -- WAIT covers only this connection's writes, so a duplicate writes too
  local verdicts = {}
  for i, fields in ipairs(items) do
    local verdict, failure = isolated(admit, fields, i)
    verdicts[i] = verdict or { 'damaged', failure }
  end
  return { verdicts, unserved }
end)
