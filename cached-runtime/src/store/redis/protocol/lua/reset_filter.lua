local function run(key, fields)
  local nonce, probes, bits, ttl = unpack('>c8BI6I6', fields)
  local owner = token(nonce)
  call('SET', key, pack(FILTER, 1, owner, 0, probes, bits), 'PX', ttl)
  call('SETRANGE', key, FILTER_HEAD + math.ceil(bits / 8) - 1, '\0')
  return owner
end
