local function run(key, fields)
  local caller, back_off, max_doublings, has_failed = unpack('>c8I6BB', fields)
  local head = bytes_to(key, '33')
  if not is_entry(head) then return 0 end
  local _, fence, owner, deadline, _, failures = unpack(HEAD, head)
  if owner ~= caller and (back_off == 0 or deadline > now) then return 0 end
  deadline = 0
  if back_off > 0 then
    deadline = now + back_off * 2 ^ math.min(failures, max_doublings)
    failures = math.min(failures + 1, 255)
  elseif has_failed == 1 then
    failures = (failures + 1) % 256
  end
  call('SETRANGE', key, 0, pack(HEAD, ENTRY, fence, NOBODY, deadline, 0, failures))
  wake(key, head)
  return 1
end
