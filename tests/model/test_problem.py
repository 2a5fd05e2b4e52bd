import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from prover.model.problem import Blend, Problem, Prompt, Steering
from tests.model.helpers import refused

TEXT = """model = "owner/name"
revision = "main"
log10_temperature = -0.15
memory = 0.25
window = 2
logit_bias = "bias.npy"
blend = { position = 1, token_id = 5, weight = 1 }

[prompt]
system = \"\"\"Be
brief.\"\"\"
user = "Héllo!"

[[steering]]
vector = "vectors/v.npy"
layer = 15
alpha = 0.07
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "problem.toml").write_text(TEXT, encoding="utf-8")
    return tmp_path / "problem.toml"


def test_a_file_mirrors_the_record_with_paths_relative_to_itself(path):
    assert Problem.load(path) == Problem(
        model="owner/name",
        revision="main",
        log10_temperature=-0.15,
        memory=0.25,
        window=2,
        logit_bias=path.parent / "bias.npy",
        blend=Blend(position=1, token_id=5, weight=1),
        prompt=Prompt(system="Be\nbrief.", user="Héllo!"),
        steering=[Steering(vector=path.parent / "vectors/v.npy", layer=15, alpha=0.07)],
    )


def test_folders_are_relative_to_the_file_too(path):
    (path.parent / "owner/name").mkdir(parents=True)
    path.write_text('adapter = "./lora"\n' + TEXT, encoding="utf-8")
    problem = Problem.load(path)
    assert (Path(problem.model), Path(problem.adapter)) == (path.parent / "owner/name", path.parent / "lora")


@pytest.mark.parametrize("text", [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, f"\n\n{TEXT}\n \n"])
def test_line_ends_a_byte_order_mark_and_blank_lines_change_nothing(path, text):
    expected = Problem.load(path)
    path.write_bytes(text.encode())
    assert Problem.load(path) == expected


def test_overrides(path):
    problem = Problem.load(path, model="other/name", user="Bye", temperature=0.7, alpha=0.0)
    assert (problem.model, problem.revision) == ("other/name", None)
    assert (problem.temperature, problem.log10_temperature, problem.steering[0].alpha) == (0.7, None, 0.0)
    assert problem.prompt == Prompt(system="Be\nbrief.", user="Bye")
    assert Problem.load(path, system="").prompt == Prompt(system="", user="Héllo!")
    assert problem.replace(log10_temperature=0.0).temperature is None


def test_replace_takes_parameters_and_parts_of_the_prompt(path):
    problem = Problem.load(path)
    changed = problem.replace(steering=problem.steering * 2, alpha2=0.5, blend=0.25, user="Bye").checked()
    assert [entry.alpha for entry in changed.steering] == [0.07, 0.5] and problem.steering[0].alpha == 0.07
    assert changed.blend == Blend(position=1, token_id=5, weight=0.25)
    assert changed.prompt == Prompt(system="Be\nbrief.", user="Bye")
    assert problem.replace(token_ids=[1]).prompt == Prompt(token_ids=[1])
    with refused("alpha2 was given"):
        problem.replace(alpha2=0.1)


def test_a_string_is_a_plain_text(path):
    problem = Problem.load(path)
    plain = [problem.replace(prompt="a"), problem.replace(text="a"), Problem.load(path, text="a")]
    path.write_text('model = "m"\ntemperature = 1\nprompt = "a"')
    plain += [Problem.load(path), Problem(model="m", temperature=1, prompt="a")]
    assert [problem.checked().prompt for problem in plain] == [Prompt(text="a")] * 5


def test_overrides_suffice_without_a_file():
    expected = Problem(model="m", log10_temperature=0.0, prompt=Prompt(user="Hi"))
    assert Problem.load(None, model="m", user="Hi", log10_temperature=0.0) == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": None}, "no model"),
        ({"user": None}, "exactly one of `user`"),
        ({"user": None, "system": "s"}, "needs a `user`"),
        ({"user": "a" * 2**21}, "too long"),
        ({"user": "\udcff"}, "UTF-8"),
        ({"temperature": None}, "exactly one of `temperature`"),
        ({"log10_temperature": 0.0}, "exactly one of `temperature`"),
        ({"temperature": 0.0}, "must be positive"),
        ({"temperature": float("nan")}, "must be positive"),
        ({"alpha": 0.1}, "no .*steering"),
        ({"text": "a"}, "exactly one of `user`"),
        ({"user": None, "text": "a", "system": "s"}, "needs a `user`"),
        ({"blend": 0.5}, r"no \[blend\]"),
        ({"temprature": 0.5}, "did you mean `temperature`"),
    ],
)
def test_bad_overrides(changes, words):
    with refused(words):
        Problem.load(**{"model": "m", "user": "Hi", "temperature": 1.0} | changes)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "log10_temperature",
            "log10_temprature",
            "problem.toml: unknown key.*did you mean `log10_temperature`",
        ),
        ("alpha", "alhpa", r"in \[steering\]; did you mean `alpha`"),
        ("memory", "zzz", "the keys are model, "),
        ("memory", "alpha", r"belongs in \[steering\]"),
        ("layer = 15", "window = 3", "move it above the first table"),
        ("layer = 15", "", "missing the key `layer`"),
        ("layer = 15", "layer = 1.5", r"`steering\[0\].layer`: expected `int`"),
        ("[[steering]]", "[steering]", "`steering`: expected `array`"),
        ('"bias.npy"', "[1, 2]", "`logit_bias`: expected the name of a file"),
        ("0.07", "0,07", "line 17"),
        ("0.07", "inf", "`alpha` must be finite"),
        ("-0.15", "-400", "`log10_temperature` must be"),
        ("-0.15", "nan", "`log10_temperature` must be"),
        ("0.25", "1", "`memory` must be"),
        ("0.25", "-0.1", "`memory` must be"),
        ("window = 2", "window = 17", "`window` must be"),
        ("window = 2", "window = 0", "`window` must be"),
        ("weight = 1", "weight = 1.5", "`blend.weight` must be"),
        ("[prompt]", '[prompt]\ntext = "a"', "exactly one of `user`"),
    ],
)
def test_a_mistake_in_the_file(path, old, new, words):
    path.write_text(TEXT.replace(old, new), encoding="utf-8")
    with refused(words):
        Problem.load(path)


def test_a_file_that_cannot_be_read(path):
    path.write_bytes(TEXT.encode("utf-16"))
    with refused("problem.toml.*utf-8"):
        Problem.load(path)
    with refused("absent.toml: No such file"):
        Problem.load(path.with_name("absent.toml"))


def test_python_may_give_paths_and_numpy_numbers():
    problem = Problem(model=Path("m"), temperature=np.float32(0.5), prompt=Prompt(token_ids=np.arange(2)))
    assert problem.checked() == Problem(model="m", temperature=0.5, prompt=Prompt(token_ids=[0, 1]))
    with refused("`window`: expected `int`"):
        problem.replace(window="2").checked()


def test_reading_a_problem_imports_nothing_heavy(path):
    code = f"import sys, prover.model.problem as p; p.Problem.load({str(path)!r}); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "tomllib" in modules and not modules & {"transformers", "flint", "huggingface_hub"}
