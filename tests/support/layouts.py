"""Converters from a Marian model directory to the layouts of published models."""

import json
import shutil
import zipfile

import numpy as np
import yaml
from safetensors.numpy import save_file

from support.paths import write_text_lines
from support.random_model import save_model
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.models.vocabulary_file import read_vocabulary_file, write_vocabulary_file

OPUS_WEIGHTS_NAME = "opus.spm32k-spm32k.transformer-align.model1.npz.best-perplexity.npz"


def _permute_vocabulary(model):
    """Return tensors, config and pieces with shuffled token ids, and one piece made a tag."""
    checkpoint = MarianCheckpoint(model)
    tokenizer = checkpoint.load_vocabulary().target
    order = [0, 1, *(2 + np.random.default_rng(0).permutation(len(tokenizer) - 2)).tolist()]
    with checkpoint.open_weights() as weights:
        tensors = {
            name: weights.read_tensor(name) for name in weights.tensor_names if ":" not in name
        }
    tensors["Wemb"] = tensors["Wemb"][order]
    tensors["decoder_ff_logit_out_b"] = tensors["decoder_ff_logit_out_b"][:, order]
    pieces = [piece.replace("<mono1>", ">>deu<<") for piece in tokenizer.to_pieces(order)]
    return tensors, checkpoint.config, pieces


def _copy_spm_files(model, directory):
    for name in ("source.spm", "target.spm"):
        shutil.copyfile(model / "vocab.spm", directory / name)


def write_opus_directory(model, directory):
    directory.mkdir()
    tensors, config, pieces = _permute_vocabulary(model)
    save_model(directory, tensors, config)
    (directory / "model.npz").rename(directory / OPUS_WEIGHTS_NAME)
    write_vocabulary_file(directory / "opus.spm32k-spm32k.vocab.yml", pieces)
    files = {
        "models": [f"/scratch/{OPUS_WEIGHTS_NAME}"],
        "vocabs": ["opus.spm32k-spm32k.vocab.yml"] * 2,
    }
    (directory / "decoder.yml").write_text(yaml.safe_dump(files))
    _copy_spm_files(model, directory)
    return directory


def write_plain_vocabulary_directory(model, directory):
    """Write a release that has a plain-text vocabulary per language instead of vocab.yml."""
    [vocabulary_path] = write_opus_directory(model, directory).glob("*vocab.yml")
    names = ["opus.spm32k-spm32k.src.vocab", "opus.spm32k-spm32k.trg.vocab"]
    for name in names:
        write_text_lines(directory / name, *read_vocabulary_file(vocabulary_path))
    vocabulary_path.unlink()
    (directory / "decoder.yml").write_text(
        yaml.safe_dump({"models": [OPUS_WEIGHTS_NAME], "vocabs": names})
    )
    return directory


def write_opus_zip(model, path):
    with zipfile.ZipFile(path, "w") as archive:
        for file in write_opus_directory(model, path.with_suffix("")).iterdir():
            archive.write(file, file.name)
        archive.writestr("../preprocess.sh", "#!/bin/sh")
    return path


_HF_ATTENTION_MODULES = {"self": "self_attn", "context": "encoder_attn"}


def convert_to_hugging_face(model):
    """Return the config, tensors and vocabulary, each with <pad> appended."""
    tensors, config, pieces = _permute_vocabulary(model)
    state_dict = {
        "model.shared.weight": np.pad(tensors.pop("Wemb"), ((0, 1), (0, 0))),
        "final_logits_bias": np.pad(tensors.pop("decoder_ff_logit_out_b"), ((0, 0), (0, 1))),
    }
    for name, tensor in tensors.items():
        stack, layer, sublayer, suffix = name.split("_", 3)
        if "_ln_" in suffix:
            module = f"{_HF_ATTENTION_MODULES.get(sublayer, 'final')}_layer_norm"
        else:
            module = (
                f"fc{suffix[1]}"
                if sublayer == "ffn"
                else f"{_HF_ATTENTION_MODULES[sublayer]}.{suffix[1].replace('o', 'out')}_proj"
            )
        parameter = "bias" if suffix[0] == "b" or suffix.endswith("bias") else "weight"
        value = tensor[0] if len(tensor) == 1 else tensor.T
        state_dict[f"model.{stack}.layers.{int(layer[1:]) - 1}.{module}.{parameter}"] = (
            np.ascontiguousarray(value)
        )
    hf_config = {
        "model_type": "marian",
        "d_model": config["dim-emb"],
        "activation_function": config["transformer-ffn-activation"],
        "scale_embedding": True,
        "vocab_size": len(pieces) + 1,
        "eos_token_id": 0,
        "pad_token_id": len(pieces),
        "decoder_start_token_id": len(pieces),
    }
    for stack in ("encoder", "decoder"):
        hf_config[f"{stack}_layers"] = config[f"{stack[:3]}-depth"]
        hf_config[f"{stack}_attention_heads"] = config["transformer-heads"]
        hf_config[f"{stack}_ffn_dim"] = config["transformer-dim-ffn"]
    return hf_config, state_dict, {piece: token for token, piece in enumerate([*pieces, "<pad>"])}


def write_hugging_face_directory(model, directory):
    directory.mkdir()
    hf_config, state_dict, vocabulary = convert_to_hugging_face(model)
    (directory / "config.json").write_text(json.dumps(hf_config))
    (directory / "vocab.json").write_text(json.dumps(vocabulary))
    save_file(state_dict, directory / "model.safetensors")
    _copy_spm_files(model, directory)
    return directory
