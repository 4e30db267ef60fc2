-- The terms of a key's account are a further string: text that the script never reads.
-- Only the claims that have an account name it.
local TERMS_FORMAT, TERMS, TERMS_SIZE = 4, '<Bd', 9 -- format, keptUntil; the text follows

-- Terms are kept as long as their record, and for at least TERMS_KEPT after the last
-- decision. They are written for TERMS_SLACK longer, so that most decisions need not.
local TERMS_KEPT, TERMS_SLACK = 86400 * SECOND, 3600 * SECOND

-- readTerms sets record.terms, and reports whether they could be read.
local function readTerms(record, key)
  local value = try('GETRANGE', key, '0', '-1')
  local terms = { key = key, text = '', stored = '', keptUntil = 0 }
  if value ~= '' then
    if #value < TERMS_SIZE or byte(value) ~= TERMS_FORMAT then
      return false
    end
    terms.keptUntil, terms.stored = select(2, unpack(TERMS, value)), value:sub(TERMS_SIZE + 1)
    terms.text = terms.keptUntil > now and terms.stored or ''
  end
  record.terms = terms
  return true
end

local function saveTerms(record, recordUntil)
  local terms, last = record.terms, max(recordUntil, now + TERMS_KEPT)
  if terms.text == '' then
    call('DEL', terms.key)
  elseif terms.text ~= terms.stored or terms.keptUntil < last or last < ENDLESS and terms.keptUntil >= ENDLESS then
    setUntil(terms.key, pack(TERMS, TERMS_FORMAT, last + TERMS_SLACK) .. terms.text, last + TERMS_SLACK)
  end
end

