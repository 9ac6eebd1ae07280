"""The table of rounds, printed a row at a time as a run goes."""

from deepal.store.folder import Row

# Each column's heading and number format.
_COLUMNS = {
    "round": ("round", "d"),
    "labels": ("labels", "d"),
    "accuracy": ("accuracy", ".1%"),
    "select_s": ("select s", ".2f"),
    "train_s": ("train s", ".1f"),
}


class RoundTable:
    def __init__(self) -> None:
        self.shown = 0
        self.columns: list[str] = []

    def show(self, history: list[Row]) -> None:
        """Print the rows that are new since the last call."""
        if history and not self.shown:
            self.columns = [name for name in _COLUMNS if history[-1].get(name) is not None]
            _print([_COLUMNS[name][0] for name in self.columns])
        for row in history[self.shown :]:
            cells = ((row.get(name), _COLUMNS[name][1]) for name in self.columns)
            _print(["" if value is None else format(value, spec) for value, spec in cells])
        self.shown = len(history)


def _print(cells: list[str]) -> None:
    print("".join(cell.rjust(10) for cell in cells), flush=True)
