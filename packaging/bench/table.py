"""Markdown tables that are printed row by row, as the figures come."""


def cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.{0 if value >= 100 or value.is_integer() else 1 if value >= 10 else 2}f}"


class Table:
    def __init__(self, *heads: str) -> None:
        self.passed = True
        print()
        self.row(*heads)
        print("|---|" + "---:|" * (len(heads) - 1), flush=True)

    def row(self, *values: object) -> None:
        print("| " + " | ".join(map(cell, values)) + " |", flush=True)

    def judge(self, *values: object, ok: bool) -> None:
        """A row that ends with its verdict."""
        self.passed &= ok
        self.row(*values, "ok" if ok else "**MISS**")
