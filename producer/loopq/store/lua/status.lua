-- Read the partition's counters and live workers. The cost does not depend on the backlog.
--
-- Answer: {counts as field and value in turn, workers, epoch, hold?, gates}
--include workers

return commit(function()
  flush_counts()
  local workers = {}
  local leases = call('ZRANGE', P .. 'workers', now, '+inf', 'BYSCORE', 'WITHSCORES')
  for i = 1, #leases, 2 do
    local worker = load_worker(leases[i])
    local silent = now - (leases[i + 1] - worker.lease)
    workers[#workers + 1] = { worker.about, call('SCARD', P .. 'turns:' .. leases[i]), silent }
  end
  local doubt, hold = meta.doubt, nil
  if holding() then
    hold = doubt.forgotten and 'forgotten' or doubt.awaiting and 'awaiting_workers' or 'unproven'
  end
  return { counts = call('HGETALL', P .. 'counts'), workers = workers, epoch = meta.epoch, hold = hold,
    gates = call('ZCARD', P .. 'gates') }
end)
