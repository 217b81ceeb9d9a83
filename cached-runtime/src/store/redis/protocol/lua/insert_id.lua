-- A filter that this release cannot read is deleted, so that no other release refuses the id.
local function run(key, fields)
  local filter = filter_at(key)
  if not filter then call('UNLINK', key) end
  for probe = 0, filter and filter.probes - 1 or -1 do
    call('SETBIT', key, bit_of(filter, fields, probe), 1)
  end
  return 1
end
