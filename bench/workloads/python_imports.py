# Jobs with many sites. Usage: python3 python_imports.py import|pandas|sympy
import importlib
import sys

job = sys.argv[1]
library = importlib.import_module("sympy" if job == "sympy" else "pandas")
if job == "pandas":
    rows = range(50_000)
    sales = library.DataFrame(
        {"user": [row * 7919 % 500 for row in rows], "city": [f"c{row % 30}" for row in rows]}
    )
    users = library.DataFrame({"user": range(500), "weight": [user / 7 for user in range(500)]})
    print(len(sales.merge(users, on="user").groupby("city").weight.describe().to_csv()))
elif job == "sympy":
    x, y = library.symbols("x y")
    print(library.integrate(x**2 * library.sin(x) * library.exp(x), x))
    print(library.simplify(library.expand((x + y + 1) ** 6) / (x + y + 1) ** 4))
