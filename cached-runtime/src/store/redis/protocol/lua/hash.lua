-- Runs the instructions of `store/hash.rs` on one hash. Each is a letter, a field and a value.
local function read_item(bytes, offset)
  local last = offset + 3 + unpack('>I4', bytes, offset)
  return sub(bytes, offset + 4, last), last + 1
end

local function increment(key, field, amount)
  local sum = try('HINCRBY', key, field, amount)
  if sum == 0 then call('HDEL', key, field) end
  if type(sum) == 'table' and not sum.err:find('overflow') then call('HINCRBY', key, field, amount) end
end

local function run(key, fields, instructions)
  local ttl, page_size = unpack('>I6I6', fields)
  local items, offset, is_applied, has_edits = {}, 1, true, false
  local function add_item(item) items[#items + 1] = pack('>I4', #item) .. item end
  while offset <= #instructions do
    local kind, field, value = sub(instructions, offset, offset)
    field, offset = read_item(instructions, offset + 1)
    value, offset = read_item(instructions, offset)
    if kind == 'g' then
      is_applied = is_applied and (call('HGET', key, field) or '') == value
    elseif kind == 'r' then
      add_item(call('HGET', key, field) or '')
    elseif kind == 'n' then
      local page = call('HSCAN', key, field, 'COUNT', page_size)
      add_item(page[1])
      for _, item in ipairs(page[2]) do add_item(item) end
    elseif is_applied then
      has_edits = true
      if kind == 'i' then increment(key, field, value)
      elseif kind == 's' then call('HSET', key, field, value)
      else call('HDEL', key, field) end
    end
  end
  if has_edits then call('PEXPIRE', key, ttl) end
  return pack('>BI6', is_applied and 1 or 0, now) .. table.concat(items)
end
