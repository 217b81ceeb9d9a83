-- One MGET takes less time than a call for each key. It answers false for another type.
local versions, extended_to = {}, {}
for index, found in ipairs(call('MGET', spread(KEYS))) do
  versions[KEYS[index]] = found and #found == 16 and found
end

local function run(key, fields)
  local nonce, ttl = unpack('>c8I6', fields)
  -- Many entries of one batch tend to have the same tag.
  if ttl <= (extended_to[key] or -1) then return versions[key] end
  if versions[key] then
    extend_ahead(key, ttl)
  else
    versions[key] = token(nonce)
    call('SET', key, versions[key], 'PX', ttl)
  end
  extended_to[key] = ttl
  return versions[key]
end
