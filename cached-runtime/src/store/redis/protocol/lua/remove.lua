-- Removes a record, appends a tag's hash to a log, or extends a pending-commit marker. One script does all
-- three, so that an invalidation is one step. On a full server the removal still succeeds.

local DOUBT = '>I6I6I6'

local function extend_marker(key, fields)
  local spans, found, times = { unpack(DOUBT, fields) }, bytes_to(key, '18'), { 0, 0, 0 }
  if #found == 18 then times = { unpack(DOUBT, found) } end
  for field = 1, 3 do
    if spans[field] > 0 then times[field] = math.max(times[field], now + spans[field]) end
  end
  local ttl = unpack('>I6', fields, 19)
  if #found == 18 then ttl = math.max(ttl, call('PTTL', key)) end
  try('SET', key, pack(DOUBT, spread(times, 1, 3)), 'PX', ttl)
  return 1
end

-- A log that cannot be appended to is deleted, which voids every load that has marked it.
local function append(key, capacity, hash)
  local head, count = log_head(key)
  if head and type(try('SETRANGE', key, 24 + 8 * (count % capacity), hash)) == 'number' then
    call('SETRANGE', key, 16, pack('>I8', count + 1))
    return 1
  end
  return call('UNLINK', key)
end

-- All are deleted by one call at the end. The versions that go with their records, and the patterns
-- that go with their groups, follow the jobs' own keys.
local keys_to_delete, should_remove, is_changed = { spread(KEYS, job_count + 1) }, {}, {}

local function run(key, fields, hash)
  if hash ~= '' then return append(key, (unpack('>I6', fields)), hash) end
  if #fields == 24 then return extend_marker(key, fields) end
  if should_remove[key] then return 0 end
  if fields == '~' then
    if is_changed[key] then return 0 end
    is_changed[key] = true
  end
  local found = bytes_to(key, '33')
  if found == '' and fields ~= '' then return 0 end
  -- A group keeps its epoch, unless the server is too full for that.
  if fields == '~' and #found == 16 and try('SETRANGE', key, '0', token('')) == 16 then
    announce(key)
    return 1
  end
  keys_to_delete[#keys_to_delete + 1], should_remove[key] = key, true
  wake(key, found)
  announce(key)
  return #found == 16 and found or 1
end

finish = function()
  if #keys_to_delete > 0 then call('UNLINK', spread(keys_to_delete)) end
end
