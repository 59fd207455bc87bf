-- Tables and strings that are built and collected. Usage: lua trees.lua ROUNDS
local function tree(depth)
  if depth == 0 then return { name = "leaf" .. math.random(1000000) } end
  return { left = tree(depth - 1), right = tree(depth - 1) }
end

local kept = {}
for round = 1, tonumber(arg[1]) do
  kept[round % 8] = tree(12)
end
