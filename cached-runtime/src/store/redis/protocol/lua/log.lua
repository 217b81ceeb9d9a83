-- A log is its epoch, the count of all appends, and a ring of tag hashes.
local function log_head(key)
  local head = bytes_to(key, '23')
  if #head == 24 and head:sub(17, 18) == '\0\0' then return head, (unpack('>I8', head, 17)) end
end

