
local keys, arguments, answers = KEYS, ARGV, {}
for index = 1, job_count do
  answers[index] = run(keys[index], arguments[2 * index + 1], arguments[2 * index + 2])
end
if finish then finish() end
return answers
