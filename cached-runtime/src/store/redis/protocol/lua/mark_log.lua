local function run(key, fields)
  local nonce, ttl = unpack('>c8I6', fields)
  local head = log_head(key)
  if head then
    call('PEXPIRE', key, ttl)
  else
    head = token(nonce) .. NOBODY
    call('SET', key, head, 'PX', ttl)
  end
  return head
end
