local function run(key, fields, epoch)
  local capacity, first = unpack('>I6I8', fields)
  local head, count = log_head(key)
  if not head or head:sub(1, 16) ~= epoch then return 0 end
  local entry_count = count - first
  if entry_count == 0 then return '' end
  if entry_count < 0 or entry_count > capacity then return 0 end
  local start = 24 + 8 * (first % capacity)
  local hashes = call('GETRANGE', key, start, start + 8 * entry_count - 1)
  local wrapped = first % capacity + entry_count - capacity
  if wrapped > 0 then hashes = hashes .. call('GETRANGE', key, 24, 23 + 8 * wrapped) end
  return #hashes == 8 * entry_count and hashes or 0
end
