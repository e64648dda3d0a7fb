import json
import subprocess
import sys
import tarfile
import tomllib
from dataclasses import fields, replace
from inspect import signature

import pytest

import unflicker
from support.paths import REPOSITORY_ROOT, write_text_lines
from support.program import run_cli_json
from support.scripted import ScriptedTranslator
from unflicker.api.keywords import DecodingKeywords, PolicyKeywords
from unflicker.decoding.options import DecodingOptions
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.corpus.parallel import get_corpus_paths
from unflicker.formats.traces.detect import read_any_trace
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs
from unflicker.streaming.policies.config import PAPER, STEADY, read_policy, write_policy
from unflicker.streaming.policies.rules import FixedMaskRule
from unflicker.tuning.constraints import TuningConstraints

SENTENCES = ["Anna saw a book.", "My father sold the car."]


@pytest.fixture(scope="module")
def model(random_model):
    return unflicker.load(str(random_model), ("en", "de"), precision="FP32", threads=1)


def test_import_is_lazy_and_keeps_repository_root_off_sys_path(tmp_path):
    script = "import sys, unflicker; print(*sys.modules); print(*sys.path, sep='\\n')"
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    modules, *sys_path = stdout.splitlines()
    assert [name for name in modules.split() if name.startswith(("unflicker.", "numpy"))] == []
    assert not {str(REPOSITORY_ROOT), str(REPOSITORY_ROOT.parent)} & set(sys_path)


def test_version_matches_pyproject():
    pyproject = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert unflicker.__version__ == pyproject["project"]["version"]


def test_invalid_input_can_be_caught_as_unflicker_error(tmp_path):
    with pytest.raises(unflicker.UnflickerError, match="languages is en; expected two"):
        unflicker.load(tmp_path, "en")


def test_translate_accepts_string_or_list(model):
    first, second = model.translate(SENTENCES)
    assert model.translate(SENTENCES[0]).text == first.text
    assert first.text != second.text
    scripted_model = replace(model, translator=ScriptedTranslator())
    assert [translation.text for translation in scripted_model.translate_each("A man")] == ["A MAN"]


def test_by_sentence_false_decodes_text_as_one_segment(model):
    text = " ".join(SENTENCES)
    assert len(model.translate(text).segments) == 2
    assert len(model.translate(text, by_sentence=False).segments) == 1
    [translation] = model.translate_each([text], by_sentence=False, beam=2, n_best=2)
    assert [len(segment.result.hypotheses) for segment in translation.segments] == [2]


def test_keywords_match_option_dataclasses(model):
    assert DecodingKeywords.__optional_keys__ == {field.name for field in fields(DecodingOptions)}
    policy_fields = {field.name for field in fields(unflicker.Policy)}
    assert PolicyKeywords.__optional_keys__ == policy_fields | {"mask"}
    tune_parameters = signature(model.tune).parameters
    for field in fields(TuningConstraints):
        assert tune_parameters[field.name].default == field.default


def test_enum_arguments_are_parsed_from_strings(model, random_model):
    trace = model.simulate(SENTENCES)
    character_count = sum(len(s[-1].output.replace(" ", "")) for s in trace.sentences)
    displays = Scorer(trace.sentences, unit="chars").get_masked_displays(0)
    assert displays.final_lengths.sum() == character_count
    for invalid_option in ({"engine": "quick"}, {"precision": "int4"}):
        with pytest.raises(unflicker.InputError, match="expected one of"):
            unflicker.load(random_model, **invalid_option)
    with pytest.raises(unflicker.InputError, match="expected one of words"):
        unflicker.Policy(unit="letters")
    with pytest.raises(unflicker.InputError, match="none of steady, paper"):
        model.captioner("stedy")


@pytest.mark.slow
def test_evaluate_matches_cli_json(model, tmp_path):
    trace = model.simulate(str(write_text_lines(tmp_path / "en", *SENTENCES)), "paper", beta=0)
    trace.save(str(tmp_path / "trace"))
    references = [sentence[-1].output for sentence in trace.sentences]
    reference_path = write_text_lines(tmp_path / "de", *references)
    expected = run_cli_json("evaluate", tmp_path / "trace", "--reference", reference_path)
    assert expected["bleu"] == pytest.approx(100)
    assert expected["ne"] > 0
    for arguments in ((trace, references), (str(tmp_path / "trace"), str(reference_path))):
        assert json.loads(json.dumps(unflicker.evaluate(*arguments))) == expected


def test_default_policy_depends_on_input_type_and_overrides(model):
    assert model.captioner().policy == STEADY
    assert model.resolve_policy(for_speech=False) == PAPER
    assert model.captioner(beam=2).policy.append_only
    assert model.captioner(mask=2).policy == unflicker.Policy(display=FixedMaskRule(2))
    assert model.captioner(beta=0.5).policy == unflicker.Policy(beta=0.5)


def test_policy_in_model_directory_is_default(random_model, tmp_path):
    for path in random_model.iterdir():
        (tmp_path / path.name).symlink_to(path)
    write_policy(tmp_path / "policy.json", unflicker.Policy(bias_mask=3))
    tuned_model = unflicker.load(tmp_path, threads=1)
    assert tuned_model.captioner(mask=1).policy.bias_mask == 3
    assert tuned_model.captioner("steady").policy == STEADY


def test_policy_for_other_language_pair_is_rejected(model):
    assert model.resolve_policy(unflicker.Policy(languages=("English", "deu")))
    with pytest.raises(unflicker.InputError, match="tuned for en,fr"):
        model.captioner(unflicker.Policy(languages=("en", "fr")))


@pytest.mark.slow
def test_run_accepts_recipe_path_and_overrides(tmp_path):
    pairs = generate_synthetic_pairs(60)
    get_corpus_paths(tmp_path, "train").write_pairs(pairs[:50])
    get_corpus_paths(tmp_path, "valid").write_pairs(pairs[50:])
    lines = "train: [train.src, train.tgt]", "valid: [valid.src, valid.tgt]", "workdir: out"
    recipe = write_text_lines(tmp_path / "recipe.yml", *lines)
    step_directory = unflicker.run(str(recipe), until="clean", preset="tiny")
    assert step_directory == tmp_path / "out/clean"
    assert (step_directory / "train.src").exists()


def test_trace_and_policy_of_release_0_1_0_give_same_scores(tmp_path):
    with tarfile.open(REPOSITORY_ROOT / "tests/released/run-0.1.0.tar.xz") as archive:
        for name in ("policy/policy.json", "report/results.json", "traces-test-tuned/0.jsonl"):
            content = archive.extractfile(f"ende/{name}").read()
            (tmp_path / name.rpartition("/")[2]).write_bytes(content)
    policy, trace = read_policy(tmp_path / "policy.json"), read_any_trace(tmp_path / "0.jsonl")
    assert not policy.append_only
    assert policy.to_summary().items() <= trace.header.items()
    expected = json.loads((tmp_path / "results.json").read_text())["tests"]["test"]["systems"][-1]
    actual = unflicker.evaluate(trace)
    assert actual["ne"] == pytest.approx(expected["ne"])
    assert actual["al"] == pytest.approx(expected["al"])
