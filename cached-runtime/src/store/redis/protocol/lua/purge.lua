local USUAL_END_OF_TAGS = 2048

-- A sweep with no namespace meets other programs' keys. Ours have the magic byte, a small format
-- number, a TTL, and a version segment or the hash of a shortened key.
local function is_ours(key, record)
  return #record >= 34 and record:byte(1) == 202 and record:byte(2) < 16 and call('PTTL', key) >= 0
    and ((':' .. key .. ':'):find(':v%d+:') or key:find('#%x+$'))
end

local function records(key, record, version)
  return record:find(version, 35, true)
    or (#record == USUAL_END_OF_TAGS and call('GET', key):find(version, 35, true))
end

local function run(key, _, version)
  local record = bytes_to(key, USUAL_END_OF_TAGS - 1)
  if not is_ours(key, record) or (version ~= '' and not records(key, record, version)) then return 0 end
  call('UNLINK', key)
  wake(key, record)
  return 1
end
