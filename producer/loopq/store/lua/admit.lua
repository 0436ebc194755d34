-- Admit a batch of inputs.
--
-- Request: {max_backlog, nonce, retried_for?, posted?, full?}
--   nonce        the same for every attempt of one call
--   retried_for  milliseconds since an attempt that may have been delivered
--   posted       since when the items waited in the store itself
--   full         the server is at maxmemory, so only known ids are answered
-- ARGV[2] holds the items: the 16 fields of each, after a 3-byte array header.
-- Answer: {a verdict for each item, the protocols among them that no worker serves}
-- Events: admitted; outcome for an input that ends at once.
--include admission

local items, max_backlog, nonce, retried_for, posted, full = ARGV[2], unpack(request, 1, 5)
local terms = { max_backlog = max_backlog, sent_at = retried_for and now - retried_for, posted = posted, full = full }

-- Fields are read straight onto the stack, with no table for the item.
local function admit(i, next_offset, ...)
  local verdict, failure = isolated(admit_input, terms, nonce + i, ...)
  return next_offset, verdict or { 'damaged', failure }
end

return commit(function()
  dirty = true -- WAIT covers only this connection's writes, so a duplicate writes too
  local verdicts, offset = {}, 0
  while offset >= 0 do
    local i = #verdicts + 1
    offset, verdicts[i] = admit(i, cmsgpack.unpack_limit(items, 16, offset + 3))
  end
  return { verdicts, unserved }
end)
