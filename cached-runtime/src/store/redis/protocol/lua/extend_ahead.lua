-- By a little more than is asked, so that the next fills under a busy tag need not write.
local function extend_ahead(key, ttl)
  if call('PTTL', key) < ttl then call('PEXPIRE', key, ttl + math.floor(ttl / 64)) end
end

