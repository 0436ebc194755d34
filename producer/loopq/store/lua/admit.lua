-- Admit a batch of inputs.
--
-- Request: {items, max_backlog, nonce, retried_for?, posted?, full?}
--   nonce        the same for every attempt of one call
--   retried_for  milliseconds since an attempt that may have been delivered
--   posted       since when the items waited in the store itself
--   full         the server is at maxmemory, so only known ids are answered
-- Answer: {a verdict for each item, the protocols among them that no worker serves}
-- Events: admitted; outcome for an input that ends at once.
--include admission

local items, max_backlog, nonce, retried_for, posted, full = unpack(request, 1, 6)
local terms = { max_backlog = max_backlog, sent_at = retried_for and now - retried_for, posted = posted, full = full }

return commit(function()
  dirty = true -- WAIT covers only this connection's writes, so a duplicate writes too
  local verdicts = {}
  for i, fields in ipairs(items) do
    local verdict, failure = isolated(admit_input, fields, nonce + i, terms)
    verdicts[i] = verdict or { 'damaged', failure }
  end
  return { verdicts, unserved }
end)
