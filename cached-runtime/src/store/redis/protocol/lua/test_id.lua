local function run(key, fields)
  local filter = filter_at(key)
  if not filter or not filter.is_loaded then return 1 end
  for probe = 0, filter.probes - 1 do
    if call('GETBIT', key, bit_of(filter, fields, probe)) == 0 then return 0 end
  end
  return 1
end
