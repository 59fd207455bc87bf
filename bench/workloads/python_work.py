# CPython doing json, dict and regex work. Usage: python3 python_work.py [scale]
import json
import re
import sys

scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
word = re.compile(r"([a-z]+)-(\d+)")
total = 0
for _ in range(max(1, round(10 * scale))):
    records = [
        {
            "id": i,
            "name": f"user-{i * 7919 % 10007}",
            "tags": [f"tag-{j}" for j in range(i % 5)],
            "score": i / 7,
        }
        for i in range(4000)
    ]
    text = json.dumps(records)
    index: dict[str, list[str]] = {}
    for record in json.loads(text):
        for tag in record["tags"]:
            index.setdefault(tag, []).append(record["name"].upper())
    total += len(index) + sum(int(m.group(2)) for m in word.finditer(text))
print(total)
