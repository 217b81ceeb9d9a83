local LOAD, RENEW, REPLACE = 0, 1, 2

local function run(key, fields, seen)
  local caller, lease, ttl, intent, waits = unpack('>c8I6I6BB', fields)
  local owner, deadline, waiters, failures = NOBODY, 0, 0, 0
  if lease > 0 then owner, deadline = caller, now + lease end
  local fence = token(caller)
  local found = bytes_to(key, '41')
  local is_ours = is_entry(found)
  if is_ours then
    local checksum = found:sub(35)
    if seen ~= '' and #checksum == 8 and checksum ~= NOBODY and checksum ~= seen then return 0 end
    waiters = found:byte(33)
  end
  if is_ours and intent ~= REPLACE then
    local _
    _, fence, owner, deadline, _, failures = unpack(HEAD, found)
    -- No real lock outlasts its key.
    if owner ~= NOBODY and deadline - now > call('PTTL', key) + 1000 then owner, deadline = NOBODY, 0 end
    if intent ~= RENEW and owner == NOBODY then
      deadline = 0
      -- Under a bare fence, the count is what tells waiters that their loads keep failing.
      if intent == LOAD and #found > 34 then failures = 0 end
    end
    if lease > 0 and (deadline <= now or owner == caller) then
      owner, deadline = caller, now + lease
    elseif lease > 0 and waits == 1 then
      waiters = 1
    end
  end
  local head = pack(HEAD, ENTRY, fence, owner, deadline, waiters, failures)
  if is_ours and intent ~= LOAD then
    call('SETRANGE', key, 0, head)
    extend(key, ttl)
  else
    call('SET', key, head, 'PX', math.max(ttl, deadline - now))
  end
  return head .. (is_ours and found:sub(35) or '')
end
