"""An edge table is read correctly or refused, and every option that a refusal offers gives a plausible network."""

import numpy as np
import pandas as pd
import pytest
from reading import get_edge_weights, parse_suggested_options, read_from_contents

from nrl_fast import InputError, Network

pytestmark = pytest.mark.slow


def generate_columns(rng):
    """Return distinct directed edges among 30 nodes, with a column of each type that edge tables have."""
    pairs = rng.permutation([(a, b) for a in range(1, 31) for b in range(1, 31) if a != b])[:150]
    id_format, count = str(rng.choice(["{}", "n{}"])), len(pairs)
    return pd.DataFrame(
        {
            "source": [id_format.format(node) for node in pairs[:, 0]],
            "target": [id_format.format(node) for node in pairs[:, 1]],
            "count": rng.integers(1, 6, count),
            "fraction": rng.integers(1, 40, count) / 8,
            "sign": rng.choice([-3, -1, 2, 4], count),
            "flag": rng.integers(2, size=count),
            "boolean": rng.integers(2, size=count).astype(bool),
            "code": rng.integers(3, size=count),
            "word": rng.choice(["near", "part_of"], count),
            "row": np.arange(count),
            "time": rng.integers(10**9, 2 * 10**9, count),
            "date": [f"2024-03-{day}" for day in rng.integers(10, 29, count)],
        }
    )


# The columns in their order, and their names in a header.
LAYOUTS = {
    "source target count": "from to lanes",
    "source target fraction time": "a_id b_id km timestamp",
    "source target sign": "source target rating",
    "source target sign date": "voter candidate vote day",
    "source target flag": "source target label",
    "source target boolean time": "user_id item_id clicked timestamp",
    "source target code": "h t r",
    "source code target": "h r t",
    "source word target": "source metaedge target",
    "time source word target": "timestamp guestid event thingid",
    "row source target count": "no caller callee calls",
    "date source target fraction count": "date payer payee fee parts",
}
WEIGHT_COLUMNS = ("count", "fraction", "sign", "flag", "boolean")


def iter_suggested_networks(path, options, depth=4):
    """Yield the options and the network of every sequence of suggestions that ends without an error."""
    try:
        yield options, Network.read(path, directed=True, **options)
    except InputError as error:
        suggestions = parse_suggested_options(error)
        if not suggestions:  # an error about a cell names its remedy in the sentence
            remedies = ({"signed": True}, {"weighted": False})
            suggestions = [each for each in remedies if "{}={}".format(*next(iter(each.items()))) in str(error)]
        for suggestion in suggestions:
            assert depth and suggestion.keys().isdisjoint(options), f"{suggestion} is offered again after {options}"
            yield from iter_suggested_networks(path, options | suggestion, depth - 1)


def get_unprefixed_edges(network):
    return {
        (source.removeprefix("source:"), target.removeprefix("target:")): weight
        for (source, target), weight in get_edge_weights(network).items()
    }


def compute_edges(frame, source, target, weights):
    rows = pd.DataFrame({"source": frame[source].astype(str), "target": frame[target].astype(str), "weight": weights})
    return rows[rows.weight > 0].groupby(["source", "target"]).weight.sum().to_dict()


def drop_self_loops(edges):
    return {pair: weight for pair, weight in edges.items() if pair[0] != pair[1]}


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_suggestion_gives_a_plausible_network_and_one_gives_the_true_one(tmp_path, layout, has_header):
    rng = np.random.default_rng([has_header, *layout.encode()])
    frame, path, header = generate_columns(rng)[layout.split()], tmp_path / "edges", LAYOUTS[layout].split()
    frame.to_csv(path, sep=str(rng.choice(list("\t, "))), header=has_header and header, index=False)
    weight = next((column for column in frame if column in WEIGHT_COLUMNS), None)
    true_edges = compute_edges(frame, "source", "target", frame[weight].astype(float) if weight else 1)
    column_by_key = dict(zip(header if has_header else range(1, 9), frame, strict=False))

    results = [(options, get_unprefixed_edges(network)) for options, network in iter_suggested_networks(path, {})]
    assert true_edges in [edges for _, edges in results]
    for options, edges in results:
        roles = {name.removesuffix("_column"): column_by_key[key] for name, key in options.items() if "column" in name}
        assert {roles.get("source"), roles.get("target")}.isdisjoint(
            {"fraction", "sign", "boolean", "date"} - {*list(frame)[:2]}
        )
        assert roles.get("relation") != "fraction" and roles.get("weight") not in ("word", "date", "time")
        if options.get("adjacency_list") or options.get("adjacency_matrix"):
            assert not has_header or options["adjacency_matrix"]
        elif not roles and "weighted" not in options:  # nothing was asked about the columns
            assert edges == true_edges
        else:  # the network is the one that the suggestion states
            source, target = roles.get("source"), roles.get("target")
            weights = [frame[roles["weight"]].astype(float) if "weight" in roles else 1]
            if weight and not roles.keys() & {"weight", "distance"} and "weighted" not in options:
                weights.append(frame[weight].astype(float))  # the suggestion leaves the weight to inference
            pairs = [(source, target)] if source else [("source", "target"), tuple(frame)[:2], tuple(frame)[1:3]]
            expected = [drop_self_loops(compute_edges(frame, *pair, each)) for pair in pairs for each in weights]
            if "distance" in roles:
                assert drop_self_loops(edges).keys() in [each.keys() for each in expected]
            else:
                assert drop_self_loops(edges) in expected


@pytest.mark.parametrize("endpoints", [{}, {"source_column": 1, "target_column": 2}])
@pytest.mark.parametrize("column", ["label,1,0", "label:float,1,0", "clicked,True,False", "bought,yes,no"])
def test_a_flag_is_not_ignored(tmp_path, column, endpoints):
    name, true, false = column.split(",")
    content = f"source,target,{name}\na,b,{true}\nb,c,{false}\n"
    with pytest.raises(InputError) as error:
        read_from_contents(tmp_path, content, **endpoints)
    assert parse_suggested_options(error.value) == [{"weight_column": name}, {"weighted": False}]
    assert get_edge_weights(read_from_contents(tmp_path, content, weight_column=name)) == {("a", "b"): 1}


@pytest.mark.parametrize(
    ("header", "row", "roles"),
    [
        ("user_id,item_id,rating,shop_id", "{a},{b},4,{a}", "source: 'user_id'; target: 'item_id'; weight: 'rating';"),
        ("time,visitorid,event,itemid,orderid", "5,{a},view,{b},7", "source: 'visitorid'; target: 'itemid'; not"),
        ("Gene A,Gene B,Site ID A,Score", "{a},{b},{a},-", "source: 'Gene A'; target: 'Gene B'; not"),
        ("source,edge_class,target", "{a},binds,{b}", "relation: 'edge_class'"),
        ("head_id:token,relation_id:token,tail_id:token", "{a},0,{b}", "relation: 'relation_id:token'"),
        (
            "user_id,item_id,timestamp,state_label,comma_separated_list_of_features",
            "{a},{b},1.0,0,0.5,-0.5",
            "source: 'user_id'; target: 'item_id'; not",
        ),
    ],
)
def test_column_roles(tmp_path, header, row, roles):
    content = "\n".join([header, *(row.format(a=index % 4, b=index % 5 + 1) for index in range(12))])
    assert roles in read_from_contents(tmp_path, content).notes[0]


def test_another_name_for_an_endpoint_is_no_relation(tmp_path):
    content = "".join(f"{row % 5},AIRPORT{row % 7},{row % 7}\n" for row in range(30))
    assert not read_from_contents(tmp_path, content, source_column=1, target_column=3).relations


@pytest.mark.parametrize(("row", "column"), [("{a} {code} {b}", 2), ("{a} {b} {code}", 3)])
def test_numbered_relations_are_offered(tmp_path, row, column):
    content = "\n".join(row.format(a=index % 19, b=index % 17, code=index % 3) for index in range(60))
    with pytest.raises(InputError, match=f"--relation-column {column}"):
        read_from_contents(tmp_path, content)


def test_a_wide_table_is_refused_with_its_columns_instead_of_arbitrary_pairs(tmp_path):
    content = "Receipt,Code,Shop,Till,Buyer\n" + "".join(f"r{row // 2},c{row},s,t,b{row % 2}\n" for row in range(6))
    with pytest.raises(InputError, match="--source-column.* 1 'Receipt', .* 5 'Buyer'") as error:
        read_from_contents(tmp_path, content, header=True)
    assert not parse_suggested_options(error.value)


def test_a_weight_does_not_replace_a_missing_endpoint(tmp_path):
    with pytest.raises(InputError, match="which two columns"):
        read_from_contents(tmp_path, "target,amount\na,5\nb,2\n")


def test_rows_with_an_empty_id_are_skipped_on_request(tmp_path):
    content = "source,target,weight\na,b,1\n,b,2\nb,c,3\n"
    with pytest.raises(InputError, match="line 3: .*--skip-empty-ids"):
        read_from_contents(tmp_path, content)
    network = read_from_contents(tmp_path, content, skip_empty_ids=True)
    assert get_edge_weights(network) == {("a", "b"): 1, ("b", "c"): 3} and "1 row with an empty id" in network.notes[0]
    with pytest.raises(InputError, match="line 5: 'x'"):
        read_from_contents(tmp_path, content + "c,d,x\n", skip_empty_ids=True)


def test_an_adjacency_list_may_have_two_sides(tmp_path):
    content = "".join(f"{user} {3 * user} {3 * user + 1} {3 * user + 2}\n" for user in range(15))
    with pytest.raises(InputError, match="count up to 14") as error:
        read_from_contents(tmp_path, content, adjacency_list=True)
    networks = [
        read_from_contents(tmp_path, content, adjacency_list=True, **options)
        for options in parse_suggested_options(error.value)
    ]
    assert [len(network.ids) for network in networks] == [60, 45]
