-- Lifting a hold.
--include loops

-- Put a batch of the loops that were set aside back in line. Gives true if more remain.
local function requeue_held()
  local refs = not meta.doubt and call('LPOP', P .. 'held', BATCH) or {}
  for _, ref in ipairs(refs) do
    local l = load_loop(ref)
    if l and l.state == 'held' then make_ready(l) end
  end
  return #refs == BATCH
end

-- `proven` says that nothing was forgotten, rather than that a person took the risk.
local function release_hold(proven)
  move_counts('held', 'queued')
  meta.doubt, meta.released = nil, meta.seq
  if proven then meta.unproven_at = nil end
  changed()
  requeue_held()
end
