-- How long a set is known to stay, once this run has nothing more to prune in it.
local extended_to = {}
-- Looking for expired members takes as long as adding one. Of the large runs, one in four does.
local is_pruning = job_count < 32 or byte(ARGV[2], 7) % 4 == 0
local last_fields, ttl, max_pruned, expiry

-- True if no expired member is left.
local function prune(key)
  local expired = call('ZCOUNT', key, '-inf', now)
  if expired > 0 then call('ZREMRANGEBYRANK', key, 0, math.min(expired, max_pruned) - 1) end
  return expired <= max_pruned
end

local function run(key, fields, member)
  if fields ~= last_fields then
    last_fields, ttl, max_pruned = fields, unpack('>I6B', fields)
    expiry = string.format('%.0f', now + ttl)
  end
  local added = try('ZADD', key, expiry, member)
  if type(added) ~= 'number' then
    if added.err:find('WRONGTYPE') then call('UNLINK', key) end
    call('ZADD', key, expiry, member)
  end
  local is_pruned = extended_to[key] or not is_pruning or prune(key)
  if ttl > (extended_to[key] or -1) then
    extend_ahead(key, ttl)
    if is_pruned then extended_to[key] = ttl end
  end
  return 1
end
