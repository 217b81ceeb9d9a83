-- Its fields are a digit and then the TTL as text. If the digit is 1 (byte 49), the record has a new
-- fence, and the fence that it replaces stands between the two.
local function run(key, fields, record)
  local head, replaces = bytes_to(key, '33'), byte(fields) == 49
  if #head < 34 then return 0 end
  local found, has_own_fence = sub(head, 1, 18), sub(head, 1, 18) == sub(record, 1, 18)
  if not replaces then
    if not has_own_fence then return 0 end
  elseif found ~= ENTRY .. sub(fields, 2, 17) then
    -- With the new fence in place, this is the same command a second time.
    return has_own_fence and 1 or 0
  end
  call('SET', key, record, 'PX', sub(fields, replaces and 18 or 2))
  wake(key, head)
  if replaces then announce(key) end
  return 1
end
