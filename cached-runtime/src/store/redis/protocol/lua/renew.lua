local function run(key, fields)
  local fence, owner, lease, ttl = unpack('>c16c8I6I6', fields)
  local head = bytes_to(key, '33')
  if not is_entry(head) or head:sub(3, 18) ~= fence then return 0 end
  extend(key, ttl)
  if head:sub(19, 26) == owner then call('SETRANGE', key, 26, pack('>I6', now + lease)) end
  return 1
end
