local function run(key, fields, bits)
  local owner, offset, is_last = unpack('>c16I6B', fields)
  local filter, start = filter_at(key), FILTER_HEAD + offset
  if not filter or filter.token ~= owner then return 0 end
  -- Only inserts made during the rebuild have set bits here, so they are few.
  local stored = call('GETRANGE', key, start, start + #bits - 1)
  call('SETRANGE', key, start, bits)
  for position in stored:gmatch('()[\1-\255]') do
    local merged = bit.bor(stored:byte(position), bits:byte(position))
    if merged ~= bits:byte(position) then call('SETRANGE', key, start + position - 1, string.char(merged)) end
  end
  if is_last == 1 then call('SETRANGE', key, 17, '\1') end
  return 1
end
