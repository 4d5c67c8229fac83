import numpy as np

from nrl_fast.io.tables.cells import read_rectangular


def test_whitespace_is_trimmed_from_either_end_of_any_cell():
    rng = np.random.default_rng(0)
    for _ in range(200):
        cells = rng.choice(["a b", "", " a", "a ", "a\xa0", "aéa", " "], 3, p=[0.5, 0.2, *[0.06] * 5]).tolist()
        data = "".join(f"x,{cell}\n" for cell in cells).encode()
        assert read_rectangular(data, 0, ",", 2)[1].to_pylist() == [cell.strip() for cell in cells]
