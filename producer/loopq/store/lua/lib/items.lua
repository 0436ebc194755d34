-- Reading a batch without making a table for each of its items.

-- `packed` is MessagePack arrays of `size` fields each, end to end. `handle` is called with the fields of each.
local function each_item(packed, size, handle)
  local header, offset = size < 16 and 1 or 3, 0
  local function take(next_offset, ...)
    offset = next_offset -- negative after the last
    handle(...)
  end
  while offset >= 0 and offset < #packed do take(cmsgpack.unpack_limit(packed, size, offset + header)) end
end
