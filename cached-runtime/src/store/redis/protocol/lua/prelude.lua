-- Starts every script. ARGV[1] is the prefix of the channels. ARGV[2] is the server's time as the
-- client knows it, since some servers refuse to tell a script; then 8 random bytes, and on a Cluster
-- the node's own channel. Each job then has a key and two arguments: its packed fields and its
-- payload. The script that follows defines `run`, which handles one key, and may set `finish`.
-- It has to mean the same in Lua 5.1 and in Dragonfly's 5.4.
local spread, finish = unpack, nil
local call, try, pack, unpack = redis.call, redis.pcall, struct.pack, struct.unpack
local byte, sub, type = string.byte, string.sub, type
local ENTRY, HEAD, NOBODY = '\202\1', '>c2c16c8I6BB', '\0\0\0\0\0\0\0\0'

local now, job_count = unpack('>I6', ARGV[2]), (#ARGV - 2) / 2

-- The random bytes are new each time that a job is sent, so one that runs twice makes two tokens.
local function token(nonce)
  return nonce .. sub(ARGV[2], 7, 14)
end

-- Empty if the key holds another type. Where it is often run, a number goes as a string: Redis
-- would format it as a float.
local function bytes_to(key, last)
  local bytes = try('GETRANGE', key, '0', last)
  if type(bytes) == 'string' then return bytes end
  if bytes and not bytes.err:find('WRONGTYPE') then return call('GETRANGE', key, '0', last) end
  return ''
end

local function is_entry(bytes)
  return #bytes >= 34 and sub(bytes, 1, 2) == ENTRY
end

local function extend(key, ttl)
  if call('PTTL', key) < ttl then call('PEXPIRE', key, ttl) end
end

-- The user may be denied channels, and must still be able to write.
local function wake(key, head)
  if byte(head, 33) ~= 0 and is_entry(head) then try('PUBLISH', ARGV[1] .. 'wake', key) end
end

