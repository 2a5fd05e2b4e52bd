import json
import re
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from msgspec.structs import replace

import prover
from prover import Axis, BadInput, FormulaMap, Result, plot_archive, plot_attractor
from prover.files import figures
from prover.model.setting import resolve
from prover.scan.attractor_plot import text_period
from prover.statements.chaos_plot import returns
from prover.statements.planes import Plane
from tests import cases
from tests.commands import run
from tests.scan.helpers import float_map, gallas, plain, write_problem
from witnesses.numbers import Array
from witnesses.records.subjects import Chat
from witnesses.statements.chaos import Drawn, drawn_sets

OLD = Path(__file__).parent / "fixtures/version1"
HOSTILE = '$\\frac{$ --> <b>&"\n\x1b[31m\u202e 中文 🙂 é'


@pytest.fixture
def drawn(monkeypatch):
    """The figures with their captions, which are not rendered."""
    found = []
    monkeypatch.setattr(figures, "_bytes", lambda figure, words, _: found.append((figure, words)) or b"%PDF")
    return found


def texts(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def svg_texts(path):
    """matplotlib puts each line of text in a comment."""
    return "\n".join(re.findall("<!-- (.*?) -->", path.read_text()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_a_figure_has_the_same_bytes_whatever_its_text_and_the_users_settings(tmp_path, suffix, start):
    subject = replace(
        resolve(cases.problem(tmp_path)).subject, prompt=Chat(HOSTILE, "long " * 20_000 + "end")
    )
    for name, settings in ("a", {}), ("b", {"text.usetex": True, "font.family": "serif"}):
        with (
            matplotlib.rc_context(settings),
            figures.figure_file(tmp_path / f"{name}.{suffix}", figures.caption(subject), (4, 2)) as figure,
        ):
            figure.subplots().set(xlabel=HOSTILE, xticks=[], yticks=[])
    data = (tmp_path / f"a.{suffix}").read_bytes()
    assert data.startswith(start) and data == (tmp_path / f"b.{suffix}").read_bytes()
    assert str(tmp_path).encode() not in data
    if suffix == "svg":
        shown = svg_texts(tmp_path / "a.svg")
        assert 'Model: model, T = 0.5\nSystem: "$\\\\frac{$' in shown and shown.endswith('end"')
        assert all(part in shown for part in ("\\x1b[31m\\u202e", "\\u4e2d\\u6587", "é", "…"))
        assert float(re.search('width="([\\d.]+)pt"', data.decode())[1]) < 5 * 72 and len(shown) < 600


def test_a_caption_lies_below_a_legend(tmp_path):
    gaps = []
    with figures.figure_file(tmp_path / "a.png", "a\ncaption", (3, 2)) as figure:
        legend = figure.legend(figure.subplots().plot([1]), ["line"], loc="outside lower center")
        figure.canvas.mpl_connect(
            "draw_event",
            lambda _: gaps.extend(
                legend.get_window_extent().y0 - t.get_window_extent().y1 for t in figure.texts
            ),
        )
    assert gaps[-1] > 0


def test_a_caption_names_every_constant_that_does_not_vary(tmp_path):
    subject = resolve(cases.problem(tmp_path, variants=cases.VARIANTS)).subject
    fixed, varying = (
        figures.caption(subject),
        figures.caption(subject, ["log10_temperature", "alpha2", "memory"]),
    )
    parts = "with the adapter adapter", "alpha = 0.1", "weight 0.3", "window 2", "logit bias", 'User: "hi"'
    assert all(part in fixed and part in varying for part in parts)
    assert all(part in fixed and part not in varying for part in ("T = 0.5", "alpha2 = -0.05", "memory 0.1"))


def test_folders_take_their_figures_in_any_format(folder):
    assert (
        run("scan", "p.toml", "--vary", "temperature", 0.3, 0.4, 2, "--figures", "svg", "-o", "s").exit_code
        == 0
    )
    stems = {path.stem for path in folder.glob("s/*.svg")}
    assert stems == {"phases", "multipliers", "gains", "bifurcation", "lyapunov"} and not [
        *folder.glob("s/*.png")
    ]
    assert all('Model: model\nUser: "hi"' in svg_texts(path) for path in folder.glob("s/*.svg"))
    with pytest.raises(BadInput, match="png or svg or pdf"):
        prover.scan_parameters(
            prover.Problem.load("p.toml"), [Axis("temperature", 1, 2, 2)], "t", figures="gif"
        )
    assert not (folder / "t").exists()


def test_the_pictures_of_another_branch_move_aside_in_every_format(tmp_path, drawn):
    (tmp_path / "branch.pdf").write_text("a paper")
    prover.follow_orbit(gallas(1.0, 1.0), "a", 1.02, strides=1, folder=tmp_path, figures="svg")
    assert (tmp_path / "branch.pdf").read_text() == "a paper" and drawn[0][1] == "Map: Gallas, b = 1.0"
    (tmp_path / "branch.svg").write_text("<?xml edited")
    prover.follow_orbit(gallas(1.0, 1.0), "a", 1.02, strides=1, folder=tmp_path, figures="svg")
    assert (tmp_path / "branch.earlier-1.svg").read_text() == "<?xml edited"
    prover.follow_orbit(gallas(1.0, 1.0), "a", 0.98, strides=1, folder=tmp_path)
    assert {path.name for path in tmp_path.glob("branch.???")} == {
        "branch.csv",
        "branch.png",
        "branch.pdf",
    }
    assert (tmp_path / "branch.earlier-1/branch.svg").exists()


def test_the_attractor_is_drawn_by_token_and_again_from_the_cache(tmp_path, drawn, monkeypatch):
    problem = plain(tmp_path, 2).replace(log10_temperature=-0.15)
    write_problem(tmp_path / "p.toml", problem)
    spectrum = prover.lyapunov_spectrum(problem, count=1, transient=20, measured=60)
    monkeypatch.delattr("prover.search.family.FloatFamily.reply")
    options = "--count", 1, "--transient", 20, "--measured", 60, "--json"
    done = run("lyapunov", tmp_path / "p.toml", *options, "--plot", tmp_path / "a.pdf")
    assert json.loads(done.stdout) == spectrum.json()
    ((figure, words),), run_ = drawn, spectrum.trajectory
    states, following, gains = (axes.collections[0] for axes in figure.axes)
    first = states.get_offsets()[:, 0]
    assert first.var() == pytest.approx(np.linalg.eigvalsh(np.cov(run_.states.T, bias=True))[-1])
    np.testing.assert_allclose(following.get_offsets(), np.transpose([first[:-1], first[1:]]))
    np.testing.assert_allclose(gains.get_offsets(), run_.terms[:, :2])
    pairs = set(zip(run_.token_ids, map(tuple, states.get_facecolors()), strict=True))
    assert len(pairs) == len(set(run_.token_ids)) and len({ink for _, ink in pairs}) > 1
    assert words == "Model: model, log10 T = -0.15\nToken ids: [1, 7, 9, 2]"
    refused = run("lyapunov", tmp_path / "p.toml", "--plot", tmp_path / "p.toml")
    assert refused.exit_code == 2 and not refused.stdout


def test_the_sets_of_a_theorem_lie_on_the_return_map(tmp_path, drawn, monkeypatch):
    monkeypatch.setattr("prover.scan.attractor_plot.text_period", lambda _: 1)
    options = "--count", 1, "--transient", 20, "--measured", 40, "--plot", tmp_path / "a.pdf"
    assert run("lyapunov", OLD / "chaos.toml", *options, "--sets", OLD / "chaos.zip").exit_code == 0
    problem, sets = (
        prover.Problem.load(OLD / "chaos.toml"),
        drawn_sets(prover.show(OLD / "chaos.zip").archive),
    )
    trajectory = prover.lyapunov_spectrum(problem, count=1, transient=20, measured=40).trajectory
    plane, (states, following, _) = Plane.of(trajectory.states), drawn[0][0].axes
    np.testing.assert_allclose(states.collections[-1].get_offsets(), plane(sets.centers))
    steps = plane(np.stack([sets.centers, float_map(problem).step(sets.centers)], axis=1))[..., 0]
    marks = np.array(following.collections[-1].get_offsets())
    assert (
        len(marks) == len(sets.edges) and np.abs(marks[:, None] - steps).max(axis=2).min(axis=1).max() < 0.01
    )
    for more, words in [
        ((*options, "--temperature", 0.2, "--sets", OLD / "chaos.zip"), "another map"),
        ((*options, "--sets", OLD / "fate.zip"), "only an archive of `certify chaos`"),
        (("--sets", OLD / "chaos.zip"), "need --plot"),
    ]:
        refused = run("lyapunov", OLD / "chaos.toml", *more)
        assert refused.exit_code == 2 and words in refused.stderr and not refused.stdout


def test_returns_follow_paths_of_coverings():
    sets = Drawn(np.zeros((3, 2)), np.zeros((3, 2)), [None] * 3, [(0, 1), (1, 0), (1, 2), (2, 1)])
    assert sorted(returns(sets, 2).tolist()) == [[0, 0], [0, 2], [1, 1], [2, 0], [2, 2]]


def test_a_cycle_without_a_split_has_a_figure(tmp_path, drawn):
    spectrum = prover.lyapunov_spectrum(cases.cycling(tmp_path, "memory"), count=1, measured=40)
    plot_attractor(spectrum, tmp_path / "a.pdf")
    assert len(drawn[0][0].axes) == 2 and "s(n + 1)" not in texts(drawn[0][0])


@pytest.mark.parametrize(("ids", "period"), [([1, 2, 2] * 9, 3), ([1] * 40, 1), ([1, 2] * 20 + [2], 1)])
def test_the_return_map_goes_by_the_period_of_the_text(ids, period):
    assert text_period(ids) == period


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["orbit-variants", "fate", "window-steering", "custom", "tipping", "chaos"])
def test_an_archive_has_a_figure_that_names_its_map(tmp_path, name):
    plot_archive(OLD / f"{name}.zip", tmp_path / "a.svg")
    assert ("Map: " if name == "custom" else "Model: ") in svg_texts(tmp_path / "a.svg")


def test_the_figure_of_a_fate_shows_its_proved_numbers(tmp_path, drawn):
    problem = cases.cycling(tmp_path, "llama")
    plot_archive(result := prover.certify_fate(problem), tmp_path / "a.pdf")
    (figure, words), claim = drawn[0], result.archive.claim
    _, leads, distances = figure.axes
    own, states = float_map(problem), [float_map(problem).start]
    for _ in range(len(claim.models) + len(claim.orbit.models) - 1):
        states.append(own.step(states[-1]))
    logits = np.sort(own.logits(np.array(states)))
    heights = np.array([segment[1, 1] for segment in leads.collections[0].get_segments()])
    np.testing.assert_allclose(heights, logits[:, -1] - logits[:, -2], atol=0.02)
    apart = np.linalg.norm(np.array(states)[:, None] - result.centers()[0], axis=2).min(axis=1)
    (line,) = (line for line in distances.lines if "far" in line.get_label())
    assert line.get_ydata()[-1] == pytest.approx(apart[len(claim.models) - 1], rel=1e-3)
    assert "claims" not in words and 'User: "hi"' in words


def test_the_curves_of_a_window_end_at_its_centers(tmp_path, drawn):
    plot_archive(result := prover.show(OLD / "window.zip"), tmp_path / "a.pdf")
    (figure, words), (low, high) = drawn[0], result.centers()
    heights = np.array([line.get_ydata()[[0, -1]] for line in figure.axes[0].lines]).T.ravel()
    ends = np.column_stack([np.vstack([low, high]), np.ones(len(heights))])
    assert np.linalg.norm(np.linalg.lstsq(ends, heights)[0][:-1]) == pytest.approx(1, abs=0.01)
    assert figure.axes[0].lines[0].get_xdata()[[0, -1]] == pytest.approx(result.facts.parameter_interval)
    assert "claims" in words and "T =" not in words


def test_a_region_is_coloured_by_its_center(tmp_path, drawn):
    family = prover.FormulaFamily(lambda a, b, x: [x / 2 + a + 4 * b], [0.0], "plane", {"a": 0, "b": 0})
    plot_archive(prover.certify_region(family, [("a", 0, 1), ("b", 0, 2)]), tmp_path / "a.svg")
    (mesh,) = drawn[0][0].axes[0].collections
    a, b = np.moveaxis(mesh.get_coordinates(), -1, 0)
    np.testing.assert_allclose(mesh.get_array(), 2 * a + 8 * b, atol=1e-9)
    assert (a.max(), b.max()) == pytest.approx((1, 2))


def test_a_map_of_one_number_is_drawn_against_its_image(tmp_path, drawn):
    plot_archive(
        prover.certify_orbit(FormulaMap(lambda x: [1 - x * x / 10 * 9], [0.1], "q")), tmp_path / "a.pdf"
    )
    x, y = drawn[0][0].axes[0].collections[0].get_offsets().T
    np.testing.assert_allclose(y, 1 - 0.9 * x * x)


def test_without_its_tokenizer_an_archive_is_drawn_with_ids(tmp_path, drawn, caplog):
    (tmp_path / "moved.zip").write_bytes((OLD / "orbit-llama.zip").read_bytes())
    plot_archive(tmp_path / "moved.zip", tmp_path / "a.pdf")
    assert "0 token " in texts(drawn[0][0]) and "by their ids" in caplog.text


def test_what_cannot_be_drawn_is_refused(tmp_path):
    with pytest.raises(BadInput, match="has a figure"):
        plot_archive(OLD / "reach.zip", tmp_path / "a.png")
    with pytest.raises(BadInput, match="must end in"):
        plot_archive(OLD / "fate.zip", tmp_path / "a.jpg")
    archive = prover.show(OLD / "fate.zip").located()
    for center in Array.of_floats(np.ones(3)), Array.of(np.ones(16, int), 2000):
        models = [replace(archive.models[0], center=center), *archive.models[1:]]
        with pytest.raises(BadInput, match="cannot be drawn"):
            plot_archive(Result(replace(archive, models=models)), tmp_path / "a.png")
    models = [replace(archive.models[0], center=Array.of_floats(np.ones(2**14)))]
    claim = replace(archive.claim, models=[0] * 2000, orbit=replace(archive.claim.orbit, models=[0]))
    with pytest.raises(BadInput, match="numbers to draw"):
        plot_archive(Result(replace(archive, models=models, claim=claim)), tmp_path / "a.png")
    assert not [*tmp_path.iterdir()]
