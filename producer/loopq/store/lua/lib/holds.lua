-- Holding work after the store may have forgotten writes.
--
-- An epoch is one server process's time with this partition. Each new epoch opens `meta.doubt`:
--   upto       inputs up to this sequence number are held
--   left       how many of them are unfinished
--   awaiting   the workers that held leases and have yet to confirm; absent if there were none
--   durable    the identity of the previous server, if it synced every write
--   forgotten  writes are known to be missing, so only a person can release the hold

local function move_counts(from, to)
  flush_counts()
  local fields, unfinished = call('HGETALL', P .. 'counts'), 0
  for i = 1, #fields, 2 do
    local state, protocol = fields[i]:match('^(%S+) (.*)$')
    if state == from then
      count(protocol, from, -fields[i + 1])
      count(protocol, to, fields[i + 1])
    end
    if state == 'queued' or state == 'running' or state == 'waiting' or state == 'held' then
      unfinished = unfinished + fields[i + 1]
    end
  end
  return unfinished
end

-- Whether any unfinished input is in doubt.
local function holding()
  return meta.doubt ~= nil and meta.doubt.left > 0
end

local function begin_epoch()
  local doubt = { since = now, upto = meta.seq, left = move_counts('queued', 'held'), durable = meta.durable }
  -- Proof about the last server says nothing of an earlier one whose work is still held.
  doubt.forgotten = holding() or nil
  for _, worker in ipairs(call('ZRANGE', P .. 'workers', 0, -1)) do
    doubt.awaiting = doubt.awaiting or {}
    doubt.awaiting[worker] = true
  end
  table.insert(meta.past, 1, { meta.epoch, meta.changes })
  meta.past[9] = nil
  meta.run, meta.epoch, meta.doubt, dirty = run, run .. now, doubt, true
  meta.durable, meta.vouch_at = nil, nil
  meta.unproven_at, meta.outage_ended = now + RETRY_SLACK_MS, now
end

-- Whether this input may already have run. A suspect is a retry that crossed a change of server.
local function in_doubt(command)
  local doubt = meta.doubt
  return doubt and (command.seq <= doubt.upto or (command.suspect and command.seq > meta.released))
end
