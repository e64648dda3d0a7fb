"""Runs the real COMET library on tiny checkpoints with random weights."""

import pytest
import pytorch_lightning
import torch  # noqa: TID251
import yaml
from comet import load_from_checkpoint
from comet.models import ReferencelessRegression, RegressionMetric
from transformers import AutoTokenizer, XLMRobertaConfig

from support import worked_traces
from support.program import run_cli, run_cli_json


def write_checkpoint(directory, model_class):
    tokenizer = AutoTokenizer.from_pretrained("FacebookAI/xlm-roberta-base")
    tokenizer.save_pretrained(directory / "encoder")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = XLMRobertaConfig(
        len(tokenizer), intermediate_size=16, max_position_embeddings=514, **sizes
    )
    config.save_pretrained(directory / "encoder")
    model = model_class(
        pretrained_model=str(directory / "encoder"), hidden_sizes=[8], load_pretrained_weights=False
    )
    (directory / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))
    path = directory / "checkpoints/model.ckpt"
    path.parent.mkdir()
    checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    torch.save(checkpoint | {"pytorch-lightning_version": pytorch_lightning.__version__}, path)
    return path


@pytest.mark.parametrize("model_class", [RegressionMetric, ReferencelessRegression])
def test_comet_score_matches_library(tmp_path, model_class):
    model = write_checkpoint(tmp_path, model_class)
    trace, reference = worked_traces.write_trace_files("A", tmp_path)
    samples = [
        {"src": sentence[-1].source, "mt": sentence[-1].output, "ref": line}
        for sentence, line in zip(
            worked_traces.get_sentences("A"), worked_traces.get_references("A"), strict=True
        )
    ]
    expected = load_from_checkpoint(str(model)).predict(samples, gpus=0).system_score
    command = "evaluate", trace, "--comet-model", model
    if model_class is RegressionMetric:
        assert "needs a reference" in run_cli(*command, expected_status=2).stderr
        command += "--reference", reference
    assert run_cli_json(*command)["comet"] == pytest.approx(expected, abs=1e-6)
