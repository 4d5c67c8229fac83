"""A file name may start with a tilde."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nrl_fast import InputError, Network
from nrl_fast.cli.info import info


@pytest.mark.parametrize("prefix", ["./~", "~"])
def test_inputs_and_manifests_whose_names_start_with_a_tilde(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~edges.csv").write_text("source,target\n0,1\n1,2\n")
    Path("~network.toml").write_text(f'[network]\nedges = "{prefix}edges.csv"\n')
    np.save("~features.npy", np.eye(3))
    assert Network.read(f"{prefix}edges.csv", features=f"{prefix}features.npy").features.shape == (3, 3)
    assert Network.read(f"{prefix}network.toml").n_edges == 2
    result = CliRunner().invoke(info, [f"{prefix}edges.csv", "--write-manifest", f"{prefix}copy.toml"])
    assert result.exit_code == 0, result.output
    assert Network.read(f"{prefix}copy.toml").n_edges == 2
    with pytest.raises(InputError, match="Cannot read"):
        Network.read(f"{prefix}absent.csv")
