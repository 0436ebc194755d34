-- End held inputs as `lost`, since they may have run before the store forgot it.
--
-- Request: their refs.
-- Answer: how many of the refs were dealt with.
-- Events: outcome.
--include endings

local function abandon(ref)
  local c = load_command(ref)
  if not c or c.status or not in_doubt(c) then return end
  local l = load_loop(loop_ref(c.loop, c.session))
  if state_of(c, l) == 'running' then return end
  c.effect = true
  if l.current == ref and l.turn then l.turn.marked, l.turn.effect = true, true end
  abort_input(l, c, 'lost', 'store_forgot', 'the store may have forgotten that it ran; the effect is unknown')
end

return commit(function()
  for i, ref in ipairs(request) do
    isolated(abandon, ref)
    if i == BATCH or handled_bytes > BATCH_BYTES then return i end
  end
  return #request
end)
