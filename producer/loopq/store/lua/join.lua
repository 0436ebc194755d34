-- Give a worker a lease, unless a live worker decides one of its protocols differently.
--
-- Request: {worker, lease, digests, about, keep_ids?, keep_results?, max_events?}
-- Answer: {conflict = {protocol, about the other worker}} or {now, epoch, changes}
--include workers

return commit(function()
  local id = request.worker
  for protocol, digest in pairs(request.digests) do
    -- All live workers of a protocol agree, so one of them speaks for the rest.
    local other = call('ZRANGE', P .. 'serving:' .. protocol, now, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    other = other and load_worker(other)
    if other and other.digests[protocol] ~= digest then return { conflict = { protocol, other.about } } end
  end
  -- A worker whose lease ran out may yet return. With another document, it must not.
  for protocol, digest in pairs(request.digests) do
    for _, lapsed in ipairs(call('ZRANGE', P .. 'serving:' .. protocol, '-inf', '(' .. now, 'BYSCORE')) do
      local other = load_worker(lapsed)
      if other and other.digests[protocol] ~= digest then reap(lapsed) end
    end
  end

  meta.keep_ids, meta.max_events = request.keep_ids or meta.keep_ids, request.max_events or meta.max_events
  meta.keep_results = math.min(request.keep_results or meta.keep_results, meta.keep_ids)
  if not load_worker(id) then
    -- The others learn of this change at once, so that they can tell if the store later forgets this worker.
    for _, other in ipairs(call('ZRANGE', P .. 'workers', now, '+inf', 'BYSCORE', 'LIMIT', 0, BATCH)) do ring(other) end
    local worker = { seq = 0, lease = request.lease, digests = request.digests, about = request.about }
    save_worker(id, worker)
    renew_lease(id, worker)
  end
  changed()
  return { now = now, epoch = meta.epoch, changes = meta.changes }
end)
