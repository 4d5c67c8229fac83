"""End-to-end tests of each command."""

import csv
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from snapshots import snapshot_files

import nrl_fast
from nrl_fast import MRNR, DeepWalk, Embedding, Network, load_model
from nrl_fast.cli import COMMANDS, main
from nrl_fast.models.methods import METHODS, get_method_class
from nrl_fast.runtime.flags import get_flag
from nrl_fast.runtime.options import get_options

TOPICS = ["apple pear plum fig lime", "iron zinc gold tin lead", "rain snow hail fog wind"]
NODE_COUNT = 60  # node i has topic i % 3
PROGRAM = [sys.executable, "-m", "nrl_fast"]


def invoke_cli(command_line, **options):
    return CliRunner().invoke(main, shlex.split(command_line), catch_exceptions=False, **options)


def run_cli(command_line, **options):
    result = invoke_cli(command_line, **options)
    assert result.exit_code == 0, result.output
    return result


def assert_rejected(command_line):
    """Run `command_line`, assert that it fails with one error message and changes no file, and return its stderr."""
    before = snapshot_files()
    result = invoke_cli(command_line)
    assert result.exit_code != 0 and result.stdout == "" and result.stderr.count("Error:") == 1
    assert snapshot_files() == before
    return result.stderr


def parse_tsv(text):
    return [line.split("\t") for line in text.splitlines()]


def get_topic(node):
    return int(node[1:]) % 3


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("trained"), np.random.default_rng(0)
    file_rows = {
        "edges.tsv": [f"n{i}\tn{(i + step) % NODE_COUNT}" for i in range(NODE_COUNT) for step in (3, 6, 15)],
        "text.tsv": [f"n{i}\t{' '.join(rng.permutation(TOPICS[i % 3].split())[:3])}" for i in range(NODE_COUNT)],
        "labels.tsv": [f"n{i}\ttopic {i % 3}" for i in range(NODE_COUNT)],
    }
    for name, rows in file_rows.items():
        (directory / name).write_text("\n".join(rows) + "\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run_cli(
            "mrnr train edges.tsv --text text.tsv -o v.npy --model v.model --dim 16 --seed 3 --threads 1 --window 4"
        )
    return directory


@pytest.fixture(autouse=True)
def working_directory(trained_directory, tmp_path, monkeypatch):
    shutil.copytree(trained_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(MRNR, "fit", lambda *_, **__: pytest.fail("trained before refusing"))


def test_version_and_help():
    assert run_cli("--version").stdout == f"nrl-fast {nrl_fast.__version__}\n"
    for name in COMMANDS:
        assert f"  {name} " in run_cli("--help").stdout
        assert run_cli(f"{name} -h").stdout.startswith(f"Usage: nrl-fast {name}")


@pytest.mark.parametrize("method", METHODS)
def test_every_parameter_is_an_option(method):
    help_text = " ".join(run_cli(f"{method} train --help").stdout.split())
    for name, spec in get_options(get_method_class(method)).items():
        assert (f"{get_flag(name)} " in help_text) == (name != "verbose")
        if spec.paper is not None and spec.value_type is not bool:
            assert f"paper: {spec.paper}]" in help_text


def test_cli_training_matches_the_python_api():
    network = Network.read("edges.tsv", text="text.tsv")
    assert Path("v.ids.txt").read_text().splitlines() == network.ids
    expected = MRNR(n_components=16, random_state=3, n_jobs=1, window=4).fit_transform(network)
    assert np.array_equal(np.load("v.npy"), expected)


@pytest.mark.parametrize("command", ["danrl train --text text.tsv", "deepwalk train --objective CBOW"])
def test_training_reports_on_standard_error(command):
    result = run_cli(f"{command} edges.tsv -o out.npy --dim 16")
    summary_line = result.stderr.splitlines()[-1]
    assert result.stdout == ""
    assert (
        summary_line.startswith("Read 60 nodes, 180 edges")
        and "16 dimensions to out.npy, out.ids.txt and out.run.json" in summary_line
    )
    assert all(get_topic(other) == 0 for other, _ in Embedding.load("out.npy").similar("n0", 3))


def test_quiet_training_from_standard_input():
    assert run_cli("deepwalk train - -o out.npy --dim 16 --quiet", input="a b\nb c\n").output == ""
    assert Embedding.load("out.npy").ids == ["a", "b", "c"]


def test_resume_uses_saved_options_unless_overridden():
    run_cli("mrnr train edges.tsv --text text.tsv --resume v.model --negative 3 -o next.npy --model next.model")
    model = load_model("next.model")
    assert (model.n_components, model.window, model.negative) == (16, 4, 3)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("mrnr train absent.tsv -o no/v.npy", "directory"),  # before reading
        ("mrnr train absent.tsv -o o.npy --model no/m", "directory"),
        ("mrnr train absent.tsv -o taken.npy", "taken.ids.txt: it is a directory"),
        ("mrnr train absent.tsv -o o.npy --dim 0", "--dim"),
        ("mrnr train absent.tsv -o o.npy", "absent.tsv"),
        ("mrnr train -o o.npy", "EDGES"),
        ("mrnr train edges.tsv --dataset stdlib -o o.npy", "leave out edges.tsv"),
        ("mrnr train edges.tsv -o o.tsv", "must end in .npy"),
        ("mrnr train edges.tsv -o o.npy --model o.ids.txt", "a file of its own"),
        ("mrnr train edges.tsv -o o.npy --model ./o.npy", "a file of its own"),
        ("mrnr train broken.csv -o o.npy", r"'two\u2028lines'"),
        ("mrnr train edges.tsv -o o.npy --resume v.npy", "v.npy"),
        ("deepwalk train edges.tsv -o o.npy --resume v.model", "MRNR"),
        ("infer v.model -o o.npy", "--text"),
        ("infer v.model edges.tsv -o o.npy", "no new node"),
        ("infer v.model strangers.tsv -o o.npy", "No new node can be embedded"),
        ("similar v.npy", "Give one of"),
        ("similar v.npy n1 --all", "Give one of"),
        ("similar v.npy N59", "Did you mean 'n59'"),
        ("similar v.npy --query apple", "--text or --model"),
        ("similar v.npy --query zebra --model v.model", "zebra"),
        ("similar v.npy --all -o o.xlsx", ".parquet"),
        ("similar absent.npy n1", "absent.npy"),
        ("similar . n1", "not a directory of vectors"),
        ("evaluate classify v.npy", "--labels"),
        ("evaluate cluster v.npy", "-k"),
        ("evaluate links edges.tsv --method deepwalk --rho 1", "--rho is an option of mrnr"),
        ("plot v.npy -o o.jpg", ".png or .svg"),
        ("export v.npy -o o.bin", "--format"),
        ("export v.npy -o - --format projector", "two files"),
        ("benchmark speed -o edges.tsv", "is a file"),
        ("train edges.tsv -o o.npy", "`mrnr train`"),
        ("mrnr train edges.tsv -o o.npy --model o.run.json", "a file of its own"),
        ("info edges.tsv --target-column 2 --target-column 3", "--target-column takes one value"),
        ("info edges.tsv --weights --no-weights", "--weights / --no-weights takes one value"),
        ("mrnr train edges.tsv --text text.tsv --text labels.tsv -o o.npy", "--text takes one value"),
        ("export v.npy -o a.tsv --output b.tsv", "--output takes one value"),
        ("evaluate links edges.tsv --method mrnr --dim 8 --dim 9", "--dim takes one value"),
        ("similar v.npy n1 --side source", "--side applies only to a file of text"),
        ("similar v.npy n1 --no-weights", "--no-weights applies only to a file of edges"),
        ("similar v.npy n1 --text text.tsv --side source -q", "not bipartite"),
        ("mrnr train edges.tsv --text-column title -o o.npy", "--text-column applies only"),
        ("evaluate cluster v.npy -k 2 --label-column 2", "--label-column applies only"),
        ("similar text.tsv n1", "neither a .npy file nor word2vec text"),
        ("simlar v.npy n1", "No such command"),
    ],
)
def test_invalid_input_gives_one_error_before_training(command_line, message, no_training):
    Path("taken.ids.txt").mkdir()
    Path("strangers.tsv").write_text("x\ty\n")
    Path("broken.csv").write_text('source,target\n"two\u2028lines",b\n', encoding="utf-8")
    assert message in assert_rejected(command_line)


@pytest.mark.parametrize(
    "command_line",
    [
        "mrnr train edges.tsv -o o.npy --model edges.tsv",
        "mrnr train edges.tsv -o link.npy",
        "mrnr train edges.tsv --text=~/text.tsv -o o.npy --model text.tsv",
        "mrnr train edges.tsv --features v.npy -o v.npy",
        "mrnr train edges.tsv --nodes v.ids.txt -o v.npy",
        "mrnr train edges.tsv --features v.npz -o v.npy",  # through the ids beside the matrix
        "mrnr train graph.mtx.gz -o graph.npy",  # a new ids file would rename its rows
        "similar v.npy --all -o v.run.json",
        "mrnr train --dataset cora -o o.npy --model cora/cora.npz",
        "infer v.model --features v.npy -o v.npy",
        "similar v.npy --all -o v.ids.txt",
        "similar v.npy --all --exclude-edges edges.tsv -o edges.tsv",
        "similar v.npy n1 --text text.tsv -o text.tsv",
        "evaluate cluster v.npy --labels labels.tsv -o labels.tsv",
        "export v.npy -o v.ids.txt",
        "export v.npy -o o.tsv --format projector",
        "plot v.npy --labels edges.tsv -o link.png",
    ],
)
def test_no_output_replaces_an_input(command_line, no_training, monkeypatch):
    monkeypatch.setenv("NRL_FAST_DATA", ".")
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for link, target in {"link.npy": "edges.tsv", "link.png": "edges.tsv", "o.metadata.tsv": "v.npy"}.items():
        Path(link).symlink_to(target)
    assert "would replace the input" in assert_rejected(command_line)


def test_memory_error_gives_one_message(monkeypatch):
    monkeypatch.setattr(Embedding, "load", lambda _: np.empty(2**60, np.uint8))
    assert "Out of memory" in assert_rejected("similar v.npy n1")


def test_infer_writes_only_the_new_nodes():
    Path("new-edges.tsv").write_text("linked\tn1\nlinked\tn4\n")
    Path("new-text.tsv").write_text("written\tsnow and fog\n")
    run_cli("infer v.model new-edges.tsv --text new-text.tsv -o new.npy")
    old, new = Embedding.load("v.npy"), Embedding.load("new.npy")
    assert {node: get_topic(old.similar(new[node], 1)[0].id) for node in new} == {"written": 2, "linked": 1}


def test_later_commands_detect_bipartite_vectors():
    Path("bought.tsv").write_text("1\t1\n1\t2\n2\t2\n2\t3\n")
    Path("more.tsv").write_text("3\t1\n")
    run_cli("deepwalk train bought.tsv --bipartite -o b.npy --model b.model --dim 16")
    assert [row[0] for row in parse_tsv(run_cli("similar b.npy source:1 --exclude-edges bought.tsv").stdout)] == [
        "target:3"
    ]
    run_cli("infer b.model more.tsv -o new.npy")
    assert Embedding.load("new.npy").ids == ["source:3"]


def test_similar_shows_scores_text_and_attention():
    text, expected = dict(parse_tsv(Path("text.tsv").read_text())), Embedding.load("v.npy").similar("n1", 3)
    *rows, _, words = run_cli("similar v.npy n1 -k 3 --text text.tsv --model v.model").stdout.splitlines()
    assert rows == [f"{node}\t{score:.4f}\t{text[node]}" for node, score in expected]
    assert {entry.split()[0] for entry in words.removeprefix("Attention:").split(",")} == set(text["n1"].split())


def test_ids_are_printed_as_utf8_in_any_locale():
    Embedding(["a", "北京"], np.eye(2)).save("u.npy")
    assert CliRunner(charset="latin-1").invoke(main, "similar u.npy a").stdout_bytes == "北京\t0.0000\n".encode()


def test_similar_by_free_text():
    rows = parse_tsv(run_cli("similar v.npy --query 'Gold and TIN' --model v.model").stdout)
    assert [get_topic(node) for node, _ in rows] == [1] * 10


def test_a_model_from_another_run_is_refused():
    embedding = Embedding.load("v.npy")
    Embedding(embedding.ids, embedding.vectors[:, ::-1]).save("other.npy")
    assert "different runs" in assert_rejected("similar other.npy --query gold --model v.model")


def test_similar_recommends_links_for_all_nodes():
    header, *rows = parse_tsv(run_cli("similar v.npy --all -k 2 --exclude-edges edges.tsv --text text.tsv").stdout)
    linked = {frozenset(edge) for edge in parse_tsv(Path("edges.tsv").read_text())}
    text = dict(parse_tsv(Path("text.tsv").read_text()))
    assert header == ["id", "rank", "neighbour", "score", "text"] and len(rows) == 2 * NODE_COUNT
    for node, _, other, _, words in rows:
        assert {node, other} not in linked and get_topic(node) == get_topic(other) and words == text[other]


@pytest.mark.parametrize("command", ["export f.npy", "similar f.npy", "similar f.npy b", "evaluate cluster f.npy -k 2"])
def test_a_formula_stays_text_in_every_csv(command):
    Embedding(["=1+1", "b", "c"], np.eye(3)).save("f.npy")
    run_cli(f"{command} -o out.csv")
    written = {cell for row in csv.reader(Path("out.csv").read_text(encoding="utf-8-sig").splitlines()) for cell in row}
    assert "'=1+1" in written and "=1+1" not in written


def test_cluster_scores_and_writes_each_node():
    scores = json.loads(run_cli("evaluate cluster v.npy --labels labels.tsv --json -o clusters.tsv").stdout)
    header, *rows = parse_tsv(Path("clusters.tsv").read_text())
    assert header == ["id", "cluster"] and len(rows) == NODE_COUNT
    assert len({(get_topic(node), cluster) for node, cluster in rows}) == 3
    assert scores["acc"]["mean"] == 100


def test_classify_forwards_its_options():
    from nrl_fast.evaluation.classify import classify
    from nrl_fast.io.networks.labels import read_labels

    expected = classify(Embedding.load("v.npy"), read_labels("labels.tsv"), shares=[10, 50], repeats=2, seed=4)
    command_line = "evaluate classify v.npy --labels labels.tsv --share 10 --share 50 --repeats 2 --seed 4"
    assert run_cli(command_line).stdout == expected.table() + "\n"
    assert json.loads(run_cli(f"{command_line} --json").stdout) == expected.as_dict()


def test_links_trains_the_method_with_its_options():
    command_line = "evaluate links edges.tsv --method deepwalk --dim 16 --seed 0 --threads 1 --json"
    trained, untrained = (
        json.loads(run_cli(f"{command_line} --epochs {epochs}").stdout)["auc"]["mean"] for epochs in (1, 0)
    )
    assert trained > 75 > untrained


def test_plot_export_and_info():
    run_cli("plot v.npy --labels labels.tsv -o map.svg")
    assert "topic 2 (20)" in Path("map.svg").read_text()
    assert run_cli("export v.npy --format word2vec -o -").stdout.startswith("60 16\nn0 ")
    assert "180" in run_cli("info edges.tsv --text text.tsv -q").stdout


def test_exported_word2vec_text_opens_as_vectors():
    run_cli("export v.npy -o v.emb")
    for command_line in ("similar {} n1", "evaluate classify {} --labels labels.tsv --share 50 --repeats 1"):
        assert run_cli(command_line.format("v.emb")).stdout == run_cli(command_line.format("v.npy")).stdout


def test_vectors_inferred_by_another_model_are_refused():
    Path("new.tsv").write_text("a\tsnow and fog\nb\tgold and tin\n")
    run_cli("mrnr train edges.tsv --text text.tsv -o w.npy --model w.model --dim 16 --seed 4")
    run_cli("infer v.model --text new.tsv -o new.npy")
    assert run_cli("similar new.npy --query gold --model v.model").stdout.startswith("b\t")
    assert "different runs" in assert_rejected("similar new.npy --query gold --model w.model")
    Path("new.run.json").unlink()
    assert "Nothing records" in run_cli("similar new.npy --query gold --model w.model").stderr


def test_resume_reuses_read_options_and_may_replace_its_model():
    Path("calls.csv").write_text("seconds,callee,caller\n9,b,a\n0,c,b\n4,a,c\n")
    options = "--directed --no-weights --source-column 3 --target-column 2"
    run_cli(f"deepwalk train calls.csv {options} -o c.npy --model c.model --dim 16")
    with Path("calls.csv").open("a") as file:
        file.write("0,d,a\n")
    result = run_cli("deepwalk train calls.csv --resume c.model -o c.npy --model c.model")
    assert "4 nodes, 4 directed edges" in result.stderr
    saved = {"directed": True, "weighted": False, "source_column": "3", "target_column": "2"}
    assert saved.items() <= load_model("c.model").to_embedding().run.read_options.items()
    assert Embedding.load("c.npy").run == load_model("c.model").to_embedding().run
    assert [row[0] for row in parse_tsv(run_cli("similar c.npy a --exclude-edges calls.csv").stdout)] == ["c"]
    resumed = DeepWalk(n_components=16).fit("calls.csv", resume=load_model("c.model"))
    assert saved.items() <= resumed.to_embedding().run.read_options.items()


def test_infer_reuses_named_columns_but_not_the_layout_of_another_file():
    Path("old.csv").write_text("note;x;y\né;a;b\né;b;c\n", encoding="latin-1")
    Path("new.csv").write_text("y,note,x\na,hello,né\n", encoding="utf-8")
    Path("plain.tsv").write_text("a\tz\n")
    options = "--encoding latin-1 --separator semicolon --source-column x --target-column y"
    run_cli(f"deepwalk train old.csv {options} -o c.npy --model c.model --dim 16")
    run_cli("infer c.model new.csv -o new.npy")
    assert Embedding.load("new.npy").ids == ["né"]
    assert len(load_model("c.model").transform("new.csv")) == 2
    assert "--no-saved-options" in assert_rejected("infer c.model plain.tsv -o new.npy")
    run_cli("infer c.model plain.tsv -o new.npy --no-saved-options")
    assert Embedding.load("new.npy").ids == ["z"]


def test_excluded_edges_need_no_weights():
    Path("seen.csv").write_text("source,target,weight\n" + "".join(f"n0,n{i},{i - 5}\n" for i in range(2, NODE_COUNT)))
    assert [row[0] for row in parse_tsv(run_cli("similar v.npy n0 --exclude-edges seen.csv").stdout)] == ["n1"]


def test_bipartite_vectors_match_text_to_the_training_partition():
    Path("seen.csv").write_text("user,film\n1,1\n1,2\n2,2\n")
    Path("titles.csv").write_text("film,title\n1,red fox\n2,red hen\n")
    run_cli("mrnr train seen.csv --bipartite --text titles.csv -o b.npy --dim 16")

    def get_printed_texts(flags=""):
        return {
            row[0]: row[2]
            for row in parse_tsv(run_cli(f"similar b.npy source:1 --any-kind --text titles.csv {flags}").stdout)
        }

    assert get_printed_texts() == {"target:1": "red fox", "target:2": "red hen", "source:2": ""}
    assert get_printed_texts("--side source") == {"target:1": "", "target:2": "", "source:2": "red hen"}
    Path("b.run.json").unlink()
    assert "--side source or --side target" in invoke_cli("similar b.npy source:1 --text titles.csv").stderr
    assert get_printed_texts("--side target")["target:1"] == "red fox"


@pytest.mark.parametrize("command", ["classify", "cluster"])
def test_a_label_column_that_was_trained_on_is_refused(command):
    rng = np.random.default_rng(0)
    rows = "".join(f"n{i},{rng.normal():.3f},{rng.choice(['red', 'blue'])}\n" for i in range(NODE_COUNT))
    Path("table.csv").write_text("id,x,category\n" + rows)
    run_cli("mrnr train edges.tsv --features table.csv -o f.npy --dim 16")
    message = assert_rejected(f"evaluate {command} f.npy --labels table.csv --label-column category")
    assert "--drop-column category" in message
    run_cli(f"evaluate {command} f.npy --labels labels.tsv --repeats 1")


@pytest.mark.parametrize(
    "command_line",
    [
        "similar e.npy a --text e.tsv",
        "similar e.npy 'b\x1b]0;x\x07' --text e.tsv",
        "similar e.npy --all",
        "export e.npy -o - --format tsv",
        "info --text e.tsv",
        "info 'absent\x1b]0;x\x07'",
        "export e.npy -o 'o\x1b]0;x\x07.tsv'",
        "export e.npy -o o.tsv 'extra\x1b]0;x\x07'",
    ],
)
def test_no_control_character_reaches_a_terminal(command_line):
    Embedding(["a", "b\x1b]0;x\x07"], np.eye(2)).save("e.npy")
    Path("e.tsv").write_text("id\tte\x1b]0;x\x07xt\na\tred\nb\x1b]0;x\x07\tfox \x9b2J\n", encoding="utf-8")
    master_descriptor, terminal_descriptor = os.openpty()
    subprocess.run([*PROGRAM, *shlex.split(command_line)], stdout=terminal_descriptor, stderr=terminal_descriptor)
    output = b""
    while select.select([master_descriptor], [], [], 0.05)[0]:
        output += os.read(master_descriptor, 2**16)
    os.close(master_descriptor)
    os.close(terminal_descriptor)
    output = output.decode().replace("\r\x1b[K", "")  # the sequence that clears a progress bar
    assert r"\x1b]0;x\x07" in output and not {"\x1b", "\x07", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("command_line", "forbidden_modules"),
    [
        ("--help", "numpy"),
        ("similar v.npy n1", "scipy pyarrow numba tqdm"),
        ("similar v.npy --all --text text.tsv --exclude-edges edges.tsv -o o.csv", "pandas sklearn matplotlib"),
        ("mrnr train edges.tsv --text text.tsv -o o.npy --dim 16 --model o.model", "pandas sklearn matplotlib"),
        ("info edges.tsv --text text.tsv", "pandas sklearn matplotlib"),
    ],
)
def test_a_command_imports_only_what_it_needs(command_line, forbidden_modules):
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], *command_line.split()]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in report.splitlines()}
    assert "click" in imported and not imported & set(forbidden_modules.split())


def test_ctrl_c_ends_a_command_inside_a_call_that_never_returns():
    code = (
        "import itertools, signal, nrl_fast, nrl_fast.cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "nrl_fast.Embedding.load = lambda _: print('running', flush=True) or sum(itertools.repeat(0))\n"
        "nrl_fast.cli.main(['export', 'v.npy', '-o', 'o.tsv'])"
    )
    before = snapshot_files()
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20) == (b"", b"")
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT and snapshot_files() == before


def test_an_os_error_without_a_message_prints_its_type(monkeypatch):
    def raise_timeout(_):
        raise TimeoutError

    monkeypatch.setattr("nrl_fast.Embedding.load", raise_timeout)
    result = CliRunner().invoke(main, "export v.npy -o o.tsv")
    assert (result.exit_code, result.stderr) == (1, "Error: TimeoutError\n")


def test_ctrl_c_after_a_progress_bar_prints_nothing():
    code = (
        "import signal, nrl_fast, nrl_fast.cli\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "nrl_fast.Embedding.save = lambda *_: signal.raise_signal(signal.SIGINT)\n"
        "nrl_fast.cli.main('deepwalk train edges.tsv -o o.npy --dim 16 --quiet'.split())"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr) == (-signal.SIGINT, "")


@pytest.mark.parametrize("command_line", ["similar v.npy n1", "similar v.npy --all"])
def test_a_closed_pipe_ends_the_command_quietly(command_line):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*PROGRAM, *command_line.split()], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_a_full_standard_output_gives_one_error():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*PROGRAM, "similar", "v.npy", "n1"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: No space left on device\n")
