import json
import shutil
import subprocess
import sys
from contextlib import nullcontext

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fclkit
from fclkit import FclkitError
from fclkit.data.backbones import text
from fclkit.data.backbones.checkpoints import check_backbone, open_network

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "card", "is", "lost", "late"]
LONG = "my card is late " * 30
SENTENCES = ["my card", "", "lost", LONG, "MY card is lost", "card " * 70, "zebra is late"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A random BERT for 80 tokens, saved without a pooler, as a masked language model is."""
    transformers = pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("encoder")
    (folder / "vocab.txt").write_text("\n".join(WORDS), encoding="utf-8")
    transformers.BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 80}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=1, num_attention_heads=2, **sizes
    )
    torch.manual_seed(0)
    transformers.BertForMaskedLM(config).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "tiny")


def describe(folder, pooling, *steps):
    """Write what sentence-transformers keeps beside a model."""
    modules = [{"type": f"sentence_transformers.models.{one}"} for one in ("Pooling", *steps)]
    files = {text.MODULES: modules, text.POOLING: pooling, text.LIMITS: {"max_seq_length": 72}}
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")


def one_by_one(folder, limit):
    import transformers

    model = transformers.BertModel.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"truncation": True, "max_length": limit, "return_tensors": "pt"}
    return [model(**tokenizer(one, **options)).last_hidden_state[0].numpy() for one in SENTENCES]


def test_a_plain_model_gives_the_mean_of_each_sentences_own_tokens(folder):
    encoder = text.open_encoder(str(folder))
    expected = [tokens.mean(axis=0) for tokens in one_by_one(folder, 80)]
    np.testing.assert_allclose(encoder.extract(SENTENCES)["pooled"], expected, atol=1e-5)
    assert encoder.description == text.open_encoder(str(folder)).description


@pytest.mark.parametrize("kind", ["roberta", "mpnet"])
def test_a_model_whose_positions_begin_after_the_padding_cuts_sooner(folder, kind):
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(WORDS), max_position_embeddings=82, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    encoder = text.open_encoder(str(folder))
    assert encoder.extract(["card " * 100])["pooled"].shape == (1, 8)
    assert encoder.max_tokens == 80


@pytest.mark.parametrize(
    "pooling",
    [{"pooling_mode": "cls"}, {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}],
)
def test_a_models_own_pooling_scaling_and_limit_are_followed(folder, pooling):
    describe(folder, pooling, "Normalize")
    encoder = text.open_encoder(str(folder))
    expected = [tokens[0] / np.linalg.norm(tokens[0]) for tokens in one_by_one(folder, 72)]
    np.testing.assert_allclose(encoder.extract(SENTENCES)["pooled"], expected, atol=1e-5)
    assert [encoder.count_cut(["card " * words]) for words in (70, 71)] == [0, 1]


@pytest.mark.parametrize(
    ("pooling", "steps", "message"),
    [
        ({"pooling_mode": "mean"}, ["Dense"], "Dense step"),
        ({"pooling_mode_max_tokens": True}, [], "pools by max_tokens"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}, [], "cls_token and"),
    ],
)
def test_a_model_whose_steps_we_lack_is_refused(folder, pooling, steps, message):
    describe(folder, pooling, *steps)
    with pytest.raises(FclkitError, match=message):
        text.open_encoder(str(folder))


def test_sentences_are_cached_and_the_cut_ones_are_counted_each_time(folder, tmp_path, monkeypatch):
    table = pd.DataFrame({"said": [LONG, "my card", "lost", "late"], "label": list("aabb")})
    table.to_csv(tmp_path / "calls.csv", index=False)
    passes, extract = [], text.Encoder.extract
    monkeypatch.setattr(text.Encoder, "extract", lambda *args: passes.append(1) or extract(*args))

    def passes_of_a_load():
        passes.clear()
        data = fclkit.load(tmp_path / "calls.csv", folder, text="said")
        assert any(note.startswith("1 of 4 sentences") for note in data.notes)
        return len(passes)

    assert passes_of_a_load()
    assert not passes_of_a_load()
    describe(folder, {"pooling_mode": "cls"})
    assert passes_of_a_load()


def test_text_and_image_backbones_are_not_mixed_up(folder):
    for name in (text.MINILM, "facebook/bart-base", str(folder)):
        assert check_backbone(name) == name
        with pytest.raises(FclkitError, match="no backbone for images"):
            open_network(name)
    for name in ("resnet18", "pixels", "facebook/dinov2-small"):
        with pytest.raises(FclkitError, match="no text encoder"):
            text.open_encoder(name)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_file_that_did_not_come_is_passed_over_only_if_the_hub_has_none(
    folder, monkeypatch, is_listed
):
    def download(name, file):
        if file == text.MODULES:
            raise ConnectionError("reset")
        return str(folder / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: [text.MODULES] * is_listed)
    with pytest.raises(FclkitError, match="reset") if is_listed else nullcontext():
        assert text.open_encoder("lab/encoder").name == "lab/encoder"


def test_fetching_is_quiet_in_a_notebook_without_widgets():
    pytest.importorskip("transformers")
    program = """
import sys, types, IPython, ipykernel.zmqshell
sys.modules["ipywidgets"] = None
IPython.get_ipython = lambda: types.SimpleNamespace(config=["IPKernelApp"])
from fclkit.data.backbones import transformer
try:
    transformer.fetch("lab/encoder", [])
except IndexError:  # of no files, after the imports
    print("imported")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "imported" in done.stdout and "IProgress" not in done.stderr


@given(st.lists(st.integers(1, 9000), min_size=1), st.integers(0, 9000))
def test_batches_hold_each_row_once_and_bound_their_tokens(lengths, one_pass):
    lengths = np.array(lengths)
    batches = list(text._batches(lengths, one_pass))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for rows in batches:
        tokens = len(rows) * lengths[rows].max()
        assert tokens - lengths[rows].sum() <= one_pass
        assert tokens <= text.BATCH_TOKENS or len(rows) == 1


def test_the_default_gives_the_similarities_of_sentence_transformers():
    pytest.importorskip("transformers")
    try:
        encoder = text.open_encoder("auto")
    except FclkitError as error:
        if "Could not get" not in str(error):
            raise
        pytest.skip(f"needs the weights of {text.MINILM}")
    said = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    x = encoder.extract(said)["pooled"]
    # From sentence-transformers 6.3, to four places.
    expected = [[1, 0.6660, 0.1046], [0.6660, 1, 0.1411], [0.1046, 0.1411, 1]]
    np.testing.assert_allclose(x @ x.T, expected, atol=1e-4)


@pytest.mark.cuda
def test_cuda_gives_the_cpus_features(folder):
    cpu, cuda = (text.open_encoder(str(folder), d).extract(SENTENCES) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda["pooled"], cpu["pooled"], atol=1e-4)
