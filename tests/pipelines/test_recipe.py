import pytest

from support.paths import REPOSITORY_ROOT, write_text_lines
from unflicker.common.errors import InputError
from unflicker.pipelines.distillation.settings import DistillSettings
from unflicker.pipelines.recipe.schema import load_recipe
from unflicker.streaming.policies.config import Policy
from unflicker.tuning.constraints import TuningConstraints

REQUIRED_LINES = ["train: [a.en, a.de]", "valid: [v.en, v.de]", "workdir: out"]


def test_flags_override_recipe_with_relative_paths(tmp_path):
    path = write_text_lines(
        tmp_path / "r.yml",
        *REQUIRED_LINES,
        "Preset: Tiny",
        "max-updates: 5",
        "marian_options: {a: 1, b: 2}",
    )
    recipe = load_recipe(path, {"max_updates": 9, "seed": None, "marian_options": {"b": 3}})
    assert recipe.train[0].source == tmp_path / "a.en"
    assert recipe.workdir == tmp_path / "out"
    assert recipe.preset == "tiny"
    assert recipe.max_updates == 9
    assert recipe.marian_options == {"a": 1, "b": 3}


def test_sbatch_flags_merge_with_recipe_options(tmp_path):
    path = write_text_lines(
        tmp_path / "r.yml", *REQUIRED_LINES, "slurm: {sbatch: {qos: long, mail_type: END}}"
    )
    slurm = load_recipe(path, {"slurm": {"sbatch": {"qos": "short"}}}).slurm
    assert slurm.sbatch == {"qos": "short", "mail-type": "END"}


def test_multiple_corpora_and_test_sets(tmp_path):
    lines = [
        "train: [[a, b], {source: c, target: d}]",
        *REQUIRED_LINES[1:],
        "test: {ted: [e, f], 2019: [g, h]}",
    ]
    recipe = load_recipe(write_text_lines(tmp_path / "r.yml", *lines))
    assert [corpus.target.name for corpus in recipe.train] == ["b", "d"]
    assert list(recipe.test) == ["ted", "2019"]


def test_list_of_two_tables_is_two_corpora(tmp_path):
    for name in "ab":
        write_text_lines(tmp_path / f"{name}.tsv", "en\tde", "A dog runs.\tEin Hund rennt.")
    lines = "train: [a.tsv, b.tsv]", *REQUIRED_LINES[1:], "test: [a.tsv, a.tsv]"
    recipe = load_recipe(write_text_lines(tmp_path / "r.yml", *lines))
    assert [(corpus.source.name, corpus.target) for corpus in recipe.train] == [
        ("a.tsv", None),
        ("b.tsv", None),
    ]
    assert list(recipe.test) == ["test"]


@pytest.mark.parametrize("languages", ["[en, no]", "en,no", "en-no"])
def test_norwegian_code_is_not_parsed_as_false(tmp_path, languages):
    recipe = load_recipe(
        write_text_lines(tmp_path / "r.yml", *REQUIRED_LINES, f"languages: {languages}")
    )
    assert recipe.languages == ("en", "no")


def test_sections_parse_to_command_settings(tmp_path):
    lines = (
        "distill: {Shard-Size: 5, engine: Marian, interpolate: BLEU}",
        "simulate: {beam: 2, precision: FP32}",
        "tune: {max-lag: 3}",
    )
    recipe = load_recipe(str(write_text_lines(tmp_path / "r.yml", *REQUIRED_LINES, *lines)))
    assert recipe.distill == DistillSettings(8, 5, "bleu", "marian")
    assert recipe.simulate.create_policy(bias_mask=3) == Policy(2, bias_mask=3)
    assert recipe.tune == TuningConstraints(max_lag=3)
    assert load_recipe(flags=recipe.model_dump(mode="json")) == recipe


def test_model_directory_is_resolved_and_hub_name_is_unchanged(tmp_path):
    (tmp_path / "models").mkdir()
    path = write_text_lines(tmp_path / "r.yml", *REQUIRED_LINES)
    assert str(load_recipe(path, {"from_model": "owner/en-de"}).from_model) == "owner/en-de"
    assert load_recipe(path, {"from_model": "models/a"}).from_model == tmp_path / "models/a"


INVALID_RECIPES = {
    "unknown-key": ("presett: tiny", "line 4: unknown key 'presett'. Did you mean preset?"),
    "unknown-nested-key": (
        "simulate: {betta: 1}",
        "line 4: simulate: unknown key 'betta'. Did you mean beta?",
    ),
    "unknown-preset": ("preset: huge", "line 4: preset: Input should be 'tiny'"),
    "negative-updates": ("max_updates: -1", "line 4: max_updates"),
    "zero-beam": ("distill: {beam: 0}", "line 4: distill: beam is 0"),
    "unknown-capitalized-key": (
        "distill: {Engin: marian}",
        "line 4: distill: unknown key 'engin'. Did you mean engine",
    ),
    "negative-bias-mask": ("simulate: {bias_mask: -1}", "line 4: simulate: bias-mask is -1"),
    "two-constraints": (
        "tune: {max_lag: 3, max_flicker: 0}",
        "line 4: tune: set max_lag or max_flicker",
    ),
    "lag-in-seconds": ("tune: {max_lag_seconds: 3}", "line 4: tune: .* max_lag in words"),
    "sbatch-time": (
        "slurm: {sbatch: {time: 5}}",
        "line 4: slurm: sbatch's --time is set with --minutes",
    ),
    "sbatch-output": (
        "slurm: {sbatch: {output: x}}",
        "line 4: slurm: sbatch's --output is set by unflicker",
    ),
    "sbatch-newline": ('slurm: {sbatch: {qos: "a\\nb"}}', "line 4: slurm: .* one-line value"),
    "gpus-and-gres": ("slurm: {gpus: 1, sbatch: {gres: x}}", "line 4: slurm: .* not both"),
    "three-columns": ("columns: [a, b, c]", "line 4: columns"),
    "duplicate-key": ("workdir: again", "line 4: duplicate key workdir"),
    "path-in-test-name": ("test: {../up: [a, b]}", "line 4: test"),
    "one-sided-test": ("test: [only-one]", "line 4: test"),
    "mtdata-without-languages": ("test: {mtdata: Statmt-x}", "need `languages`"),
    "tab-indentation": ("\tpreset: tiny", "line 4: found character"),
    "too-many-aliases": (
        "title: [&a [x, x]" + ", *a" * 11 + "]",
        "line 4: over the limit of 10 aliases",
    ),
    "recursive-alias": ("title: &a [*a]", "line 4: recursive alias"),
    "invalid-bool": ("title: !!bool perhaps", "not readable YAML"),
    "deep-nesting": ("title: " + "[" * 5000, "line 4: nested"),
    "python-tag": (
        "title: !!python/object/apply:os.getcwd []",
        "line 4: could not determine a constructor",
    ),
}


@pytest.mark.parametrize(("line", "message"), INVALID_RECIPES.values(), ids=INVALID_RECIPES)
def test_invalid_recipe_is_rejected_with_line_number(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        load_recipe(write_text_lines(tmp_path / "r.yml", *REQUIRED_LINES, line))


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY_ROOT.glob("examples/*.yml")), ids=lambda path: path.name
)
def test_example_recipe_is_valid(path):
    assert load_recipe(path).test


def test_interpolation_without_references_is_rejected(tmp_path):
    lines = "train: a.en", *REQUIRED_LINES[1:], "from_model: opus", "distill: {interpolate: bleu}"
    with pytest.raises(InputError, match="requires references in every training corpus"):
        load_recipe(write_text_lines(tmp_path / "r.yml", *lines))
