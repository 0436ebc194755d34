-- How long turns waited to begin and took, as histograms in `timings`.
--
-- A field is `wait N PROTOCOL` or `run N PROTOCOL`, and counts the turns of under 4^N milliseconds that fit no smaller
-- bucket. With `sum` for N it holds their total milliseconds.

local timings = {}

local function add_time(kind, protocol, ms)
  local _, bits = math.frexp(math.max(ms, 0))
  local by_kind = timings[protocol] or { wait = { sum = 0 }, run = { sum = 0 } }
  local buckets, bucket = by_kind[kind], math.ceil(bits / 2)
  timings[protocol], buckets[bucket], buckets.sum = by_kind, (buckets[bucket] or 0) + 1, buckets.sum + math.max(ms, 0)
end

local function observe(protocol, c, began_at)
  add_time('wait', protocol, began_at - c.admitted)
  add_time('run', protocol, now - began_at)
end

flushes[#flushes + 1] = function()
  for protocol, by_kind in pairs(timings) do
    for kind, buckets in pairs(by_kind) do
      for bucket, delta in pairs(buckets) do
        if delta ~= 0 then call('HINCRBY', P .. 'timings', kind .. ' ' .. bucket .. ' ' .. protocol, delta) end
      end
    end
  end
end
