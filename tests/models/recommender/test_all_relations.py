"""One recommender for all relations."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

from nrl_fast import InputError, Network, Recommender, load_model
from nrl_fast.cli import main
from nrl_fast.evaluation.ranking import rank_links
from nrl_fast.evaluation.triples import compute_filtered_ranks

# Person p is born in city p % 12, and speaks the language of that city's country. The first 12 have no language yet.
BIRTHS = pd.DataFrame([(f"p{person}", f"c{person % 12}") for person in range(96)], columns=["source", "target"])
LANGUAGES = pd.DataFrame([(f"p{person}", f"l{person % 4}") for person in range(12, 96)], columns=["source", "target"])
TRIPLES = pd.concat([BIRTHS.assign(relation="born"), LANGUAGES.assign(relation="speaks")], ignore_index=True)


def make_model():
    return Recommender(n_components=16, random_state=0, n_jobs=1)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("triples") / "model"
    make_model().fit(TRIPLES, directed=True).save(path)
    return path


def run_recommend(*arguments):
    result = CliRunner().invoke(main, ["recommend", *map(str, arguments)])
    return [line.split("\t") for line in result.stdout.splitlines()] if result.exit_code == 0 else result.output


def test_lists_depend_on_the_relation(model_path):
    for person in range(3):
        assert run_recommend(model_path, f"p{person}", "--relation", "speaks", "-k", 1)[0][0] == f"l{person}"
    model = load_model(model_path)
    assert model.recommend("p13", 1, relation="born")[0].id in ("c5", "c9")
    assert "c1" not in dict(model.recommend("p13", 200, relation="born")) | dict(model.recommend("p13", 200))
    assert "one of: born, speaks" in run_recommend(model_path, "p0", "--relation", "likes")


def test_pairs_may_be_triples(model_path, tmp_path):
    (path := tmp_path / "triples.tsv").write_text(
        "source\trelation\ttarget\np0\tspeaks\tl0\np0\tborn\tl0\np0\tlikes\tl0\n"
    )
    header, *rows = run_recommend(model_path, "--pairs", path)
    assert header == ["source", "relation", "target", "score"]
    assert float(rows[0][3]) > float(rows[1][3]) + 2 and rows[2][3] == "nan"
    assert "has a column of relations" in run_recommend(model_path, "--pairs", path, "--relation", "born")


def test_a_new_head_is_completed_from_one_triple_and_explained_by_it(model_path):
    model = load_model(model_path).extended(pd.DataFrame({"source": ["eve"], "relation": "born", "target": "c6"}))
    (row,) = model.recommend_all(1, nodes=["eve"], relation="speaks", explain=True).read_all().to_pylist()
    assert (row["neighbour"], row["because"]) == ("l2", "c6")
    assert "c6" not in dict(model.recommend("eve", 200, relation="born"))


def test_relations_between_several_node_types_list_only_their_own_types(tmp_path):
    network = Network.from_tables(
        edges={("person", "born", "city"): BIRTHS, ("person", "speaks", "language"): LANGUAGES}
    )
    make_model().fit(network).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    lists = model.recommend_all(relation="speaks").read_pandas()
    assert lists.id.nunique() == 96 and len(lists) == 96 * 4 - 84 and lists.neighbour.str.startswith("language:").all()
    new = Network.from_tables(edges={("person", "born", "city"): pd.DataFrame({"source": ["eve"], "target": "c6"})})
    assert model.extended(new).recommend("eve", relation="speaks")[0].id == "language:l2"
    with pytest.raises(InputError, match="Name the relation"):
        model.recommend("person:p0")


def test_filtered_ranks_skip_the_other_test_tails():
    test_edges = sp.csr_array(np.array([[1, 0, 1, 0, 1]], np.float32))
    ranks = compute_filtered_ranks(np.array([[1, 0, 2, 3]], np.int32), test_edges, np.array([0]))
    assert ranks.tolist() == [2, 2, np.inf]


def test_evaluation_scores_triples():
    result = rank_links(Network.read(TRIPLES, directed=True), make_model())
    mrr = {name: scores["mrr"]["mean"] for name, scores in result.as_dict()["triples"].items()}
    assert mrr["recommender"] > mrr["commonest tails"] + 20 and "Hits@10" in result.table()
