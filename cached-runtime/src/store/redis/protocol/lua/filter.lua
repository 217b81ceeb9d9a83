-- A filter is its format, token, "loaded" mark, probe count and size in bits, then the bits.
local FILTER, FILTER_HEAD = '>Bc16BBI6', 25

local filters = {}
local function filter_at(key)
  if filters[key] == nil then
    filters[key] = false
    local head = bytes_to(key, FILTER_HEAD - 1)
    if #head == FILTER_HEAD then
      local format, owner, loaded, probes, bits = unpack(FILTER, head)
      if format == 1 and bits > 0 and call('STRLEN', key) == FILTER_HEAD + math.ceil(bits / 8) then
        filters[key] = { token = owner, is_loaded = loaded == 1, probes = probes, bits = bits }
      end
    end
  end
  return filters[key]
end

local function bit_of(filter, fields, probe)
  local first, step = unpack('>I6I6', fields)
  return 8 * FILTER_HEAD + math.fmod(first + probe * step, filter.bits)
end

