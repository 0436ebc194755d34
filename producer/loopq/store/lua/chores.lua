-- One batch of the partition's upkeep: recovery, sweeps, gate timeouts, holds and retention.
--
-- Answer: whether there is more to do.
--include workers
--include sweeps
--include releases

-- A worker that joined after the last snapshot is on no list. This long after a restart, it has spoken up.
local OBJECTION_MS = 1500
local SAMPLE_MS = 5000
local TRIM = 2000
local MAX_LOG_BYTES = 64 * 2 ^ 20

local function recover()
  local expired = call('ZRANGE', P .. 'workers', '-inf', '(' .. now, 'BYSCORE', 'LIMIT', 0, BATCH)
  for _, id in ipairs(expired) do
    local worker = load_worker(id)
    if not worker or worker.fenced or now > (meta.outage_ended or 0) + worker.lease then
      reap(id)
      return true
    end
  end
end

local function sweep()
  if not meta.sweeps then return false end
  advance_sweeps()
  return true
end

local function time_out_gates()
  local due = call('ZRANGE', P .. 'deadlines', '-inf', now, 'BYSCORE', 'LIMIT', 0, BATCH / 2)
  for _, ref in ipairs(due) do
    call('ZREM', P .. 'deadlines', ref)
    local l = load_loop(ref)
    deny_gate(l, load_command(l.current), 'gate_timeout', 'nobody answered before gate_timeout')
    if handled_bytes > BATCH_BYTES then break end
  end
  return #due > 0
end

local function release()
  local doubt = meta.doubt
  if doubt and doubt.awaiting and not next(doubt.awaiting) and not doubt.forgotten
    and now > doubt.since + OBJECTION_MS then
    release_hold(true)
    return true
  end
  return requeue_held()
end

-- Records and results expire by themselves. These are the keys that name them.
local function trim()
  local oldest = string.format('%d', math.max(0, now - meta.keep_results))
  local trimmed = call('XTRIM', P .. 'events', 'MINID', '~', oldest, 'LIMIT', TRIM)
    + call('XTRIM', P .. 'events', 'MAXLEN', '~', meta.max_events, 'LIMIT', TRIM)
    + call('XTRIM', P .. 'failures', 'MINID', '~', oldest, 'LIMIT', TRIM)
    + call('XTRIM', P .. 'lost', 'MINID', '~', oldest, 'LIMIT', TRIM)
  if meta.twins then
    local twins = call('ZRANDMEMBER', P .. 'twins', BATCH)
    for _, ref in ipairs(twins) do
      if call('EXISTS', P .. 'c:' .. ref) == 0 then call('ZREM', P .. 'twins', ref) end
    end
    if #twins == 0 then meta.twins, dirty = nil, true end
  end
  return trimmed > 0
end

local function trim_logs()
  for _ = 1, 2 * BATCH do
    local entry = call('XRANGE', P .. 'logs', '-', '+', 'COUNT', 1)[1]
    if not entry or (meta.log_bytes <= MAX_LOG_BYTES and now - entry[1]:match('^%d+') < meta.keep_results) then
      return false
    end
    local size = #entry[2][12] + LOG_ENTRY_BYTES
    call('XDEL', P .. 'logs', entry[1])
    meta.log_bytes, handled_bytes, dirty = meta.log_bytes - size, handled_bytes + size, true
    if handled_bytes > BATCH_BYTES then break end
  end
  return true
end

-- `history` holds an hour of running totals, newest first: {time, performed, other outcomes, unfinished, timed turns,
-- milliseconds waited, milliseconds run}.
local function sample()
  if now < (meta.sample_at or 0) then return end
  meta.sample_at, dirty = (math.floor(now / SAMPLE_MS) + 1) * SAMPLE_MS, true
  local totals = { now, 0, 0, 0, 0, 0, 0 }
  local columns = { performed = 2, applied = 2, ignored = 2, queued = 4, running = 4, waiting = 4, held = 4 }
  local function add(key, column_of)
    local fields = call('HGETALL', P .. key)
    for i = 1, #fields, 2 do
      local column = column_of(fields[i]:match('^(%S+) ?(%S*)'))
      if column then totals[column] = totals[column] + fields[i + 1] end
    end
  end
  add('counts', function(state) return columns[state] or 3 end)
  add('timings', function(kind, bucket)
    if bucket == 'sum' then return kind == 'wait' and 6 or 7 end
    return kind == 'run' and 5
  end)
  call('LPUSH', P .. 'history', pack(totals))
  call('LTRIM', P .. 'history', 0, 3600000 / SAMPLE_MS)
end

return commit(function()
  isolated(sample)
  return isolated(recover) or isolated(sweep) or isolated(time_out_gates) or isolated(release) or isolated(trim)
    or isolated(trim_logs) or false
end)
